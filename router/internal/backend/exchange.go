package backend

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"dea/router/internal/socket"
)

// Field is one line of a head.
type Field struct{ Name, Value string }

// Failure is an attempt that brought no response.
type Failure struct {
	Err         error
	Unsent      bool // the app saw nothing, so any request may go elsewhere
	Repeatable  bool // the app may have seen it, but this request is safe to send again
	Unreachable bool // no connection could be made, or its machine went silent
	Reused      bool // on a connection that had been idle, so the endpoint may be sound
}

// Exchange is one request's way to an app and back: Begin, Send until one succeeds, Relay, End.
type Exchange struct {
	// Fields are the request's headers, without the hop-by-hop ones. The caller may change them before Send.
	Fields []Field
	// Status is set by a Send that succeeds, which leaves the response's headers in the ResponseWriter.
	Status int
	// Sent counts the bytes of the response's body.
	Sent int64

	w       http.ResponseWriter
	r       *http.Request
	target  string
	upgrade string       // the protocols that the client asked to switch to
	body    *requestBody // nil if there is none
	leg     leg          // nil unless a response is under way
	dog     watchdog
	h1      http1Leg
	tainted bool // an idle connection has failed this request, so others are not trusted
	pending bool // the client has not been sent all that was written
}

// leg is a response that has begun to arrive.
type leg interface {
	relayBody() error
	finish(complete bool)
}

var exchanges = sync.Pool{New: func() any { return new(Exchange) }}

// Begin prepares a request. The target is what the app will see in the request line.
func Begin(w http.ResponseWriter, r *http.Request, target string, limits Limits) *Exchange {
	x := exchanges.Get().(*Exchange)
	x.w, x.r, x.target = w, r, target
	x.Status, x.Sent, x.upgrade, x.tainted, x.pending = 0, 0, "", false, false
	x.dog.start(w, r, limits)
	if r.ContentLength != 0 {
		x.body = newRequestBody(w, r, &x.dog)
	}

	connection := r.Header["Connection"]
	named := namesFields(connection)
	for name, values := range r.Header {
		if isHopByHop(name) || name == "Host" || name == "Content-Length" || name == "Expect" ||
			named && httpguts.HeaderValuesContainsToken(connection, name) {
			continue
		}
		for _, value := range values {
			x.Fields = append(x.Fields, Field{name, value})
		}
	}
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		x.Fields = append(x.Fields, Field{"Te", "trailers"})
	}
	// A tunnel of h2c would carry requests that the router never sees, with any forwarded headers.
	if named && x.body == nil && r.ProtoAtLeast(1, 1) && httpguts.HeaderValuesContainsToken(connection, "upgrade") &&
		!httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "h2c") {
		x.upgrade = strings.Join(r.Header["Upgrade"], ", ")
	}
	return x
}

// Send makes one attempt, with some fields of its own, and returns once the response's head has come.
func (x *Exchange) Send(pool *Pool, http2 bool, fields ...Field) *Failure {
	if x.body != nil {
		if err := x.body.readAhead(); err != nil {
			return &Failure{Err: x.dog.blame(err)}
		}
	}
	shared := len(x.Fields)
	x.Fields = append(x.Fields, fields...)
	var failure *Failure
	if http2 && x.upgrade == "" {
		failure = x.sendHTTP2(pool)
	} else {
		failure = x.h1.send(x, pool)
	}
	x.Fields = x.Fields[:shared]
	if failure == nil {
		if err := x.dog.beginResponse(); err != nil {
			x.finish(false)
			failure = &Failure{Err: err}
		}
	}
	if failure == nil {
		return nil
	}
	clear(x.w.Header())
	if cause := x.dog.blame(nil); cause != nil {
		return &Failure{Err: cause}
	}
	x.tainted = x.tainted || failure.Reused
	return failure
}

// Relay sends the response to the client. After an error the caller must panic with http.ErrAbortHandler, so that
// the response does not look complete.
func (x *Exchange) Relay() error {
	if x.Status == http.StatusSwitchingProtocols {
		defer x.finish(false)
		return x.h1.tunnel()
	}
	header := x.w.Header()
	if _, ok := header["Content-Type"]; !ok {
		header["Content-Type"] = nil // or net/http would guess one
	}
	x.CloseIfUnread()
	x.w.WriteHeader(x.Status)
	x.pending = true
	err := x.leg.relayBody()
	if err != nil {
		err = x.dog.blame(err)
	}
	x.finish(err == nil)
	if cause := x.dog.stop(); err == nil {
		err = cause
	}
	if err != nil {
		x.cut()
	}
	return err
}

