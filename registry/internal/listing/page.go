package listing

import (
	"bytes"
	"sync"
	"sync/atomic"

	"dea/registry/eureka"
)

// Shape is one way to write a listing.
type Shape struct {
	Format  eureka.Format
	Compact bool
	Gzip    bool
}

const shapes = 8

func (s Shape) index() int {
	index := int(s.Format)
	if s.Compact {
		index += 2
	}
	if s.Gzip {
		index += 4
	}
	return index
}

// page is a run of items that never changes.
type page struct {
	items   []*Item
	writing sync.Mutex // so that readers who come at once share the work
	cached  [shapes]atomic.Pointer[writtenPage]
}

type writtenPage struct {
	piece
	after    string // the app before the page, which decides how it begins
	renewals int64  // changes when any item is renewed
}

func (p *page) last() *Item { return p.items[len(p.items)-1] }

func (p *page) renewals() (sum int64) {
	for _, item := range p.items {
		sum += item.Renewed.Load()
	}
	return sum
}

func (p *page) refresh(shape Shape) {
	cached := &p.cached[shape.index()]
	if written := cached.Load(); written != nil && written.renewals != p.renewals() {
		cached.Store(nil)
	}
}

func (p *page) write(shape Shape, after string) *piece {
	cached := &p.cached[shape.index()]
	p.writing.Lock()
	defer p.writing.Unlock()
	written := cached.Load()
	if written == nil || written.after != after {
		written = &writtenPage{after: after, renewals: p.renewals()}
		written.piece = makePiece(shape, func(w *eureka.Writer) {
			for _, item := range p.items {
				in := item.Current()
				w.Next(after, &in)
				after = in.App
			}
		})
		cached.Store(written)
	}
	return &written.piece
}

// piece is part of a body. Compressed, it is deflate blocks that refer to nothing outside them.
type piece struct {
	bytes []byte
	plain checksum // if compressed
}

var scratch = sync.Pool{New: func() any { return new(eureka.Writer) }}

func makePiece(shape Shape, write func(*eureka.Writer)) piece {
	w := scratch.Get().(*eureka.Writer)
	defer scratch.Put(w)
	*w = eureka.Writer{Format: shape.Format, Compact: shape.Compact, Bytes: w.Bytes[:0]}
	write(w)
	if shape.Gzip {
		return piece{bytes: deflate(w.Bytes), plain: checksumOf(w.Bytes)}
	}
	return piece{bytes: bytes.Clone(w.Bytes)}
}
