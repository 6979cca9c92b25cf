package stager

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/docker/go-units"
)

// workspace is a folder of a container, seen from the host. Nothing here leaves it or waits on a FIFO, whatever a
// buildpack has put there, and all that is made belongs to the container's user.
type workspace struct {
	root  *os.Root
	owner int
}

// makeDirs makes folders, in order, where there are none.
func (w workspace) makeDirs(names ...string) error {
	for _, name := range names {
		err := w.root.Mkdir(name, 0o755)
		if err == nil {
			err = w.root.Lchown(name, w.owner, w.owner)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return inQuota(err)
		}
	}
	return nil
}

// open gives a folder as a root of its own.
func (w workspace) open(name string) (*os.Root, error) {
	return w.root.OpenRoot(name + "/.") // the dot makes it an error, not a wait, if name is a FIFO
}

// write replaces a file of any kind with a regular file.
func (w workspace) write(name string, content []byte, mode fs.FileMode) error {
	if err := w.root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := w.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return inQuota(err)
	}
	_, err = file.Write(content)
	return inQuota(errors.Join(err, file.Chown(w.owner, w.owner), file.Chmod(mode), file.Close()))
}

// unnamedFile makes a file that is gone once it is closed.
func (w workspace) unnamedFile() (*os.File, error) {
	name := rand.Text()
	file, err := w.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(w.root.Remove(name), file.Chown(w.owner, w.owner)); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (w workspace) openRegular(name string) (*os.File, fs.FileInfo, error) {
	file, err := w.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path.Base(name))
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// read gives a regular file of at most limit bytes.
func (w workspace) read(name string, limit int64) ([]byte, error) {
	file, info, err := w.openRegular(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info.Size() > limit {
		return nil, fmt.Errorf("%s is over the limit of %s", path.Base(name), size(limit))
	}
	return io.ReadAll(io.LimitReader(file, limit))
}

// makeExecutable does nothing where name is not a regular file.
func (w workspace) makeExecutable(name string) {
	if file, info, err := w.openRegular(name); err == nil {
		_ = file.Chmod(info.Mode().Perm() | 0o500) // running the script will tell
		file.Close()
	}
}

func (w workspace) exists(name string) bool {
	_, err := w.root.Lstat(name)
	return err == nil
}

// list gives the names in a folder, in order.
func (w workspace) list(name string) ([]string, error) {
	dir, err := w.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// gather moves some of a folder's entries to a new folder, and opens that. This leaves the rest behind at no cost,
// where deleting a tree can cost as much as its maker likes. The caller closes the root.
func (w workspace) gather(dir string, names ...string) (workspace, error) {
	gathered := rand.Text()
	if err := w.makeDirs(gathered); err != nil {
		return workspace{}, err
	}
	for _, name := range names {
		if err := w.root.Rename(path.Join(dir, name), path.Join(gathered, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return workspace{}, inQuota(err)
		}
	}
	root, err := w.open(gathered)
	return workspace{root, w.owner}, err
}

// Open makes a workspace an fs.FS, for looking at names and modes.
func (w workspace) Open(name string) (fs.File, error) {
	file, err := w.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// isFull says whether the disk has next to no room, for bytes or for files.
func (w workspace) isFull() bool {
	dir, err := w.root.Open(".")
	if err != nil {
		return false
	}
	defer dir.Close()
	var disk syscall.Statfs_t
	return syscall.Fstatfs(int(dir.Fd()), &disk) == nil && (int64(disk.Bavail)*disk.Bsize < 1<<20 || disk.Ffree == 0)
}

func size(bytes int64) string {
	return units.CustomSize("%.4g %s", float64(bytes), 1024, []string{"B", "KB", "MB", "GB"})
}

// cappedBuffer holds what a script prints for us, up to a limit.
type cappedBuffer struct {
	data []byte
	over bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := maxReleaseBytes - len(b.data)
	b.data = append(b.data, p[:min(room, len(p))]...)
	b.over = b.over || len(p) > room
	return len(p), nil
}
