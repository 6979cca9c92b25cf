package source

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"slices"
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

// WritePackage writes files of this index as a tar. Only one that would pass the agents' limit on packed size is
// gzipped: on the links between a platform's own machines, that takes longer than it saves.
func (x *Index) WritePackage(to io.Writer, files []api.File, modified time.Time) error {
	var size int64
	for _, file := range files {
		size += file.Size + headerBytes
	}
	if size <= archive.MaxPacked*3/4 {
		buffered := bufio.NewWriterSize(to, bufferSize)
		if err := x.writeTar(buffered, files, modified); err != nil {
			return err
		}
		return buffered.Flush()
	}
	packed, err := pgzip.NewWriterLevel(to, pgzip.BestSpeed)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := x.writeTar(packed, files, modified); err != nil {
		return err
	}
	return packed.Close()
}

// writeTar puts contents last, and in the order in which they are stored, so that each pack is read once.
func (x *Index) writeTar(to io.Writer, files []api.File, modified time.Time) error {
	type content struct {
		entry
		file *api.File
	}
	contents := make([]content, 0, len(files))
	out := tar.NewWriter(to)
	for i, file := range files {
		if file.HasContent() {
			contents = append(contents, content{x.entries[file.Hash], &files[i]})
		} else if err := writeHeader(out, file, modified); err != nil {
			return err
		}
	}
	slices.SortFunc(contents, func(a, b content) int { return inStoredOrder(a.entry, b.entry) })
	reader := x.store.NewReader()
	defer reader.Close()
	for _, c := range contents {
		if err := writeHeader(out, *c.file, modified); err != nil {
			return err
		}
		if err := reader.Copy(out, x.Packs[c.Pack], c.Offset, c.Size); err != nil {
			return err
		}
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
