package backend

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"dea/router/internal/socket"
)

// Why an exchange was broken off.
var (
	ErrTimeout    = errors.New("nothing moved for too long")
	ErrClientLeft = errors.New("the client left")
	ErrClientSlow = errors.New("the client stalled")
	ErrBadBody    = errors.New("the request's body is malformed or cut")
)

// Limits bound how long an exchange may stand still. Nothing bounds one that moves.
type Limits struct {
	Silence     time.Duration // with no byte in either direction
	ClientStall time.Duration // of one wait for a client that owes bytes, or room for them
}

// firstLook spares the requests that end sooner the cost of watching their client.
const firstLook = 25 * time.Millisecond

// watchdog breaks off an exchange that stands still or has lost its client, so that reads and writes need no
// deadlines. It is reused: a look that comes late judges whichever exchange is current, which is harmless.
type watchdog struct {
	moved                      atomic.Int64 // by clock, as are the next two
	readingSince, writingSince atomic.Int64 // zero unless the client is being waited for

	mu      sync.Mutex
	timer   *time.Timer
	soon    bool // the timer is set for a first look, this exchange's or an earlier one's
	began   time.Duration
	line    *socket.Client // nil over HTTP/2, where the connection is not one request's, and after the first look
	limits  Limits
	ctx     context.Context // nil between exchanges
	client  http.ResponseWriter
	unhook  func() bool
	backend io.Closer
	reading bool // a read from the client may be under way
	stream  bool // the body has no length, so it may rest once the response has begun
	writing bool // the response has begun
	deaf    bool // the context no longer tells whether the client has left
	cause   error
}

func (d *watchdog) start(client http.ResponseWriter, r *http.Request, limits Limits) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ctx, d.client, d.limits, d.began = r.Context(), client, limits, clock()
	d.moved.Store(int64(d.began))
	d.reading, d.stream, d.writing, d.deaf, d.cause = r.ContentLength != 0, r.ContentLength < 0, false, false, nil
	if r.ProtoMajor == 1 {
		d.line = socket.ClientOf(d.ctx)
		d.hush()
	}
	if d.timer == nil {
		d.timer = time.AfterFunc(firstLook, d.look)
	} else if !d.soon {
		d.timer.Reset(firstLook)
	}
	d.soon = true
}

// stop returns why the exchange was broken off, if it was.
func (d *watchdog) stop() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.soon {
		d.timer.Stop()
	}
	if d.unhook != nil {
		d.unhook()
	}
	d.ctx, d.client, d.line, d.unhook, d.backend = nil, nil, nil, nil, nil
	return d.cause
}

func (d *watchdog) touch() { d.moved.Store(int64(clock())) }

// excuseDial keeps a slow dial, which has a limit of its own, from costing the request its other endpoints.
func (d *watchdog) excuseDial() { d.moved.Store(int64(clock() + dialTimeout)) }

// guard names what to close when breaking off. It fails if that has happened already.
func (d *watchdog) guard(backend io.Closer) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.backend = backend
	return d.cause
}

// beginResponse fails if the exchange has been broken off.
func (d *watchdog) beginResponse() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writing = d.cause == nil
	return d.cause
}

// blame returns the true cause of an error that breaking off, or a client's leaving, may have provoked.
func (d *watchdog) blame(err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.cause != nil:
		return d.cause
	case d.clientLeft():
		return ErrClientLeft
	}
	return err
}

func (d *watchdog) look() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := clock()
	if d.soon = d.ctx != nil && now < d.began+firstLook; d.soon {
		d.timer.Reset(d.began + firstLook - now)
		return
	}
	if d.line != nil {
		d.line.Listen()
		d.line = nil
	}
	if d.ctx == nil || d.cause != nil {
		return
	}
	silenceLeft := time.Duration(d.moved.Load()) + d.limits.Silence - now
	stallLeft := d.limits.ClientStall
	readingSince := d.readingSince.Load()
	if d.stream && d.writing {
		readingSince = 0
	}
	for _, since := range []int64{readingSince, d.writingSince.Load()} {
		if since != 0 {
			stallLeft = min(stallLeft, time.Duration(since)+d.limits.ClientStall-now)
		}
	}
	switch {
	case d.clientLeft():
		d.breakOffLocked(ErrClientLeft)
	case stallLeft <= 0:
		d.breakOffLocked(ErrClientSlow)
	case silenceLeft <= 0:
		d.breakOffLocked(ErrTimeout)
	default:
		if d.unhook == nil {
			d.unhook = context.AfterFunc(d.ctx, d.look)
		}
		d.timer.Reset(min(silenceLeft, stallLeft, d.limits.Silence))
	}
}

func (d *watchdog) breakOff(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.cause == nil {
		d.breakOffLocked(cause)
	}
}

// breakOffLocked ends every read and write of the exchange. A deadline fails only on a connection that is gone.
func (d *watchdog) breakOffLocked(cause error) {
	d.cause = cause
	if d.backend != nil {
		d.backend.Close()
	}
	client := http.NewResponseController(d.client)
	if d.reading {
		d.deaf = true
		_ = client.SetReadDeadline(longAgo)
	}
	if d.writing {
		_ = client.SetWriteDeadline(longAgo)
	}
}

// bodyEnded stops breaking off from setting a read deadline, which would now hit the client's next request.
func (d *watchdog) bodyEnded() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reading = false
	d.hush()
}

// hush puts off the read by which net/http sees a client leave, once the whole request has come.
func (d *watchdog) hush() {
	if d.line != nil && !d.reading {
		d.line.Hush()
	}
}

// deafen comes before we interrupt a read from the client ourselves, since net/http then ends the context.
func (d *watchdog) deafen() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deaf = true
}

func (d *watchdog) interruptedRead() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.deaf
}

func (d *watchdog) clientLeft() bool { return !d.deaf && d.ctx.Err() != nil }
