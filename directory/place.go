package directory

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// rotatedSuffix names the older part of a log.
const rotatedSuffix = ".1"

// place is a path with no symlink in it, beneath an open folder.
type place struct {
	top    *os.File // nil if the tree lacks that part
	path   string
	inLogs bool
}

// opened is a file and what it was when it was opened.
type opened struct {
	*os.File
	info fs.FileInfo
}

func (o *opened) close() {
	if o != nil {
		o.Close()
	}
}

func (o *opened) is(other *opened) bool { return other != nil && os.SameFile(o.info, other.info) }

// open fails if a symlink has been swapped in anywhere, and does not enter mounts, which are the operator's.
func (p place) open(flags uint64) (*opened, error) {
	if p.top == nil {
		return nil, errNotFound
	}
	fd, err := unix.Openat2(int(p.top.Fd()), p.path, &unix.OpenHow{
		Flags:   flags | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case 0:
	case unix.ENOENT, unix.ENOTDIR, unix.ENAMETOOLONG, unix.EINVAL: // the last is a NUL in the name
		return nil, errNotFound
	case unix.ELOOP, unix.EXDEV, unix.EACCES, unix.ENXIO:
		return nil, errForbidden
	case unix.EWOULDBLOCK:
		return nil, errLocked
	default:
		return nil, &fs.PathError{Op: "open", Path: p.path, Err: err}
	}
	file := os.NewFile(uintptr(fd), p.path)
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &opened{file, info}, nil
}

// lstat also gives a symlink's target.
func (p place) lstat() (info fs.FileInfo, target string, err error) {
	file, err := p.open(unix.O_PATH)
	if err != nil {
		return nil, "", err
	}
	defer file.Close()
	if file.info.Mode()&fs.ModeSymlink == 0 {
		return file.info, "", nil
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(file.Fd()), "", buffer)
	return file.info, string(buffer[:max(n, 0)]), err
}

// openRegular waits neither for a FIFO's writer nor for a lease's holder.
func (p place) openRegular() (*opened, error) {
	file, err := p.open(unix.O_RDONLY | unix.O_NONBLOCK)
	if err == nil && !file.info.Mode().IsRegular() {
		file.Close()
		return nil, errForbidden
	}
	return file, err
}

func (p place) rotated() place {
	p.path += rotatedSuffix
	return p
}

// openNewest finds a log also in the middle of a rotation, when it has been renamed and the next is not there yet.
func (p place) openNewest() (*opened, error) {
	file, err := p.openRegular()
	if p.inLogs && errors.Is(err, errNotFound) {
		return p.rotated().openRegular()
	}
	return file, err
}

// openParts opens a log and its older part; either may be nil. The order matters: if older turns out to be a file that
// the caller knows, there has been one rotation since, and so current is the very next file.
func (p place) openParts() (current, older *opened) {
	current, _ = p.openRegular()
	older, _ = p.rotated().openRegular()
	return current, older
}
