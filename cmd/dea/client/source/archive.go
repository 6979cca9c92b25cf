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
	"dea/internal/spool"
)

// listArchive copies the contents, back to back, into one nameless temporary file, from which they can be read in any
// order. No name from the archive is ever a path on this machine.
func (t *Tree) listArchive(ctx context.Context, name string, leaveOut filter) error {
	packed, err := os.Open(name)
	if err != nil {
		return err
	}
	defer packed.Close()
	t.open = func(i item) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(&t.unpacked, i.Offset, i.RawSize)), nil
	}
	s := spooler{writer: bufio.NewWriterSize(&t.unpacked, 256<<10), entries: t.newTable()}
	if _, err := archive.Walk(ctx, packed, archive.Limits{}, s.add); err != nil {
		if errors.Is(err, archive.ErrFormat) {
			err = fmt.Errorf("%w; give a folder, or a whole zip, jar or tgz", err)
		}
		return err
	}
	if err := s.writer.Flush(); err != nil {
		return err
	}
	chooser := &chooser{leaveOut: leaveOut}
	if ignore, _ := s.entries.Get(ignoreFile); leaveOut.useIgnore && ignore.HasContent() {
		if chooser.rules, err = readRules(io.NewSectionReader(&t.unpacked, ignore.Offset, ignore.Size)); err != nil {
			return err
		}
	}
	taken := spool.NewSet[api.Name](&t.listing)
	for entry := range s.entries.All() {
		if taken.Has(entry.Path) {
			continue
		}
		taken.Add(entry.Path)
		entry, _ = s.entries.Get(entry.Path) // a later entry replaces an earlier one, as in tar
		if v := chooser.judge(string(entry.Path), entry.Dir); !v.dropped && chooser.rules.keeps(v.rule) {
			if err := t.add(entry); err != nil { // hard links count as copies
				return err
			}
		}
	}
	if top, wrapped := t.onlyFolder(); wrapped && leaveOut.useIgnore {
		t.Warnings = append(t.Warnings, fmt.Sprintf(
			"all of %s is inside the folder %q; buildpacks look for an app at the archive's top", name, top))
	}
	return nil
}

type spooler struct {
	writer  *bufio.Writer
	size    int64
	entries *spool.Table[api.Name, item]
}

func (s *spooler) add(entry archive.Entry, content io.Reader) error {
	file := item{File: api.File{Mode: uint32(entry.Mode.Perm())}}
	switch entry.Kind {
	case archive.Dir:
		file.Dir, file.Mode = true, folderMode
	case archive.Symlink:
		file.Link, file.Mode = api.Name(entry.Link), uint32(fs.ModePerm)
	case archive.HardLink:
		var found bool
		if file, found = s.entries.Get(api.Name(entry.Link)); !found || file.Dir {
			return fmt.Errorf("%w: %q is a hard link to %q, which is no file in it", archive.ErrFormat, entry.Name, entry.Link)
		}
	case archive.File:
		size, err := io.Copy(s.writer, content)
		if err != nil {
			return fmt.Errorf("%q: %w", entry.Name, err)
		}
		file.Offset, file.Size = s.size, size
		s.size += size
	}
	file.Path = api.Name(entry.Name)
	s.entries.Add(file)
	return nil
}

// chooser applies the filter and the rules to names that come in any order.
type chooser struct {
	leaveOut filter
	rules    rules
	above    []judged // the folders that lead to the last name
}

type judged struct {
	folder string
	verdict
}

type verdict struct {
	dropped bool
	rule    int
}

func (c *chooser) judge(name string, dir bool) verdict {
	above := verdict{rule: noRule}
	if folder, depth := path.Dir(name), strings.Count(name, "/"); depth > 0 {
		if len(c.above) < depth || c.above[depth-1].folder != folder {
			v := c.judge(folder, true)
			c.above = append(c.above[:depth-1], judged{folder, v})
		}
		above = c.above[depth-1].verdict
	}
	return verdict{above.dropped || c.leaveOut.drops(name), c.rules.decide(name, dir, above.rule)}
}

// onlyFolder finds the one folder that holds everything, as in a download of a repository.
func (t *Tree) onlyFolder() (top string, wrapped bool) {
	for file := range t.items.All() {
		first, _, nested := strings.Cut(string(file.Path), "/")
		if !nested && !file.Dir || top != "" && first != top {
			return "", false
		}
		top = first
	}
	return top, top != ""
}
