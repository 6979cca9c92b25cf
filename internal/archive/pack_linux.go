package archive

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/klauspost/pgzip"
	"golang.org/x/sys/unix"
)

const compressionLevel = 2

// Pack writes src to w as a gzipped tar whose entries begin with "./", in order of name, compressing on all cores.
// Unless mirror is nil, it is filled in the same pass, just as Unpack of that archive would fill it.
// A sparse file counts, and is mirrored, at its full length, so Limits.Unpacked should not exceed src's quota.
func Pack(ctx context.Context, w io.Writer, src, mirror *os.Root, options Options) (_ Totals, err error) {
	limits := options.Limits.orDefaults()
	top, err := src.Open(".")
	if err != nil {
		return Totals{}, err
	}
	defer top.Close()
	p := &packer{
		ctx: ctx, tally: tally{limits: limits}, owner: options.Owner,
		firstNames: map[inode]string{}, buffer: make([]byte, blockSize),
	}
	if mirror != nil {
		if p.mirror, err = newTreeWriter(mirror, options); err != nil {
			return Totals{}, err
		}
		defer func() { err = p.mirror.close(err) }()
	}
	zipper, err := pgzip.NewWriterLevel(&boundedWriter{w, limits.Packed, limits.errPacked()}, compressionLevel)
	if err != nil {
		return Totals{}, err
	}
	if err := zipper.SetConcurrency(blockSize, 2*runtime.GOMAXPROCS(0)); err != nil {
		return Totals{}, err
	}
	p.out = tar.NewWriter(zipper)
	if err = p.addChildren(top, ""); err == nil {
		err = p.out.Close()
	}
	if closeErr := zipper.Close(); err == nil {
		err = closeErr
	}
	return p.Totals, err
}

type inode struct{ device, number uint64 }

type packer struct {
	tally
	ctx        context.Context
	out        *tar.Writer
	mirror     *treeWriter
	owner      int
	listed     int
	firstNames map[inode]string // of files with several
	buffer     []byte
}

func (p *packer) addChildren(dir *os.File, prefix string) error {
	var names []string
	for {
		batch, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if p.listed += len(batch); p.listed > p.limits.Files {
			return p.limits.errFiles()
		}
		names = append(names, batch...)
	}
	slices.Sort(names)
	parent := int(dir.Fd())
	for _, name := range names {
		if p.ctx.Err() != nil {
			return context.Cause(p.ctx)
		}
		if err := p.add(parent, name, prefix+name); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) add(parent int, name, fullName string) error {
	// What is opened is what is described, whatever has been swapped in since the folder was listed.
	fd, stat, err := openEntry(parent, name)
	if err != nil {
		return fmt.Errorf("pack %.200q: %w", fullName, err)
	}
	// A tar header holds whole seconds. They are cut and not rounded, as Python does to check its compiled files.
	entry := Entry{Name: fullName, ModTime: time.Unix(stat.Mtim.Sec, 0)}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		dir := os.NewFile(uintptr(fd), fullName)
		defer dir.Close()
		entry.Kind, entry.Mode = Dir, safeMode(Dir, int64(stat.Mode))
		if err := p.write(entry, fd); err != nil {
			return err
		}
		return p.addChildren(dir, fullName+"/")
	}
	defer unix.Close(fd)
	entry.Mode = safeMode(File, int64(stat.Mode))
	id := inode{stat.Dev, stat.Ino}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		n, err := unix.Readlinkat(fd, "", p.buffer)
		if err != nil {
			return fmt.Errorf("pack %.200q: %w", fullName, err)
		}
		entry.Kind, entry.Link = Symlink, string(p.buffer[:n])
	case kind != unix.S_IFREG:
		return nil
	case p.firstNames[id] != "":
		entry.Kind, entry.Link = HardLink, p.firstNames[id]
	default:
		entry.Kind, entry.Size = File, stat.Size
		if stat.Nlink > 1 {
			p.firstNames[id] = fullName
		}
	}
	return p.write(entry, fd)
}

// openEntry opens a file or a folder for reading, and anything else only to describe it.
func openEntry(parent int, name string) (fd int, stat unix.Stat_t, err error) {
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return 0, stat, err
	}
	flags := unix.O_PATH
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFREG || kind == unix.S_IFDIR {
		flags = unix.O_RDONLY | unix.O_NONBLOCK
	}
	if fd, err = unix.Openat(parent, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return 0, stat, err
	}
	if err = unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
	}
	return fd, stat, err
}

var typeFlags = [...]byte{File: tar.TypeReg, Dir: tar.TypeDir, Symlink: tar.TypeSymlink, HardLink: tar.TypeLink}

func (p *packer) write(entry Entry, fd int) error {
	if err := p.count(entry); err != nil {
		return err
	}
	header := tar.Header{
		Typeflag: typeFlags[entry.Kind], Name: "./" + entry.Name, Linkname: entry.Link, Size: entry.Size,
		Mode: int64(unixMode(entry.Mode)), ModTime: entry.ModTime, Uid: p.owner, Gid: p.owner,
	}
	switch entry.Kind {
	case Dir:
		header.Name += "/"
	case HardLink:
		header.Linkname = "./" + entry.Link
	}
	err := p.out.WriteHeader(&header)
	if err != nil {
		return err
	}
	unread := &io.LimitedReader{R: descriptor(fd), N: entry.Size}
	content := &boundedReader{ctx: p.ctx, r: unread, left: entry.Size}
	if p.mirror != nil {
		err = p.mirror.add(entry, io.TeeReader(content, p.out))
	} else {
		_, err = io.CopyBuffer(p.out, content, p.buffer)
	}
	if err == nil && unread.N > 0 {
		return fmt.Errorf("%.200q shrank while it was packed", entry.Name)
	}
	return err
}

// descriptor is an open regular file, without the system calls that an os.File spends on the poller.
type descriptor int

func (d descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}

type boundedWriter struct {
	w       io.Writer
	left    int64
	tooMuch error
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.left -= int64(len(p)); b.left < 0 {
		return 0, b.tooMuch
	}
	return b.w.Write(p)
}
