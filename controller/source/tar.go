package source

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/pgzip"

	"dea/internal/api"
	"dea/internal/archive"
)

const (
	bufferSize = 256 << 10
	// headerBytes is more than a tar usually spends on one file besides its content.
	headerBytes = 2 << 10
)

// WritePackage writes a tree as a tar. Only one that would pass the agents' limit on packed size is gzipped: on the
// links between a platform's own machines, that takes longer than it saves.
func (u *Upload) WritePackage(to io.Writer, tree int, modified time.Time) error {
	size := u.bytes + headerBytes*int64(u.files.Len())
	if size <= archive.MaxPacked*3/4 {
		buffered := bufio.NewWriterSize(to, bufferSize)
		if err := u.writeTar(buffered, tree, modified); err != nil {
			return err
		}
		return buffered.Flush()
	}
	packed, err := pgzip.NewWriterLevel(to, pgzip.BestSpeed)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := u.writeTar(packed, tree, modified); err != nil {
		return err
	}
	return packed.Close()
}

// writeTar puts contents last, and in the order in which they are stored, so that each pack is read once.
func (u *Upload) writeTar(to io.Writer, tree int, modified time.Time) error {
	out := tar.NewWriter(to)
	for file := range u.files.All() {
		if file.Tree != tree || file.HasContent() {
			continue
		}
		if err := writeHeader(out, file.File, modified); err != nil {
			return err
		}
	}
	reader := u.store.NewReader()
	defer reader.Close()
	for e := range u.index.entries.All() {
		for file := range u.files.Find(e.Hash) {
			if file.Tree != tree {
				continue
			}
			if err := writeHeader(out, file.File, modified); err != nil {
				return err
			}
			if err := reader.Copy(out, u.index.Packs[e.Pack], e.Offset, e.Size); err != nil {
				return err
			}
		}
	}
	if err := u.scratch.Err(); err != nil {
		return err
	}
	return out.Close()
}

func writeHeader(out *tar.Writer, file api.File, modified time.Time) error {
	// GNU's format takes names that are long, or not UTF-8, as they are.
	header := &tar.Header{Name: string(file.Path), Mode: int64(file.Mode & 0o777), ModTime: modified, Format: tar.FormatGNU}
	switch {
	case file.Dir:
		header.Typeflag = tar.TypeDir
	case file.Link != "":
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(file.Link)
	default:
		header.Typeflag, header.Size = tar.TypeReg, file.Size
	}
	if err := out.WriteHeader(header); err != nil {
		return fmt.Errorf("pack %.200q: %w", file.Path, err)
	}
	return nil
}
