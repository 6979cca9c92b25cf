package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/pgzip"
)

// Visitor is given each entry in turn. The content is a File's, and is valid until the call returns.
type Visitor func(entry Entry, content io.Reader) error

// seekable is a file, or bytes in memory.
type seekable interface {
	io.ReaderAt
	io.Seeker
}

const blockSize = 256 << 10

// Walk visits the entries of a zip, a tar or a gzipped tar, which it tells apart by content. A zip must come as an
// io.ReaderAt and io.Seeker, such as an *os.File. A tar may be a stream, and is read to its end.
// The errors of r and of visit are returned as they are.
func Walk(ctx context.Context, r io.Reader, limits Limits, visit Visitor) (Totals, error) {
	limits = limits.orDefaults()
	w := &walker{ctx: ctx, tally: tally{limits: limits}, visit: visit}
	in := bufio.NewReaderSize(&boundedReader{ctx, r, limits.Packed, limits.errPacked()}, 64<<10)
	head, err := in.Peek(512)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case len(head) == 0:
		err = fmt.Errorf("%w: it is empty", ErrFormat)
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		err = w.walkGzip(in)
	case isZip(head):
		err = w.walkZip(r)
	default:
		err = w.walkTar(in)
	}
	return w.Totals, err
}

// isZip also knows a jar that begins with a launch script, and a tar whose first name begins like either.
func isZip(head []byte) bool {
	const tarMagicAt = 257
	if len(head) > tarMagicAt && bytes.HasPrefix(head[tarMagicAt:], []byte("ustar")) {
		return false
	}
	return bytes.HasPrefix(head, []byte("PK")) || bytes.HasPrefix(head, []byte("#!"))
}

type walker struct {
	tally
	ctx   context.Context
	visit Visitor
}

// admit cleans an entry's names and counts it.
func (w *walker) admit(entry Entry) (_ Entry, err error) {
	if entry.Name, err = cleanName(entry.Name); err != nil {
		return entry, err
	}
	if entry.Kind == HardLink {
		if entry.Link, err = cleanName(entry.Link); err != nil {
			return entry, fmt.Errorf("the hard link %.200q: %w", entry.Name, err)
		}
	}
	switch {
	case entry.Name != ".":
		return entry, w.count(entry)
	case entry.Kind != Dir:
		return entry, fmt.Errorf("%w: a file has no name", ErrFormat)
	}
	return entry, nil
}

// deliver visits an admitted entry, unless it is the root, whose mode and time are not an archive's to choose.
func (w *walker) deliver(entry Entry, content io.Reader) error {
	switch {
	case w.ctx.Err() != nil:
		return context.Cause(w.ctx)
	case entry.Name == ".":
		return nil
	}
	return w.visit(entry, contentReader{content})
}

// contentReader marks damage that is found while an entry is read.
type contentReader struct{ r io.Reader }

func (c contentReader) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	return n, markDamage(err)
}

var damage = []error{
	io.ErrUnexpectedEOF, tar.ErrHeader, tar.ErrFieldTooLong, pgzip.ErrHeader, pgzip.ErrChecksum,
	zip.ErrFormat, zip.ErrAlgorithm, zip.ErrChecksum,
}

// markDamage adds ErrFormat to a decoder's complaint, and leaves the source's own errors alone.
func markDamage(err error) error {
	if err == nil {
		return nil
	}
	if _, corrupt := errors.AsType[flate.CorruptInputError](err); corrupt || slices.Contains(damage, err) {
		return fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return err
}
