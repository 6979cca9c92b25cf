package directory

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

var (
	errOffset = refusal{http.StatusBadRequest, "Tail offset must be a positive integer."}
	errTails  = refusal{http.StatusTooManyRequests, "This node has 1000 open tails; close one"}
)

const gapMark = "\n[dea: this reader fell behind the log's rotation, so output may be missing here]\n"

// tail sends what is written to a file.
type tail struct {
	w       http.ResponseWriter
	at      place
	done    <-chan struct{}
	file    *opened
	offset  int64
	size    int64 // when last seen
	oneFile bool  // the client counts bytes to keep its place, so a response holds one file's and nothing else
}

func (s *Server) serveTail(w http.ResponseWriter, r *http.Request, at place, done <-chan struct{}) error {
	query := r.URL.Query()
	offset, err := parseOffset(query)
	if err != nil {
		return err
	}
	changed, stop, err := s.watch(at)
	if err != nil {
		return err
	}
	defer stop()

	t := &tail{w: w, at: at, done: done, offset: offset, oneFile: query.Has("tail_file")}
	defer func() { t.file.close() }()
	status := http.StatusOK
	if t.oneFile {
		status, err = t.resume(query.Get("tail_file"))
	} else if t.file, err = at.openNewest(); err == nil && !query.Has("tail_offset") {
		t.offset = t.file.info.Size()
	}
	if err != nil {
		return err
	}
	t.size = t.file.info.Size()
	w.Header().Set(headerFileID, fileID(t.file.File))
	w.Header().Set(headerOffset, strconv.FormatInt(t.offset, 10))
	w.WriteHeader(status)
	if status == http.StatusOK && t.follow(r.Context(), changed, s.config.IdleTimeout) != nil {
		panic(http.ErrAbortHandler) // cuts the connection, so that the response does not look whole
	}
	return nil
}

// watch takes one of the node's tails. A path of "." stands for every file in the folder.
func (s *Server) watch(at place) (changed <-chan struct{}, stop func(), err error) {
	select {
	case s.tails <- struct{}{}:
	default:
		return nil, nil, errTails
	}
	added, err := s.watcher.add(at)
	if err != nil {
		<-s.tails
		return nil, nil, err
	}
	return added.changed, func() {
		s.watcher.remove(added)
		<-s.tails
	}, nil
}

func parseOffset(query url.Values) (int64, error) {
	if !query.Has("tail_offset") {
		return 0, nil
	}
	offset, err := strconv.ParseInt(query.Get("tail_offset"), 10, 64)
	if err != nil || offset < 0 {
		return 0, errOffset
	}
	return offset, nil
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// resume finds what follows the offset in the file with that id. With no id it finds the oldest byte that is kept.
func (t *tail) resume(id string) (status int, err error) {
	finished := isClosed(t.done) // asked first, so that the sizes below are final if it is
	current, older := t.at.openParts()
	has := func(part *opened) bool { return part != nil && fileID(part.File) == id }
	gap := false
	switch {
	case has(current):
		t.file = current
	case has(older) && current != nil && t.offset == older.info.Size():
		t.file, t.offset = current, 0
	case has(older):
		t.file = older
	case older != nil:
		t.file, t.offset, gap = older, 0, id != ""
	case current != nil:
		t.file, t.offset, gap = current, 0, id != ""
	default:
		return 0, errForbidden // it was found a moment ago, so it is no regular file
	}
	if t.file == current {
		older.close()
	} else {
		current.close()
	}
	if t.offset > t.file.info.Size() { // it has been truncated
		t.offset, gap = 0, true
	}
	if gap {
		t.w.Header().Set(headerGap, "true")
	}
	if finished && !gap && t.offset == t.file.info.Size() && (t.file == current || current == nil) {
		return http.StatusNoContent, nil
	}
	return http.StatusOK, nil
}

func (t *tail) follow(ctx context.Context, changed <-chan struct{}, idleTimeout time.Duration) error {
	idle := time.NewTimer(idleTimeout)
	defer idle.Stop()
	for ctx.Err() == nil {
		// Each look ahead comes before the drain, so that nothing is written between the last read and the move.
		finished := isClosed(t.done)
		next, gap, gone := t.successor()
		sent, truncated, err := t.drain()
		if sent {
			idle.Reset(idleTimeout)
		}
		switch {
		case err != nil || gone || t.oneFile && (next != nil || truncated):
			next.close()
			return err
		case next != nil:
			t.file.close()
			t.file, t.offset, t.size = next, 0, 0
			if gap {
				_, _ = io.WriteString(t.w, gapMark) // the next drain reports a failure
			}
			continue
		case truncated:
			t.offset = 0
			continue
		case finished:
			return nil
		}
		select {
		case <-changed:
		case <-t.done:
		case <-ctx.Done():
		case <-idle.C:
			_, _, err := t.drain()
			return err
		}
	}
	return ctx.Err()
}

// successor gives the file that follows ours, if there is one yet. Ours is gone if it was removed, or renamed in any
// way but a rotation.
func (t *tail) successor() (next *opened, gap, gone bool) {
	current, older := t.at.openParts()
	// An overlay may give a file a new identity when it is first written, so ours is asked again.
	if info, err := t.file.Stat(); err == nil {
		t.file.info = info
	}
	switch {
	case t.file.is(current):
	case t.file.is(older):
		next, current = current, nil
	case older != nil && !older.info.ModTime().Before(t.file.info.ModTime()):
		next, older, gap = older, nil, true
	default:
		gone = true
	}
	current.close()
	older.close()
	return next, gap, gone
}

// drain sends the file up to its present end.
func (t *tail) drain() (sent, truncated bool, err error) {
	info, err := t.file.Stat()
	if err != nil {
		return false, false, err
	}
	truncated, t.size = info.Size() < t.size, info.Size()
	if !truncated && t.size > t.offset {
		n, err := io.Copy(t.w, io.NewSectionReader(t.file, t.offset, t.size-t.offset))
		if err != nil {
			return false, false, err
		}
		t.offset, sent = t.offset+n, true
	}
	return sent, truncated, http.NewResponseController(t.w).Flush()
}
