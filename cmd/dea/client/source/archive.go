package source

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"dea/internal/api"
	"dea/internal/archive"
)

// listArchive copies the contents, back to back, into one nameless temporary file, from which they can be read in any
// order. No name from the archive is ever a path on this machine.
func (t *Tree) listArchive(ctx context.Context, name string, leaveOut filter) error {
	packed, err := os.Open(name)
	if err != nil {
		return err
	}
	defer packed.Close()
	if t.spool, err = os.CreateTemp("", "dea-push-"); err != nil {
		return err
	}
	os.Remove(t.spool.Name()) // where this fails, Close does it
	s := spooler{spool: t.spool, writer: bufio.NewWriterSize(t.spool, 256<<10), files: map[string]api.File{}}
	if _, err := archive.Walk(ctx, packed, archive.Limits{}, s.add); err != nil {
		if errors.Is(err, archive.ErrFormat) {
			err = fmt.Errorf("%w; give a folder, or a whole zip, jar or tgz", err)
		}
		return err
	}
	if err := s.writer.Flush(); err != nil {
		return err
	}
	chooser := chooser{leaveOut: leaveOut, folders: map[string]verdict{".": {rule: noRule}}}
	if ignore := s.files[ignoreFile]; leaveOut.useIgnore && ignore.HasContent() {
		content, _ := ignore.Open() // a section of the spool always opens
		if chooser.rules, err = readRules(content); err != nil {
			return err
		}
	}
	var bytes int64
	for name, file := range s.files {
		if v := chooser.judge(name, file.Dir); !v.dropped && chooser.rules.keeps(v.rule) {
			t.Files = append(t.Files, file)
			bytes += file.Size
		}
	}
	if top, wrapped := onlyFolder(t.Files); wrapped && leaveOut.useIgnore {
		t.Warnings = append(t.Warnings, fmt.Sprintf(
			"all of %s is inside the folder %q; buildpacks look for an app at the archive's top", name, top))
	}
	return checkLimits(int64(len(t.Files)), bytes) // hard links count as copies
}

type spooler struct {
	spool  *os.File
	writer *bufio.Writer
	size   int64
	files  map[string]api.File // a later entry replaces an earlier one, as in tar
}

func (s *spooler) add(entry archive.Entry, content io.Reader) error {
	file := api.File{Mode: uint32(entry.Mode.Perm())}
	switch entry.Kind {
	case archive.Dir:
		file.Dir, file.Mode = true, folderMode
	case archive.Symlink:
		file.Link, file.Mode = api.Name(entry.Link), uint32(fs.ModePerm)
	case archive.HardLink:
		var found bool
		if file, found = s.files[entry.Link]; !found || file.Dir {
			return fmt.Errorf("%w: %q is a hard link to %q, which is no file in it", archive.ErrFormat, entry.Name, entry.Link)
		}
	case archive.File:
		start := s.size
		size, err := io.Copy(s.writer, content)
		if err != nil {
			return fmt.Errorf("%q: %w", entry.Name, err)
		}
		s.size += size
		file.Size = size
		file.Open = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(s.spool, start, size)), nil }
	}
	file.Path = api.Name(entry.Name)
	s.files[entry.Name] = file
	return nil
}

// chooser applies the filter and the rules to names that come in any order.
type chooser struct {
	leaveOut filter
	rules    rules
	folders  map[string]verdict
}

type verdict struct {
	dropped bool
	rule    int
}

func (c chooser) judge(name string, dir bool) verdict {
	folder := path.Dir(name)
	above, known := c.folders[folder]
	if !known {
		above = c.judge(folder, true)
		c.folders[folder] = above
	}
	return verdict{above.dropped || c.leaveOut.drops(name), c.rules.decide(name, dir, above.rule)}
}

// onlyFolder finds the one folder that holds everything, as in a download of a repository.
func onlyFolder(files []api.File) (top string, wrapped bool) {
	for _, file := range files {
		first, _, nested := strings.Cut(string(file.Path), "/")
		if !nested && !file.Dir || top != "" && first != top {
			return "", false
		}
		top = first
	}
	return top, top != ""
}
