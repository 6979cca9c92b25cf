package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"syscall"

	"dea/internal/api"
)

// lister walks a folder, in order of name.
type lister struct {
	root     string
	leaveOut filter
	rules    rules
	tree     *Tree
}

func (t *Tree) listFolder(ctx context.Context, root string, leaveOut filter) error {
	l := &lister{root: root, leaveOut: leaveOut, tree: t}
	t.open = func(i item) (io.ReadCloser, error) {
		// The flag spares Go four system calls for each file.
		return os.OpenFile(l.onDisk(string(i.Path)), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if leaveOut.useIgnore {
		if err := l.loadRules(); err != nil {
			return err
		}
	}
	return l.list(ctx, ".", noRule)
}

func (l *lister) loadRules() error {
	file, err := os.Open(l.onDisk(ignoreFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	l.rules, err = readRules(file)
	return err
}

func (l *lister) onDisk(name string) string {
	return l.root + string(filepath.Separator) + filepath.FromSlash(name)
}

func (l *lister) list(ctx context.Context, dir string, inherited int) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	entries, err := os.ReadDir(l.onDisk(dir))
	if err != nil {
		if !l.rules.keeps(inherited) {
			return nil // it was left out, and only looked into for exceptions
		}
		return unreadable(err)
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if l.leaveOut.drops(name) {
			continue
		}
		decided := l.rules.decide(name, entry.IsDir(), inherited)
		kept := l.rules.keeps(decided)
		if kept {
			if err := l.add(name, entry); err != nil {
				return err
			}
		}
		if entry.IsDir() && (kept || l.rules.mayKeepBeneath(name, decided)) {
			if err := l.list(ctx, name, decided); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lister) add(name string, entry fs.DirEntry) error {
	file, sendable, err := l.describe(name, entry)
	if err != nil {
		return unreadable(err)
	}
	if !sendable {
		l.tree.Warnings = append(l.tree.Warnings, fmt.Sprintf("%q is a socket, pipe or device, and is left out", name))
		return nil
	}
	file.Path = api.Name(name)
	return l.tree.add(item{File: file})
}

func (l *lister) describe(name string, entry fs.DirEntry) (_ api.File, sendable bool, _ error) {
	switch kind := entry.Type(); {
	case kind.IsDir():
		return api.File{Dir: true, Mode: folderMode}, true, nil
	case kind&fs.ModeSymlink != 0:
		target, err := os.Readlink(l.onDisk(name))
		return api.File{Link: api.Name(filepath.ToSlash(target)), Mode: uint32(fs.ModePerm)}, true, err
	case !kind.IsRegular():
		return api.File{}, false, nil
	}
	info, err := entry.Info()
	if err != nil {
		return api.File{}, false, err
	}
	mode := info.Mode().Perm()
	if runtime.GOOS == "windows" {
		mode |= 0o700 // it has no bit that marks a program
	}
	return api.File{Mode: uint32(mode), Size: info.Size()}, true, nil
}
