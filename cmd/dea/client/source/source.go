// Package source lists and hashes what a push sends: a folder, or a zip, jar or tgz. Names, modes and symlinks stay
// as they are. It changes none of the user's files.
package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/docker/go-units"
	"golang.org/x/sync/errgroup"

	"dea/internal/api"
	"dea/internal/archive"
)

// Tree is the files of an app or a buildpack.
type Tree struct {
	Files    []api.File // sorted by path, and with every folder that leads to one
	Warnings []string
	spool    *os.File // an archive's contents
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
	if err != nil {
		tree.Close()
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	return tree, nil
}

// Close frees an archive's contents, after which no file can be opened.
func (t *Tree) Close() {
	if t.spool != nil {
		t.spool.Close()
		os.Remove(t.spool.Name()) // for Windows, where an open file cannot be removed
	}
}

const folderMode = 0o755

func (t *Tree) finish(ctx context.Context) error {
	if !slices.ContainsFunc(t.Files, func(f api.File) bool { return !f.Dir }) {
		return errors.New("there are no files to push; check the path, and what .cfignore leaves out")
	}
	if err := t.addParents(); err != nil {
		return err
	}
	slices.SortFunc(t.Files, func(a, b api.File) int { return cmp.Compare(a.Path, b.Path) })
	for i, file := range t.Files {
		if isProfile(file) {
			if err := cleanProfile(&t.Files[i]); err != nil {
				return err
			}
		}
		if target := string(file.Link); target != "" && leadsOut(string(file.Path), target) {
			t.Warnings = append(t.Warnings,
				fmt.Sprintf("%q is a link to %q, outside what is pushed; only the link is sent", file.Path, target))
		}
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

// addParents adds the folders that an archive does not list, or that were left out but for something inside.
func (t *Tree) addParents() error {
	unlisted := map[string]api.Name{} // each with a file that lies beneath it
	for _, file := range t.Files {
		for parent := path.Dir(string(file.Path)); parent != "." && unlisted[parent] == ""; parent = path.Dir(parent) {
			unlisted[parent] = file.Path
		}
	}
	for _, file := range t.Files {
		if beneath := unlisted[string(file.Path)]; beneath != "" && !file.Dir {
			return fmt.Errorf("%q lies beneath %q, which is a link or a file", beneath, file.Path)
		}
		delete(unlisted, string(file.Path))
	}
	for folder := range unlisted {
		t.Files = append(t.Files, api.File{Path: api.Name(folder), Dir: true, Mode: folderMode})
	}
	return nil
}

func checkLimits(files, bytes int64) error {
	const advice = "list what the app does not need in .cfignore"
	switch {
	case files > api.MaxPackageFiles:
		return fmt.Errorf("%w of %d files; %s", archive.ErrLimit, api.MaxPackageFiles, advice)
	case bytes > api.MaxPackageBytes:
		return fmt.Errorf("%w of %s; %s", archive.ErrLimit, units.BytesSize(api.MaxPackageBytes), advice)
	}
	return nil
}

func (t *Tree) hash(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() error {
			buffer := make([]byte, 128<<10)
			for i := taken.Add(1) - 1; i < int64(len(t.Files)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				if err := hashFile(&t.Files[i], buffer); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func hashFile(file *api.File, buffer []byte) error {
	if !file.HasContent() {
		return nil
	}
	content, err := file.Open()
	if err != nil {
		return unreadable(err)
	}
	defer content.Close()
	sum := sha256.New()
	n, err := io.CopyBuffer(sum, io.LimitReader(content, file.Size), buffer)
	if err == nil && n != file.Size {
		err = fmt.Errorf("%s changed during the push; push again", file.Path)
	}
	sum.Sum(file.Hash[:0])
	return err
}

func unreadable(err error) error {
	return fmt.Errorf("%w; make it readable, or list it in .cfignore", err)
}
