package directory

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"path"

	"dea/internal/archive"
)

// archiveSuffix makes a folder's path stand for all that is in it. It is signed with the path, so the URL of a
// listing gives away no file.
const archiveSuffix = "//tar"

var errTooManyFiles = errors.New("too many files")

// packer writes a folder as a tar, and follows no symlink beneath it.
type packer struct {
	*Server
	files   *view
	out     *tar.Writer
	buffer  []byte
	entries int
}

func (s *Server) serveArchive(w http.ResponseWriter, r *http.Request, files *view, name string) error {
	dir, err := files.resolve(name)
	if err != nil {
		return err
	}
	if !dir.isDir {
		return errNotFound
	}
	w.Header().Set("Content-Type", "application/x-tar")
	buffered := bufio.NewWriterSize(w, 256<<10)
	p := &packer{Server: s, files: files, out: tar.NewWriter(buffered), buffer: make([]byte, 256<<10)}
	if err = p.folder(r.Context(), dir, ""); err != nil && p.entries == 0 {
		return err
	}
	if err != nil || p.out.Close() != nil || buffered.Flush() != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (p *packer) folder(ctx context.Context, dir node, prefix string) error {
	entries, release, err := p.list(ctx, p.files, dir)
	if err != nil {
		return err
	}
	release()
	// They count from when they are listed, which bounds what a deep tree holds in memory.
	if p.entries += len(entries); p.entries > archive.MaxFiles {
		return errTooManyFiles
	}
	for _, e := range entries {
		err := p.entry(ctx, path.Join(dir.name, e.name), &tar.Header{Name: prefix + e.name, Mode: int64(e.mode), ModTime: e.modified})
		// What has just been removed is left out, and so is what is never served.
		if err != nil && !errors.Is(err, errNotFound) && !errors.Is(err, errForbidden) {
			return err
		}
	}
	return ctx.Err()
}

func (p *packer) entry(ctx context.Context, name string, header *tar.Header) error {
	found, err := p.files.lookUp(name)
	switch {
	case err != nil:
		return err
	case found.target != "":
		header.Typeflag, header.Linkname = tar.TypeSymlink, found.target
		return p.out.WriteHeader(header)
	case found.isDir:
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		if err := p.out.WriteHeader(header); err != nil {
			return err
		}
		return p.folder(ctx, found, header.Name)
	}
	file, err := found.openNewest()
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, file.info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	// If it has shrunk, the next header fails.
	_, err = io.CopyBuffer(p.out, io.LimitReader(file, header.Size), p.buffer)
	return err
}
