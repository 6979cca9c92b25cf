package logfile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"dea/internal/initproto"
	"dea/internal/plain"
)

const readBytes = 64 << 10

// stream is one log across its rotations. No line spans two parts, since dea-init ends one that it must cut.
type stream struct {
	id    Stream
	dir   *os.Root
	name  string
	parts []*part // the first is being read
	last  *part   // the newest that has been opened

	offset  int64  // of unread
	buffer  []byte // nil while there is nothing to read
	unread  []byte
	pending []byte // the start of the line that is being read
	mark    *Line  // due before the next line
	gapAt   *part  // a mark is due when its turn comes
}

// look finds what has been written by now.
func (s *stream) look() error {
	if s.last != nil {
		if info, err := s.dir.Stat(s.name); err == nil && os.SameFile(info, s.last.info) {
			s.last.grow(info.Size())
			return nil
		}
	}
	// In this order, a rotation in between gives the same file twice, and never two in the wrong order.
	current, err := openPart(s.dir, s.name)
	older, olderErr := openPart(s.dir, s.name+initproto.RotatedSuffix)
	if err = errors.Join(err, olderErr); err != nil || older.is(current) {
		current.close()
		current = nil
	}
	lost := errors.Is(err, fs.ErrClosed) && s.last != nil // the folder has gone, but what is open can still be read
	if err != nil && !lost {
		older.close()
		return err
	}
	if s.last != nil {
		// It is measured after the others were found, so its size is final if they follow it.
		info, statErr := s.last.file.Stat()
		if statErr != nil {
			current.close()
			older.close()
			return statErr
		}
		s.last.grow(info.Size())
		if lost && info.Size() >= initproto.MaxStamps { // large enough to have been rotated unseen
			older.close()
			return err
		}
		if s.last.is(current) || s.last.is(older) {
			older.close()
			older = nil
		} else if older != nil {
			s.gapAt = older
		}
	}
	for _, p := range []*part{older, current} {
		if p.is(s.last) {
			p.close()
		} else if p != nil {
			s.parts, s.last = append(s.parts, p), p
		}
	}
	return nil
}

// choose skips what the query does not want.
func (s *stream) choose(q Query) error {
	if len(s.parts) == 0 {
		return nil
	}
	after, lacking, room := q.Start(s.id), q.Lines+1, q.bytes
	for i, p := range slices.Backward(s.parts) {
		start, err := s.startAfter(p, after)
		cut := q.bytes > 0 && p.size-start > room
		if cut && err == nil {
			// A line that the limit falls in is kept, so that a huge last one is not lost.
			wanted := start
			start, _, err = p.lineStart(start, p.size-room, 1)
			cut = start > wanted
		}
		if room = max(0, room-(p.size-start)); q.Lines >= 0 && err == nil {
			start, lacking, err = p.lineStart(start, p.size, lacking)
			cut = cut || q.bytes > 0 && lacking == 0
		}
		if err != nil {
			return err
		}
		if start == 0 && i > 0 && (q.Lines < 0 || lacking > 0) {
			continue
		}
		if start == 0 && i == 0 && after > 0 && q.Lines < 0 && s.last.beginsWith(initproto.DroppedMark) {
			s.markGap(p)
		}
		s.drop(i)
		s.offset = start
		p.seek(start - 1)
		if cut {
			s.mark = &Line{p.timeAt(start - 1), s.id, true, fmt.Appendf(nil, "earlier %s is left out: only the end of a finished log is kept", s.id)}
		}
		break
	}
	return nil
}

// startAfter finds the first line whose end is later than a time.
func (s *stream) startAfter(p *part, time int64) (int64, error) {
	offset := p.offsetAfter(time)
	if offset == p.size && p != s.last {
		return offset, nil
	}
	start, _, err := p.lineStart(0, offset, 1)
	return start, err
}

func (s *stream) markGap(before *part) {
	s.mark = &Line{before.stampAt(0).Time - 1, s.id, true, fmt.Appendf(nil, "some %s may be dropped here: it was rotated away before it could be read", s.id)}
}

func (s *stream) drop(parts int) {
	for _, p := range s.parts[:parts] {
		p.close()
	}
	s.parts, s.offset = s.parts[parts:], 0
}

// next gives a line whose Text is good until the next call, or false if the last look found no more.
func (s *stream) next(rest bool) (Line, bool, error) {
	for len(s.parts) > 0 {
		if mark := s.mark; mark != nil {
			s.mark = nil
			return *mark, true, nil
		}
		p := s.parts[0]
		if len(s.unread) == 0 && s.offset < p.size {
			size := int(min(p.size-s.offset, readBytes))
			s.buffer = slices.Grow(s.buffer[:0], size)[:size]
			if _, err := p.file.ReadAt(s.buffer, s.offset); err != nil {
				return Line{}, false, err
			}
			s.unread = s.buffer
		}
		piece, unread, ended := bytes.Cut(s.unread, []byte("\n"))
		s.offset, s.unread = s.offset+int64(len(s.unread)-len(unread)), unread
		s.pending = append(s.pending, piece[:min(len(piece), plain.MaxLine+1-len(s.pending))]...)
		switch {
		case !ended && s.offset < p.size:
		case ended, len(s.pending) > 0 && (rest || p != s.last):
			line := Line{Time: p.timeAt(s.offset - 1), Stream: s.id, Text: s.pending}
			s.pending = s.pending[:0]
			return line, true, nil
		case p == s.last:
			s.buffer = nil
			return Line{}, false, nil
		default:
			if s.drop(1); s.parts[0] == s.gapAt {
				s.markGap(s.gapAt)
			}
		}
	}
	return Line{}, false, nil
}
