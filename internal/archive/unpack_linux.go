package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Options are for Unpack and Pack.
type Options struct {
	Limits Limits
	Owner  int // the uid and gid of everything that is written
}

// Unpack writes what Walk finds in r into dst, over what is there. Symlinks keep their targets, whatever those are,
// and an entry beneath one is refused with ErrEscape. Extended attributes are dropped.
func Unpack(ctx context.Context, r io.Reader, dst *os.Root, options Options) (Totals, error) {
	tree, err := newTreeWriter(dst, options)
	if err != nil {
		return Totals{}, err
	}
	totals, err := Walk(ctx, r, options.Limits, tree.add)
	return totals, tree.close(err)
}

// treeWriter creates entries. It keeps the folders above the last one open and names one level in each system call,
// which is quicker than os.Root and cannot be led through a symlink.
type treeWriter struct {
	top     *os.File
	open    []folder // from the root down
	current string   // the last of them, as path.Split gives it
	owner   int
	limits  Limits
	implied int // folders made for which there was no entry
	filler  *filler
}

type folder struct {
	name    string
	fd      int
	modTime time.Time // set on leaving, since each new child changes it
}

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

func newTreeWriter(dst *os.Root, options Options) (*treeWriter, error) {
	top, err := dst.Open(".")
	if err != nil {
		return nil, err
	}
	return &treeWriter{
		top: top, open: []folder{{fd: int(top.Fd())}},
		owner: options.Owner, limits: options.Limits.orDefaults(), filler: startFiller(options.Owner),
	}, nil
}

// close returns the cause of a failure: the filler's, of which err may be only an echo, or else err.
func (t *treeWriter) close(err error) error {
	return cmp.Or(t.filler.close(), err, errors.Join(t.leaveTo(0), t.top.Close()))
}

func (t *treeWriter) fd() int { return t.open[len(t.open)-1].fd }

func (t *treeWriter) add(entry Entry, content io.Reader) error {
	parent, name := path.Split(entry.Name)
	err := t.moveTo(parent)
	if err == nil {
		switch entry.Kind {
		case File:
			err = t.addFile(name, entry, content)
		case Dir:
			err = t.addFolder(name, entry)
		case Symlink:
			err = t.addSymlink(name, entry)
		case HardLink:
			err = t.addHardLink(name, entry)
		}
	}
	if err != nil {
		return fmt.Errorf("unpack %.200q: %w", entry.Name, err)
	}
	return nil
}

func levels(parent string) []string {
	return strings.FieldsFunc(parent, func(r rune) bool { return r == '/' })
}

// moveTo makes parent the current folder, creating what is missing of it.
func (t *treeWriter) moveTo(parent string) error {
	if parent == t.current {
		return nil
	}
	names := levels(parent)
	shared := 0
	for shared < min(len(names), len(t.open)-1) && t.open[shared+1].name == names[shared] {
		shared++
	}
	if err := t.leaveTo(shared); err != nil {
		return err
	}
	for _, name := range names[shared:] {
		err := t.enter(name)
		if errors.Is(err, unix.ENOENT) {
			if t.implied++; t.implied > t.limits.Files {
				return t.limits.errFiles()
			}
			err = t.addFolder(name, Entry{Mode: 0o755, ModTime: time.Now()})
		}
		if err != nil {
			return err
		}
	}
	t.current = parent
	return nil
}

func (t *treeWriter) enter(name string) error {
	fd, err := openChild(t.fd(), name)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	t.open = append(t.open, folder{name, fd, time.Unix(stat.Mtim.Unix())})
	return err
}

func openChild(parent int, name string) (int, error) {
	fd, err := unix.Openat(parent, name, openFolder, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return 0, fmt.Errorf("%q is a link or a file, so what lies beneath it %w", name, ErrEscape)
	}
	return fd, err
}

func (t *treeWriter) leaveTo(depth int) (err error) {
	for _, left := range t.open[depth+1:] {
		err = errors.Join(err, setTime(left.fd, "", left.modTime), unix.Close(left.fd))
	}
	t.open = t.open[:depth+1]
	return err
}

// setTime with no name sets that of parent itself.
func setTime(parent int, name string, modTime time.Time) error {
	stamp, err := unix.TimeToTimespec(modTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}

// replacing runs create, again after removing an earlier file or link of that name. A folder is never replaced.
func (t *treeWriter) replacing(name string, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := unix.Unlinkat(t.fd(), name, 0); err != nil {
		return err
	}
	return create()
}

func unixMode(mode fs.FileMode) uint32 {
	if mode&fs.ModeSticky != 0 {
		return uint32(mode.Perm()) | stickyBit
	}
	return uint32(mode.Perm())
}

// setOwnerAndMode looks first, which is much cheaper than a change: the mode is right unless the umask cut it.
func setOwnerAndMode(fd, owner int, mode fs.FileMode) error {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	if err == nil && (int(stat.Uid) != owner || int(stat.Gid) != owner) {
		err = unix.Fchown(fd, owner, owner)
	}
	if err == nil && stat.Mode&^unix.S_IFMT != unixMode(mode) {
		err = unix.Fchmod(fd, unixMode(mode))
	}
	return err
}

// addFolder also enters it, since its children usually come next.
func (t *treeWriter) addFolder(name string, entry Entry) error {
	err := t.replacing(name, func() error { return unix.Mkdirat(t.fd(), name, unixMode(entry.Mode)) })
	if err != nil && !errors.Is(err, unix.EISDIR) {
		return err
	}
	fd, err := openChild(t.fd(), name)
	if err != nil {
		return err
	}
	t.open = append(t.open, folder{name, fd, entry.ModTime})
	t.current = entry.Name + "/"
	return setOwnerAndMode(fd, t.owner, entry.Mode)
}

func (t *treeWriter) addFile(name string, entry Entry, content io.Reader) error {
	var fd int
	err := t.replacing(name, func() (err error) {
		fd, err = unix.Openat(t.fd(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, unixMode(entry.Mode))
		return err
	})
	if err != nil {
		return err
	}
	return t.filler.add(fd, entry, content)
}

func (t *treeWriter) addSymlink(name string, entry Entry) error {
	if err := t.replacing(name, func() error { return unix.Symlinkat(entry.Link, t.fd(), name) }); err != nil {
		return err
	}
	if err := unix.Fchownat(t.fd(), name, t.owner, t.owner, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	return setTime(t.fd(), name, entry.ModTime)
}

func (t *treeWriter) addHardLink(name string, entry Entry) error {
	if entry.Link == entry.Name {
		return nil // tar writes this for a file that it was given twice
	}
	parent, target := path.Split(entry.Link)
	source, err := unix.Openat2(t.open[0].fd, "./"+parent, &unix.OpenHow{
		Flags: openFolder, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err == nil {
		defer unix.Close(source)
		err = t.replacing(name, func() error { return unix.Linkat(source, target, t.fd(), name, 0) })
	}
	if errors.Is(err, unix.ELOOP) {
		err = ErrEscape
	}
	if err != nil {
		return fmt.Errorf("its hard link to %.200q: %w", entry.Link, err)
	}
	return nil
}
