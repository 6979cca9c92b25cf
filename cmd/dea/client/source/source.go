// Package source lists and hashes what a push sends: a folder, or a zip, jar or tgz. Names, modes and symlinks stay
// as they are. It changes none of the user's files.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"dea/internal/api"
	"dea/internal/archive"
	"dea/internal/spool"
)

// Tree is the files of an app or a buildpack. Its listing is spooled, so memory does not grow with it.
type Tree struct {
	Count    int // of what is not a folder
	Bytes    int64
	Warnings []string

	listing  spool.Spool
	items    *spool.Table[api.Name, item] // each after the folders that lead to it
	open     func(item) (io.ReadCloser, error)
	unpacked spool.Spool // an archive's contents
}

// item is a file, and where its content is.
type item struct {
	api.File
	Offset  int64 `json:",omitempty"` // in Tree.unpacked
	RawSize int64 `json:",omitempty"` // before a profile script is cleaned
}

func (t *Tree) newTable() *spool.Table[api.Name, item] {
	return spool.NewTable(&t.listing, func(i item) api.Name { return i.Path })
}

// filter is what never leaves the machine, whatever .cfignore says.
type filter struct {
	names     []string // at any depth
	paths     []string // from the root
	useIgnore bool
}

func (f filter) drops(name string) bool {
	return slices.Contains(f.names, path.Base(name)) || slices.Contains(f.paths, name)
}

var versionControl = []string{".git", ".hg", ".svn", "_darcs"}

// App reads an app. private names more files to leave out: those that configure the push, and so may hold secrets.
func App(ctx context.Context, root string, private ...string) (*Tree, error) {
	names := append([]string{ignoreFile, ".DS_Store", ".gitignore", "manifest.yml", "manifest.yaml"}, versionControl...)
	leaveOut := filter{names: names, useIgnore: true}
	for _, file := range private {
		if inside, err := filepath.Rel(resolve(root), resolve(file)); err == nil {
			leaveOut.paths = append(leaveOut.paths, filepath.ToSlash(inside))
		}
	}
	return read(ctx, root, leaveOut)
}

// resolve gives a file's one true path, or "" for what has none, such as a pipe.
func resolve(name string) string {
	name, _ = filepath.Abs(name)
	name, _ = filepath.EvalSymlinks(name)
	return name
}

// Buildpack reads a buildpack, whose manifest.yml is a part of it.
func Buildpack(ctx context.Context, root string) (*Tree, error) {
	return read(ctx, root, filter{names: versionControl})
}

func read(ctx context.Context, root string, leaveOut filter) (*Tree, error) {
	info, err := os.Stat(root)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", root, errors.Unwrap(err))
	}
	tree := &Tree{}
	tree.items = tree.newTable()
	switch {
	case info.IsDir():
		err = tree.listFolder(ctx, root, leaveOut)
	case info.Mode().IsRegular():
		err = tree.listArchive(ctx, root, leaveOut)
	default:
		err = errors.New("it is neither a folder nor an archive")
	}
	if err == nil {
		err = tree.finish(ctx)
	}
	if err = cmp.Or(tree.listing.Err(), err); err != nil {
		tree.Close()
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	return tree, nil
}

// Close frees the listing and an archive's contents.
func (t *Tree) Close() {
	t.listing.Close()
	t.unpacked.Close()
}

// Files lists the tree.
func (t *Tree) Files(yield func(api.File, error) bool) {
	t.items.Checked()(func(i item, err error) bool {
		i.Open = func() (io.ReadCloser, error) { return t.content(i) }
		return yield(i.File, err)
	})
}

// Collect lists the tree in memory.
func (t *Tree) Collect() (files []api.File, _ error) {
	for file, err := range t.Files {
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

const folderMode = 0o755

// add also adds the folders that an archive does not list, or that were left out but for something inside.
func (t *Tree) add(i item) error {
	if same, listed := t.items.Get(i.Path); listed && same.Dir && i.Dir {
		return nil
	} else if listed {
		return fmt.Errorf("files lie beneath %q, which is a link or a file", i.Path)
	}
	if parent := path.Dir(string(i.Path)); parent != "." {
		if err := t.add(item{File: api.File{Path: api.Name(parent), Dir: true, Mode: folderMode}}); err != nil {
			return err
		}
	}
	if target := string(i.Link); target != "" && leadsOut(string(i.Path), target) {
		t.Warnings = append(t.Warnings, fmt.Sprintf("%q is a link to %q, outside what is pushed; only the link is sent", i.Path, target))
	}
	if !i.Dir {
		t.Count++
	}
	i.RawSize = i.Size
	t.Bytes += i.Size
	t.items.Add(i)
	return checkLimits(t.items.Len(), t.Bytes)
}

func (t *Tree) finish(ctx context.Context) error {
	if t.Count == 0 {
		return errors.New("there are no files to push; check the path, and what .cfignore leaves out")
	}
	slices.Sort(t.Warnings)
	return t.hash(ctx)
}

// leadsOut says whether a link's target is neither pushed nor in a folder that every instance has.
func leadsOut(link, target string) bool {
	if !path.IsAbs(target) {
		return !filepath.IsLocal(path.Join(path.Dir(link), target))
	}
	return !slices.ContainsFunc([]string{"/app/", "/home/vcap/", "/usr/"}, func(folder string) bool {
		return strings.HasPrefix(path.Clean(target)+"/", folder)
	})
}

func checkLimits(files int, bytes int64) error {
	const advice = "list what the app does not need in .cfignore"
	switch {
	case files > api.MaxPackageFiles:
		return fmt.Errorf("%w of %d files; %s", archive.ErrLimit, api.MaxPackageFiles, advice)
	case bytes > api.MaxPackageBytes:
		return fmt.Errorf("%w of %s; %s", archive.ErrLimit, units.BytesSize(api.MaxPackageBytes), advice)
	}
	return nil
}

func unreadable(err error) error {
	return fmt.Errorf("%w; make it readable, or list it in .cfignore", err)
}