// CloseIfUnread is called before a response's head is written. It keeps the unread rest of a request's body from
// being taken for the next request. A read that was interrupted just as the body ended costs the connection too:
// net/http may have ended its context, which every later request on it would inherit.
func (x *Exchange) CloseIfUnread() {
	if x.body != nil && x.r.ProtoMajor == 1 && (!x.body.ended.Load() || x.dog.interruptedRead()) {
		x.w.Header().Set("Connection", "close")
	}
}

// Received counts the bytes of the request's body.
func (x *Exchange) Received() int64 {
	if x.body == nil {
		return 0
	}
	return x.body.count.Load()
}

// End releases everything. The Exchange must not be used again.
func (x *Exchange) End() {
	x.finish(false)
	_ = x.dog.stop() // the cause has been reported
	if x.body != nil {
		x.body.stop()
		x.body.release()
	}
	if x.r.ProtoMajor == 2 {
		// net/http sends the last bytes after the handler, to a client that may withhold its window.
		_ = http.NewResponseController(x.w).SetWriteDeadline(time.Now().Add(x.dog.limits.ClientStall))
	}
	clear(x.Fields)
	x.Fields, x.w, x.r, x.body, x.target = x.Fields[:0], nil, nil, nil, ""
	if cap(x.Fields) <= 256 && cap(x.h1.scratch) <= 2*bufferSize {
		exchanges.Put(x)
	}
}

func (x *Exchange) finish(complete bool) {
	if x.leg != nil {
		x.leg.finish(complete)
		x.leg = nil
	}
}

// repeatable reports whether the request does no harm if an app gets it twice.
func (x *Exchange) repeatable() bool {
	if x.body != nil {
		return false
	}
	switch x.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return x.r.Header["Idempotency-Key"] != nil || x.r.Header["X-Idempotency-Key"] != nil
}

// cut gives the client what has come of a broken response. An HTTP/1.0 client takes an orderly close for the end of
// the body, so it gets a reset.
func (x *Exchange) cut() {
	client := http.NewResponseController(x.w)
	if x.r.ProtoMajor == 2 {
		_ = client.SetWriteDeadline(time.Now().Add(time.Second)) // the watchdog no longer bounds the flush
	}
	_ = client.Flush() // the client may be gone
	if x.r.ProtoAtLeast(1, 1) {
		return
	}
	if _, _, err := client.Hijack(); err == nil {
		tcp := socket.ClientOf(x.r.Context())
		_ = tcp.SetLinger(0) // fails only if it is closed already
		tcp.Close()
	}
}

// write passes a piece of the response's body on. Over HTTP/1 the kernel bounds a client that does not read; over
// HTTP/2 one can also withhold its window.
func (x *Exchange) write(p []byte) error {
	if x.r.ProtoMajor == 2 {
		x.dog.writingSince.Store(int64(clock()))
		defer x.dog.writingSince.Store(0)
	}
	n, err := x.w.Write(p)
	x.Sent += int64(n)
	x.pending = true
	if err != nil {
		return ErrClientLeft
	}
	return nil
}

// flush is called before every wait for the app, so that a stream is never held back and a short response goes out
// in one piece.
func (x *Exchange) flush() {
	if !x.pending {
		return
	}
	x.pending = false
	if x.r.ProtoMajor == 2 {
		x.dog.writingSince.Store(int64(clock()))
		defer x.dog.writingSince.Store(0)
	}
	_ = http.NewResponseController(x.w).Flush() // a client that has gone fails the next write, and ends the context
}

// copyBody relays a body until its reader ends.
func (x *Exchange) copyBody(body io.Reader) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		n, err := body.Read(buffer[:])
		if n > 0 {
			if err := x.write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (x *Exchange) setTrailers(trailers http.Header) {
	for name, values := range trailers {
		if len(values) > 0 && mayTrail(name) {
			if x.r.ProtoMajor == 1 {
				x.flush() // or net/http would give a short body a length, which leaves no place for trailers
			}
			x.w.Header()[http.TrailerPrefix+name] = values
		}
	}
}

const bufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}
