package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"dea/internal/api"
)

const (
	// stallAfter is how long the other side of a transfer may neither send nor take a byte.
	stallAfter = time.Minute
	// keepAlive keeps proxies from cutting a stream in which nothing happens.
	keepAlive = 15 * time.Second
)

// stream is an answer made of api.Progress lines. It is safe for concurrent use. A nil stream, and one whose client
// has left or lost their token, drops what it is sent.
type stream struct {
	mu      sync.Mutex
	to      patientWriter
	idle    *time.Timer
	ended   bool
	revoked context.Context
	unwatch func() bool
}

func newStream(w http.ResponseWriter, r *http.Request) *stream {
	w.Header().Set("Content-Type", linesType)
	s := &stream{to: patientWriter{w: w}, revoked: callerOf(r).token.revoked}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = time.AfterFunc(keepAlive, func() { s.send(api.Progress{}) })
	s.unwatch = context.AfterFunc(s.revoked, s.endIfRevoked)
	return s
}

func (s *stream) send(progress api.Progress) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.idle.Reset(keepAlive)
		s.ended = json.NewEncoder(&s.to).Encode(progress) != nil || progress.Error != nil
	}
}

func (s *stream) stepf(format string, args ...any) {
	s.send(api.Progress{Step: fmt.Sprintf(format, args...)})
}

func (s *stream) output(data []byte) { s.send(api.Progress{Output: data}) }

func (s *stream) endIfRevoked() {
	if s.revoked.Err() != nil {
		s.send(api.Progress{Error: &api.Error{Status: errRevoked.status, Message: errRevoked.message}})
	}
}

func (s *stream) close() {
	s.endIfRevoked() // the handler may have noticed first
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.idle.Stop()
	s.unwatch()
}

// patientWriter sends each write at once, and fails if the reader stalls.
type patientWriter struct {
	w             http.ResponseWriter
	began, failed bool
}

func (p *patientWriter) Write(data []byte) (n int, err error) {
	const piece = 1 << 20 // what must pass within stallAfter
	control := http.NewResponseController(p.w)
	p.began = true
	for part := range slices.Chunk(data, piece) {
		err = control.SetWriteDeadline(time.Now().Add(stallAfter))
		if err == nil {
			_, err = p.w.Write(part)
		}
		if err = errors.Join(err, control.Flush(), control.SetWriteDeadline(time.Time{})); err != nil {
			p.failed = true
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// watchedBody is a request's body that fails when the sender stalls or the context ends. Call done before answering.
func watchedBody(ctx context.Context, w http.ResponseWriter, r *http.Request) (body io.Reader, done func()) {
	cut := func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) } // fails only if it is cut already
	watched := &watchedReader{body: r.Body, stall: time.AfterFunc(stallAfter, cut)}
	stop := context.AfterFunc(ctx, cut)
	return watched, func() {
		stop()
		watched.stall.Stop()
	}
}

type watchedReader struct {
	body  io.Reader
	stall *time.Timer
}

func (r *watchedReader) Read(buffer []byte) (int, error) {
	r.stall.Reset(stallAfter)
	n, err := r.body.Read(buffer)
	r.stall.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		// 408 has an agent send it again.
		err = refusef(http.StatusRequestTimeout, "the upload broke off: %s", err)
	}
	return n, err
}
