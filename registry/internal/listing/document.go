package listing

import (
	"bufio"
	"io"
	"sync"

	"dea/registry/eureka"
)

// Document is a list at one moment.
type Document struct {
	shape   Shape
	pages   []*page
	single  bool
	version int64
	hash    string
}

// Body is a document's bytes, most of them shared with the cache.
type Body struct {
	Size  int
	parts [][]byte
}

// Body writes the pages that are not cached.
func (d Document) Body() Body {
	pieces := make([]*piece, 0, len(d.pages)+2)
	pieces = append(pieces, new(makePiece(d.shape, d.open)))
	after := ""
	for _, p := range d.pages {
		pieces = append(pieces, p.write(d.shape, after))
		after = p.last().App
	}
	pieces = append(pieces, new(makePiece(d.shape, d.close)))

	body := Body{parts: make([][]byte, 0, len(pieces)+2)}
	if d.shape.Gzip {
		body.add([]byte(gzipHeader))
	}
	for _, p := range pieces {
		body.add(p.bytes)
	}
	if d.shape.Gzip {
		body.add(gzipTrailer(pieces))
	}
	return body
}

func (d Document) open(w *eureka.Writer) {
	if d.single {
		w.OpenSingle()
	} else {
		w.OpenListing(d.version, d.hash)
	}
}

func (d Document) close(w *eureka.Writer) {
	if d.single {
		w.CloseSingle()
	} else {
		w.CloseListing(len(d.pages) == 0)
	}
}

func (b *Body) add(part []byte) {
	b.parts = append(b.parts, part)
	b.Size += len(part)
}

// gatherers join small parts, which would otherwise cost a system call each.
var gatherers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// Send writes the body.
func (b Body) Send(to io.Writer) error {
	w := gatherers.Get().(*bufio.Writer)
	defer gatherers.Put(w)
	w.Reset(to)
	defer w.Reset(nil)
	for _, part := range b.parts {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return w.Flush()
}
