package archive

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// filler gives new files their content, owner, mode and time on a goroutine of its own, which is half the work of
// unpacking. It touches only descriptors, never names, so it cannot disturb the order in which entries take effect.
type filler struct {
	owner      int
	next       *batch
	full, free chan *batch
	err        error // the goroutine's first, to be read once free is closed
}

// batch is what is handed over at once, since a handover costs as much as a small file.
type batch struct {
	content []byte
	pieces  []piece
	err     error // the goroutine's first, on its way back
}

// piece is the next bytes of a file. The last one closes it.
type piece struct {
	fd      int
	entry   Entry
	content []byte
	last    bool
}

const (
	batches        = 4
	piecesPerBatch = 32 // each may hold a descriptor open
)

func startFiller(owner int) *filler {
	f := &filler{owner: owner, next: &batch{}, full: make(chan *batch, batches), free: make(chan *batch, batches)}
	for range batches - 1 {
		f.free <- &batch{}
	}
	go f.run()
	return f
}

// add takes over fd, and reads content to its end. Its error may be an earlier file's.
func (f *filler) add(fd int, entry Entry, content io.Reader) (err error) {
	for last := false; !last; {
		b := f.next
		if b.content == nil {
			b.content = make([]byte, 0, blockSize)
		}
		room := b.content[len(b.content):cap(b.content)]
		var n int
		n, err = content.Read(room)
		if err == nil {
			err = b.err
		}
		last = err != nil
		b.content = b.content[:len(b.content)+n]
		if n > 0 || last {
			b.pieces = append(b.pieces, piece{fd, entry, room[:n], last})
		}
		if n == len(room) || len(b.pieces) == piecesPerBatch {
			f.full <- b
			f.next = <-f.free
		}
	}
	if err == io.EOF {
		return f.next.err
	}
	return err
}

// close waits until every file is whole and closed.
func (f *filler) close() error {
	f.full <- f.next
	close(f.full)
	for range f.free {
	}
	return f.err
}

func (f *filler) run() {
	defer close(f.free)
	for b := range f.full {
		for _, p := range b.pieces {
			var err error
			if f.err == nil {
				err = f.fill(p)
			}
			if p.last {
				err = errors.Join(err, unix.Close(p.fd))
			}
			if err != nil {
				f.err = cmp.Or(f.err, fmt.Errorf("unpack %.200q: %w", p.entry.Name, err))
			}
		}
		b.content, b.pieces, b.err = b.content[:0], b.pieces[:0], f.err
		f.free <- b
	}
}

func (f *filler) fill(p piece) error {
	for rest := p.content; len(rest) > 0; {
		n, err := unix.Write(p.fd, rest)
		if err != nil {
			return err
		}
		rest = rest[n:]
	}
	if !p.last {
		return nil
	}
	if err := setOwnerAndMode(p.fd, f.owner, p.entry.Mode); err != nil {
		return err
	}
	return setTime(p.fd, "", p.entry.ModTime)
}
