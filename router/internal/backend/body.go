package backend

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// lingerTime is how long net/http may read on in a body that nobody wants, so that closing does not reset the
// connection before the client has read its answer.
const lingerTime = 2 * time.Second

var errStopped = errors.New("the exchange is over")

// requestBody reads the client's body for whichever goroutine uploads it.
type requestBody struct {
	w        http.ResponseWriter
	r        *http.Request
	dog      *watchdog
	expects  bool // the client waits for 100 Continue, which net/http sends at the first read
	buffer   *[bufferSize]byte
	ahead    []byte // read before the first attempt, so every attempt can send it
	prepared bool
	count    atomic.Int64
	ended    atomic.Bool
	stopping atomic.Bool
	mu       sync.Mutex // held during a read
}

func newRequestBody(w http.ResponseWriter, r *http.Request, dog *watchdog) *requestBody {
	_ = http.NewResponseController(w).EnableFullDuplex() // both of net/http's servers support it
	return &requestBody{
		w: w, r: r, dog: dog,
		expects: r.ProtoAtLeast(1, 1) && httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue"),
		buffer:  buffers.Get().(*[bufferSize]byte),
	}
}

// readAhead takes what has come of a short body. That is usually all, and then no second goroutine is needed.
func (b *requestBody) readAhead() error {
	if b.prepared || b.expects || b.r.ContentLength < 0 || b.r.ContentLength > bufferSize {
		return nil
	}
	b.prepared = true
	n, err := b.Read(b.buffer[:])
	b.ahead = b.buffer[:n]
	if err == nil && int64(n) == b.r.ContentLength {
		_, err = b.Read(b.buffer[n:]) // HTTP/2 reports the end apart from the last bytes
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// untouched reports whether another attempt could still send the whole body.
func (b *requestBody) untouched() bool { return !b.stopping.Load() }

// Read breaks off the exchange if the body is cut or malformed, so that it never looks complete to the app.
func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopping.Load() {
		return 0, errStopped
	}
	if b.ended.Load() {
		return 0, io.EOF
	}
	// An HTTP/2 body of unknown length, such as a gRPC stream, may rest for as long as a response may.
	if b.r.ContentLength > 0 || b.r.ProtoMajor == 1 {
		b.dog.readingSince.Store(int64(clock()))
		defer b.dog.readingSince.Store(0)
	}
	n, err := b.r.Body.Read(p)
	b.count.Add(int64(n))
	b.dog.touch()
	switch {
	case errors.Is(err, io.EOF):
		b.ended.Store(true)
		b.dog.bodyEnded()
	case err != nil && !b.stopping.Load():
		b.dog.breakOff(ErrBadBody)
	}
	return n, err
}

// stop ends a read that is under way and refuses later ones.
func (b *requestBody) stop() {
	if b.stopping.Swap(true) {
		return
	}
	client := http.NewResponseController(b.w)
	unread := !b.ended.Load()
	if unread {
		b.dog.deafen()
		_ = client.SetReadDeadline(longAgo) // fails only on a connection that is gone
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if unread && b.r.ProtoMajor == 1 {
		_ = client.SetReadDeadline(time.Now().Add(lingerTime))
	}
}

// trailers are known once the body has ended. They may not stand in for a header that the router has checked or set.
func (b *requestBody) trailers() http.Header {
	trailers := http.Header{}
	for name, values := range b.r.Trailer {
		if mayTrail(name) && !IsReserved(name) && !IsForwarded(name) {
			trailers[name] = values
		}
	}
	return trailers
}

func (b *requestBody) release() { buffers.Put(b.buffer) }
