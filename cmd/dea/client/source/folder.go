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
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"dea/internal/api"
)

// lister walks a folder on all cores.
type lister struct {
	root     string
	leaveOut filter
	rules    rules
	group    *errgroup.Group

	mu    sync.Mutex
	tree  *Tree
	bytes int64
}

func (t *Tree) listFolder(ctx context.Context, root string, leaveOut filter) error {
	l := &lister{root: root, leaveOut: leaveOut, tree: t}
	if leaveOut.useIgnore {
		if err := l.loadRules(); err != nil {
			return err
		}
	}
	l.group, ctx = errgroup.WithContext(ctx)
	l.group.SetLimit(runtime.GOMAXPROCS(0))
	l.group.Go(func() error { return l.list(ctx, ".", noRule) })
	return l.group.Wait()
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
			descend := func() error { return l.list(ctx, name, decided) }
			if l.group.TryGo(descend) {
				continue
			}
			if err := descend(); err != nil {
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
	l.mu.Lock()
	defer l.mu.Unlock()
	if !sendable {
		l.tree.Warnings = append(l.tree.Warnings, fmt.Sprintf("%q is a socket, pipe or device, and is left out", name))
		return nil
	}
	file.Path = api.Name(name)
	l.tree.Files = append(l.tree.Files, file)
	l.bytes += file.Size
	return checkLimits(int64(len(l.tree.Files)), l.bytes)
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
	// The flag spares Go four system calls for each file.
	open := func() (io.ReadCloser, error) { return os.OpenFile(l.onDisk(name), os.O_RDONLY|syscall.O_NONBLOCK, 0) }
	return api.File{Mode: uint32(mode), Size: info.Size(), Open: open}, true, nil
}
