package backend

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// multiplexer is a pool's cleartext HTTP/2 side. The pool's lock guards it.
type multiplexer struct {
	transport *http.Transport
	conns     map[*trackedConn]struct{}
	users     int
}

// trackedConn lets a retired pool close a connection without waiting for the transport to think it idle.
type trackedConn struct {
	net.Conn
	pool *Pool
}

func (c *trackedConn) Close() error {
	c.pool.mu.Lock()
	delete(c.pool.streams.conns, c)
	c.pool.mu.Unlock()
	return c.Conn.Close()
}

func (p *Pool) joinStreams() (*http.Transport, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired {
		return nil, ErrRetired
	}
	if p.streams == nil {
		p.streams = &multiplexer{conns: map[*trackedConn]struct{}{}, transport: &http.Transport{
			Protocols:              new(http.Protocols),
			DialContext:            p.dialStreams,
			DisableCompression:     true,
			IdleConnTimeout:        idleLife,
			ExpectContinueTimeout:  continueWait,
			MaxResponseHeaderBytes: MaxHeadSize,
			// gRPC servers hang up on a client that pings more often.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 6 * time.Minute},
		}}
		p.streams.transport.Protocols.SetUnencryptedHTTP2(true)
	}
	p.streams.users++
	return p.streams.transport, nil
}

func (p *Pool) leaveStreams() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams.users--
	p.closeUnusedStreams()
}

func (p *Pool) closeUnusedStreams() {
	if p.retired && p.streams != nil && p.streams.users == 0 {
		for c := range p.streams.conns {
			c.Conn.Close()
		}
	}
}

func (p *Pool) dialStreams(ctx context.Context, _, _ string) (net.Conn, error) {
	tcp, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &trackedConn{Conn: tcp, pool: p}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams.conns[c] = struct{}{}
	p.closeUnusedStreams()
	return c, nil
}

// http2Leg is one attempt over HTTP/2.
type http2Leg struct {
	x        *Exchange
	pool     *Pool
	cancel   context.CancelFunc
	response *http.Response
	upload   *pipedBody // nil if the body, if any, is in memory
}

func (x *Exchange) sendHTTP2(pool *Pool) *Failure {
	transport, err := pool.joinStreams()
	if err != nil {
		return &Failure{Err: err, Unsent: true}
	}
	var reused, sent, heard atomic.Bool
	ctx, cancel := context.WithCancel(httptrace.WithClientTrace(x.r.Context(), &httptrace.ClientTrace{
		// The transport begins again only if the app did not act on the request.
		GetConn:              func(string) { sent.Store(false) },
		GotConn:              func(info httptrace.GotConnInfo) { reused.Store(info.Reused) },
		GotFirstResponseByte: func() { heard.Store(true) },
		WroteHeaders:         func() { sent.Store(true) },
	}))
	l := &http2Leg{x: x, pool: pool, cancel: cancel}
	x.leg = l
	if err = x.dog.guard(l); err == nil {
		l.response, err = transport.RoundTrip(l.request(ctx))
	}
	if err == nil && (l.response.StatusCode < http.StatusOK || l.response.StatusCode > 999) {
		err = errInvalidStatus
	}
	if err != nil {
		x.finish(false)
		network, isNetwork := errors.AsType[*net.OpError](err)
		closed := isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		return &Failure{
			Err: err, Unsent: !sent.Load() && (x.body == nil || x.body.untouched()),
			Repeatable:  closed && !heard.Load() && x.repeatable(),
			Unreachable: isNetwork && network.Op == "dial", Reused: reused.Load(),
		}
	}
	x.dog.touch()
	x.Status = l.response.StatusCode
	header := x.w.Header()
	maps.Copy(header, l.response.Header)
	removeHopByHop(header)
	if len(l.response.Trailer) > 0 {
		header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(l.response.Trailer)), ", "))
	}
	// HTTP/1.1 has trailers only after chunks, and a length that the transport did not believe must not pass.
	if len(l.response.Trailer) > 0 || l.response.ContentLength < 0 {
		header.Del("Content-Length")
	}
	return nil
}

func (l *http2Leg) request(ctx context.Context) *http.Request {
	x := l.x
	// An opaque URL is sent as it is, except that one which begins with // must name the host.
	target := &url.URL{Scheme: "http", Host: l.pool.Addr, Opaque: x.target}
	if strings.HasPrefix(x.target, "//") {
		target.Opaque = "//" + x.r.Host + x.target
	}
	header := http.Header{"User-Agent": nil} // or the transport would send its own
	for _, field := range x.Fields {
		header[field.Name] = append(header[field.Name], field.Value)
	}
	request := (&http.Request{Method: x.r.Method, URL: target, Host: x.r.Host, Header: header}).WithContext(ctx)
	if x.body == nil {
		return request
	}
	if x.body.expects {
		header.Set("Expect", "100-continue")
	}
	request.ContentLength, request.Trailer = x.r.ContentLength, x.body.trailers()
	// The transport may read after the exchange has ended, so it gets no pooled memory.
	ahead := bytes.Clone(x.body.ahead)
	if x.body.ended.Load() {
		// With GetBody the transport repeats a stream that the app refused unread, as it does while it shuts down.
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(ahead)), nil }
		request.Body, _ = request.GetBody()
		return request
	}
	body, trailers := x.body, request.Trailer
	reader, writer := io.Pipe()
	l.upload = &pipedBody{PipeReader: reader, fill: func() {
		_, err := io.Copy(writer, io.MultiReader(bytes.NewReader(ahead), body))
		if err == nil {
			maps.Copy(trailers, body.trailers())
		}
		writer.CloseWithError(err)
	}}
	request.Body = l.upload
	return request
}

// pipedBody lets the transport end a read by closing, which a server's body does not. It takes nothing from the
// client until the transport asks.
type pipedBody struct {
	*io.PipeReader
	fill    func()
	once    sync.Once
	filling sync.WaitGroup
}

func (b *pipedBody) Read(p []byte) (int, error) {
	b.once.Do(func() { b.filling.Go(b.fill) })
	return b.PipeReader.Read(p)
}

// begun reports whether the client's body has been touched. If not, it never will be.
func (b *pipedBody) begun() bool {
	b.Close()
	begun := true
	b.once.Do(func() { begun = false })
	return begun
}

// Close is how the watchdog ends the stream.
func (l *http2Leg) Close() error {
	l.cancel()
	return nil
}

func (l *http2Leg) relayBody() error {
	if err := l.x.copyBody(l); err != nil {
		return err
	}
	l.x.setTrailers(l.response.Trailer)
	return nil
}

// Read flushes first, unless the response is complete: gRPC needs an error's head and end in one frame.
func (l *http2Leg) Read(p []byte) (int, error) {
	if l.x.Sent != l.response.ContentLength {
		l.x.flush()
	}
	n, err := l.response.Body.Read(p)
	l.x.dog.touch()
	return n, err
}

func (l *http2Leg) finish(bool) {
	l.cancel()
	if l.response != nil {
		l.response.Body.Close()
	}
	if l.upload != nil && l.upload.begun() {
		l.x.body.stop()
		l.upload.filling.Wait()
	}
	l.pool.leaveStreams()
}
