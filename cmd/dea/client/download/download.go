// Package download puts what an app wrote on the user's disk. Its names, links, modes and sizes are all hostile:
// nothing is written outside the destination, nothing that is there is replaced, and a failure leaves nothing.
package download

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"

	"dea/internal/archive"
	"dea/internal/plain"
)

// Download is for one file or folder.
type Download struct {
	To       string // must not exist
	MaxBytes int64
	Skipped  func(name, why string)

	Files int
	Bytes int64
}

// File saves content, whose size is -1 if it is not known.
func (d *Download) File(content io.Reader, size int64) error {
	if strings.HasSuffix(filepath.ToSlash(d.To), "/") {
		return fmt.Errorf("there is no folder %s; make it first", d.To)
	}
	return d.place(func(root *os.Root, name string) error { return d.write(root, name, content, size, 0o644) })
}

// Folder unpacks a tar.
func (d *Download) Folder(content io.Reader) error {
	return d.place(func(root *os.Root, name string) error {
		if err := root.Mkdir(name, 0o755); err != nil {
			return err
		}
		folder, err := root.OpenRoot(name)
		if err != nil {
			return err
		}
		defer folder.Close()
		return d.unpack(folder, tar.NewReader(content))
	})
}

// place has something made beside the destination, and moves it there when it is whole.
func (d *Download) place(create func(root *os.Root, name string) error) error {
	vacant := func() error {
		if _, err := os.Lstat(d.To); !errors.Is(err, fs.ErrNotExist) {
			return errors.Join(err, fmt.Errorf("%s is in the way; remove it, or give another name", d.To))
		}
		return nil
	}
	if err := vacant(); err != nil {
		return err
	}
	parent := filepath.Dir(filepath.Clean(d.To))
	work, err := os.MkdirTemp(parent, ".dea-download-")
	if err != nil {
		return fmt.Errorf("write in %s: %w", parent, errors.Unwrap(err))
	}
	defer os.RemoveAll(work)
	root, err := os.OpenRoot(work)
	if err != nil {
		return err
	}
	const name = "content"
	if err := errors.Join(create(root, name), root.Close(), vacant()); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, name), d.To)
}

func (d *Download) write(root *os.Root, name string, content io.Reader, size int64, mode fs.FileMode) error {
	room := d.MaxBytes - d.Bytes
	if size <= room { // a sparse file costs the app nothing, whatever its size
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		size, err = io.Copy(file, io.LimitReader(content, room+1))
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	if size > room {
		return fmt.Errorf("it is over %s; --max-size allows more", units.BytesSize(float64(d.MaxBytes)))
	}
	d.Files, d.Bytes = d.Files+1, d.Bytes+size
	return nil
}

// unpack makes the links last, so that every entry's folders are real ones.
func (d *Download) unpack(root *os.Root, entries *tar.Reader) error {
	var links []*tar.Header
	for count := 0; count <= archive.MaxFiles; count++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			d.link(root, links)
			return nil
		} else if err != nil {
			return err
		}
		name, err := localName(strings.TrimSuffix(header.Name, "/"))
		if err != nil {
			d.Skipped(header.Name, err.Error())
			continue
		}
		if err = root.MkdirAll(filepath.Dir(name), 0o755); err == nil {
			switch header.Typeflag {
			case tar.TypeDir:
				err = root.Mkdir(name, 0o755)
			case tar.TypeReg:
				if err = d.write(root, name, entries, header.Size, 0o600|fs.FileMode(header.Mode)&0o755); err == nil {
					err = root.Chtimes(name, header.ModTime, header.ModTime)
				}
			case tar.TypeSymlink:
				links = append(links, header)
			default:
				d.Skipped(header.Name, "it is not a file, a folder or a symlink")
			}
		}
		if errors.Is(err, fs.ErrExist) { // as where upper and lower case are the same
			d.Skipped(header.Name, "its name is taken")
		} else if err != nil {
			return err
		}
	}
	return fmt.Errorf("it has over %d entries; download a part of it", archive.MaxFiles)
}

func localName(name string) (string, error) {
	local, err := filepath.Localize(name)
	switch {
	case err != nil || plain.Line(name) != name:
		return "", errors.New("its name is not safe here")
	case strings.Contains(strings.ToLower("/"+name+"/"), "/.git/"):
		return "", errors.New("git would run what its settings say") // a shell's prompt is enough to set that off
	}
	return local, nil
}

// link takes a clean target alone: its ".." then climb only real folders, so one that seems to stay inside does.
func (d *Download) link(root *os.Root, links []*tar.Header) {
	for _, link := range links {
		target := link.Linkname
		_, err := localName(path.Join(path.Dir(link.Name), target))
		if err != nil || path.IsAbs(target) || path.Clean(target) != target || strings.Contains(target, `\`) {
			d.Skipped(link.Name, "it is a symlink that may lead out of the folder, to "+target)
		} else if err := root.Symlink(filepath.FromSlash(target), filepath.FromSlash(link.Name)); err != nil {
			d.Skipped(link.Name, errors.Unwrap(err).Error())
		}
	}
}
