package archive

import (
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/flate"
	"golang.org/x/text/encoding/charmap"
)

func (w *walker) walkZip(r io.Reader) error {
	files, err := w.openZip(r)
	if err != nil {
		return err
	}
	// A zip lists its entries up front, so a bad one is refused before the first is visited.
	preview := *w
	for _, file := range files {
		if entry, wanted := zipEntry(file); wanted {
			if _, err := preview.admit(entry); err != nil {
				return err
			}
		}
	}
	for _, file := range files {
		if entry, wanted := zipEntry(file); wanted {
			if err := w.visitZipped(entry, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *walker) openZip(r io.Reader) ([]*zip.File, error) {
	source, ok := r.(seekable)
	if !ok {
		return nil, fmt.Errorf("%w: it is a zip, where a tar is needed", ErrFormat)
	}
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if size > w.limits.Packed {
		return nil, w.limits.errPacked()
	}
	guard := &indexGuard{r: source, limits: w.limits}
	reader, err := zip.NewReader(guard, size)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // admit judges names
		return nil, markDamage(err)
	}
	guard.done = true
	// Entries are read one at a time, so one decompressor serves them all.
	buffer := bufio.NewReaderSize(nil, 64<<10)
	inflater := flate.NewReader(buffer)
	reader.RegisterDecompressor(zip.Deflate, func(packed io.Reader) io.ReadCloser {
		buffer.Reset(packed)
		_ = inflater.(flate.Resetter).Reset(buffer, nil) // it never fails
		return io.NopCloser(inflater)
	})
	return reader.File, nil
}

func (w *walker) visitZipped(entry Entry, file *zip.File) error {
	const encrypted = 1
	if file.Flags&encrypted != 0 {
		return fmt.Errorf("%w: %.200q is encrypted; make the zip without a password", ErrFormat, entry.Name)
	}
	content, err := file.Open()
	if err != nil {
		return fmt.Errorf("%.200q: %w", entry.Name, markDamage(err))
	}
	defer content.Close()
	if entry.Kind == Symlink {
		target, err := io.ReadAll(io.LimitReader(content, maxNameBytes+1))
		if err != nil {
			return markDamage(err)
		}
		entry.Link = string(target)
	}
	if entry, err = w.admit(entry); err != nil {
		return err
	}
	return w.deliver(entry, &boundedReader{w.ctx, content, entry.Size, zip.ErrFormat})
}

func zipEntry(file *zip.File) (entry Entry, wanted bool) {
	const creatorUnix, creatorMacOS = 3, 19
	entry = Entry{Name: file.Name, ModTime: file.Modified}
	creator := file.CreatorVersion >> 8
	fromUnix := creator == creatorUnix || creator == creatorMacOS
	if !fromUnix {
		if !utf8.ValidString(entry.Name) {
			entry.Name, _ = charmap.CodePage437.NewDecoder().String(entry.Name) // every byte has a meaning in it
		}
		entry.Name = strings.ReplaceAll(entry.Name, `\`, "/")
	}
	switch mode := file.Mode(); {
	case mode.IsDir() || strings.HasSuffix(entry.Name, "/"):
		entry.Kind = Dir
	case mode&fs.ModeSymlink != 0:
		entry.Kind = Symlink
	case mode.IsRegular():
		entry.Kind, entry.Size = File, int64(file.UncompressedSize64)
	default:
		return entry, false
	}
	entry.Mode = safeMode(entry.Kind, int64(file.ExternalAttrs>>16))
	if !fromUnix || entry.Mode == 0 {
		entry.Mode = 0o755 // the zip does not say which files are programs
	}
	return entry, true
}

// indexGuard stops zip.NewReader, which has no limit of its own, from loading a huge index into memory.
type indexGuard struct {
	r       io.ReaderAt
	limits  Limits
	records int
	bytes   int64
	done    bool
}

func (g *indexGuard) ReadAt(p []byte, offset int64) (int, error) {
	n, err := g.r.ReadAt(p, offset)
	if g.done {
		return n, err
	}
	const readTwice = 2000 // the records that fit in the tail, which is searched for the index's position
	const bytesPerRecord = 128
	g.records += bytes.Count(p[:n], []byte("PK\x01\x02"))
	g.bytes += int64(n)
	if g.records > g.limits.Files+readTwice || g.bytes > g.limits.nameBytes()+bytesPerRecord*int64(g.limits.Files) {
		return 0, g.limits.errFiles()
	}
	return n, err
}
