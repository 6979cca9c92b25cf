package archive

import (
	"archive/tar"
	"errors"
	"io"

	"github.com/klauspost/pgzip"
)

func (w *walker) walkGzip(packed io.Reader) error {
	in, err := pgzip.NewReaderN(packed, blockSize, 4)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return markDamage(err)
	}
	defer in.Close()
	return w.walkTar(in)
}

func (w *walker) walkTar(in io.Reader) error {
	// Headers and padding are no file's content, yet a small archive can hold any amount of them.
	const overheadPerFile = 4 << 10
	overhead := w.limits.nameBytes() + overheadPerFile*int64(w.limits.Files)
	in = &boundedReader{w.ctx, in, w.limits.Unpacked + overhead, w.limits.errUnpacked()}
	for reader := tar.NewReader(in); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return drain(in)
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // admit judges names
			return markDamage(err)
		}
		entry, wanted := tarEntry(header)
		if !wanted {
			continue
		}
		if entry, err = w.admit(entry); err != nil {
			return err
		}
		if err := w.deliver(entry, reader); err != nil {
			return err
		}
	}
}

// drain reads on to gzip's checksum. What follows that is padding, such as BSD tar writes to a pipe.
func drain(in io.Reader) error {
	if _, err := io.Copy(io.Discard, in); !errors.Is(err, pgzip.ErrHeader) {
		return markDamage(err)
	}
	return nil
}

func tarEntry(header *tar.Header) (entry Entry, wanted bool) {
	entry = Entry{Name: header.Name, ModTime: header.ModTime}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		entry.Kind, entry.Size = File, header.Size
	case tar.TypeDir:
		entry.Kind = Dir
	case tar.TypeSymlink:
		entry.Kind, entry.Link = Symlink, header.Linkname
	case tar.TypeLink:
		entry.Kind, entry.Link = HardLink, header.Linkname
	default:
		return entry, false
	}
	entry.Mode = safeMode(entry.Kind, header.Mode)
	return entry, true
}
