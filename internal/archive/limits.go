package archive

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/docker/go-units"
)

// The limits of a package or a droplet.
const (
	MaxPacked   = 2 << 30
	MaxUnpacked = 8 << 30
	MaxFiles    = 500_000
)

// Limits bound an archive. A zero field takes the limit of a package or a droplet.
type Limits struct {
	Packed   int64 // bytes of the archive itself
	Unpacked int64 // bytes of its files, holes included
	Files    int   // entries of every kind
}

func (l Limits) orDefaults() Limits {
	return Limits{cmp.Or(l.Packed, MaxPacked), cmp.Or(l.Unpacked, MaxUnpacked), cmp.Or(l.Files, MaxFiles)}
}

// nameBytes bounds all names together, and with them the memory of whoever keeps a list of entries.
func (l Limits) nameBytes() int64 { return 1<<20 + 256*int64(l.Files) }

func (l Limits) errFiles() error {
	return fmt.Errorf("%w of %d files", ErrLimit, l.Files)
}

func (l Limits) errPacked() error {
	return fmt.Errorf("%w of %s packed", ErrLimit, units.BytesSize(float64(l.Packed)))
}

func (l Limits) errUnpacked() error {
	return fmt.Errorf("%w of %s unpacked", ErrLimit, units.BytesSize(float64(l.Unpacked)))
}

// tally counts entries against limits, before their content is read.
type tally struct {
	Totals
	limits    Limits
	nameBytes int64
}

func (t *tally) count(entry Entry) error {
	t.Files++
	t.nameBytes += int64(len(entry.Name) + len(entry.Link))
	switch {
	case t.Files > t.limits.Files:
		return t.limits.errFiles()
	case entry.Size < 0 || entry.Size > t.limits.Unpacked-t.Bytes:
		return fmt.Errorf("at %.200q: %w", entry.Name, t.limits.errUnpacked())
	case max(len(entry.Name), len(entry.Link)) > maxNameBytes:
		return fmt.Errorf("%.200q is %w of %d bytes for a name or a link", entry.Name, ErrLimit, maxNameBytes)
	case strings.Count(entry.Name, "/") >= maxDepth:
		return fmt.Errorf("%.200q is %w of %d nested folders", entry.Name, ErrLimit, maxDepth)
	case t.nameBytes > t.limits.nameBytes():
		return fmt.Errorf("the names are %w of %s in all", ErrLimit, units.BytesSize(float64(t.limits.nameBytes())))
	}
	t.Bytes += entry.Size
	return nil
}

// boundedReader fails once its context ends or too much has been read.
type boundedReader struct {
	ctx     context.Context
	r       io.Reader
	left    int64
	tooMuch error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.ctx.Err() != nil {
		return 0, context.Cause(b.ctx)
	}
	n, err := b.r.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, b.tooMuch
	}
	return n, err
}
