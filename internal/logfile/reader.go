package logfile

import (
	"io"
	"os"

	"dea/internal/initproto"
)

// Reader reads the streams of one instance or staging, in order of time.
type Reader struct{ streams []*stream }

// InstanceFiles are an instance's logs, by Stream.
var InstanceFiles = []string{initproto.StdoutLog, initproto.StderrLog}

// Open opens the named logs, and reads nothing. The folder stays the caller's: once it is closed or removed, the
// Reader sees no further rotation, but can read all that it has open.
func Open(dir *os.Root, names ...string) (*Reader, error) {
	r := &Reader{}
	for id, name := range names {
		r.streams = append(r.streams, &stream{id: Stream(id), dir: dir, name: name})
	}
	if err := r.Look(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Choose skips what a query leaves out. It comes before the first Copy.
func (r *Reader) Choose(q Query) error {
	for _, s := range r.streams {
		if err := s.choose(q); err != nil {
			return err
		}
	}
	return nil
}

// Look finds what has been written since Open or the last Look.
func (r *Reader) Look() error {
	for _, s := range r.streams {
		if err := s.look(); err != nil {
			return err
		}
	}
	return nil
}

// Copy writes the lines that have been found and not yet written; with rest, also a last one that has no end.
// It returns the time of the last, or 0 if there was none.
func (r *Reader) Copy(to io.Writer, rest bool) (last int64, err error) {
	var heads [Streams]Line
	var has [Streams]bool
	for id, s := range r.streams {
		if heads[id], has[id], err = s.next(rest); err != nil {
			return 0, err
		}
	}
	var out []byte
	for has[Stdout] || has[Stderr] {
		id := Stdout
		if !has[Stdout] || has[Stderr] && heads[Stderr].Time < heads[Stdout].Time {
			id = Stderr
		}
		out, last = heads[id].Append(out), heads[id].Time
		if heads[id], has[id], err = r.streams[id].next(rest); err != nil {
			return 0, err
		}
		if len(out) >= readBytes || !has[Stdout] && !has[Stderr] {
			if _, err := to.Write(out); err != nil {
				return 0, err
			}
			out = out[:0]
		}
	}
	return last, nil
}

// Close lets the files go.
func (r *Reader) Close() {
	for _, s := range r.streams {
		s.drop(len(s.parts))
	}
}
