package source

import (
	"bytes"
	"io"
	"path"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"dea/cmd/dea/client/textfile"
)

// profile is a script that bash will source before each start, without the byte order mark and line ends of Windows.
// Bash would take the one for a part of the first command, and silently end each exported value with a carriage return.
type profile struct{ *bytes.Reader }

func (profile) Close() error { return nil }

// content opens a file as it will be sent.
func (t *Tree) content(i item) (io.ReadCloser, error) {
	raw, err := t.open(i)
	if err != nil || i.RawSize > textfile.MaxBytes || i.Path != ".profile" && path.Dir(string(i.Path)) != ".profile.d" {
		return raw, err
	}
	defer raw.Close()
	script, err := io.ReadAll(transform.NewReader(io.LimitReader(raw, i.RawSize), unicode.BOMOverride(transform.Nop)))
	return profile{bytes.NewReader(bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n")))}, err
}
