package source

import (
	"bytes"
	"io"
	"path"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"dea/cmd/dea/client/textfile"
	"dea/internal/api"
)

// isProfile says whether bash will source the file before each start.
func isProfile(file api.File) bool {
	return file.HasContent() && file.Size <= textfile.MaxBytes &&
		(file.Path == ".profile" || path.Dir(string(file.Path)) == ".profile.d")
}

// cleanProfile sends a script without the byte order mark and line ends of Windows. Bash would take the one for a
// part of the first command, and silently end each exported value with a carriage return.
func cleanProfile(file *api.File) error {
	content, err := file.Open()
	if err != nil {
		return unreadable(err)
	}
	defer content.Close()
	script, err := io.ReadAll(transform.NewReader(io.LimitReader(content, file.Size), unicode.BOMOverride(transform.Nop)))
	script = bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	file.Size = int64(len(script))
	file.Open = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(script)), nil }
	return err
}
