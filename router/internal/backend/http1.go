package backend

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	readBufferSize = 16 << 10
	maxInterim     = 32       // 1xx responses before the final one
	minSplice      = 16 << 10 // below this, copying is cheaper
	maxSplice      = 1 << 20
)

// http1Leg is one attempt over HTTP/1.1. Its buffers outlive the attempt, so an idle connection holds none.
type http1Leg struct {
	x       *Exchange
	pool    *Pool
	conn    *conn
	upload  *upload // nil if the whole request went out with its head
	heard   bool    // a byte of the response has come
	head    responseHead
	reader  *bufio.Reader
	scratch []byte
}

func (l *http1Leg) send(x *Exchange, pool *Pool) *Failure {
	l.x, l.pool, l.upload, l.heard = x, pool, nil, false
	if l.reader == nil {
		l.reader = bufio.NewReaderSize(l, readBufferSize)
	}
	l.reader.Reset(l)

	request := l.appendHead(l.scratch[:0])
	headSize := len(request)
	whole := x.body == nil
	if x.body != nil {
		request = append(request, x.body.ahead...)
		whole = x.body.ended.Load() && x.r.ContentLength > 0
	}
	l.scratch = request

	reused, failure := l.deliver(request, headSize, whole)
	if failure != nil {
		return failure
	}
	x.leg = l
	if !whole {
		l.upload = startUpload(l.conn, x.body)
	}
	if err := l.readFinalHead(); err != nil {
		x.finish(false)
		return &Failure{Err: err, Repeatable: !l.heard && x.repeatable(), Reused: reused, Unreachable: wentUnacknowledged(err)}
	}
	return nil
}

// deliver finds a connection that takes the request's head.
func (l *http1Leg) deliver(request []byte, headSize int, await bool) (reused bool, _ *Failure) {
	for {
		l.conn = nil
		if !l.x.tainted {
			l.conn = l.pool.take()
		}
		if reused = l.conn != nil; !reused {
			l.x.dog.excuseDial()
			tcp, err := l.pool.dial(l.x.r.Context())
			l.x.dog.touch()
			if err != nil {
				return false, &Failure{Err: err, Unsent: true, Unreachable: true}
			}
			l.conn = newConn(tcp)
		}
		if err := l.x.dog.guard(l.conn); err != nil {
			l.conn.Close()
			return false, &Failure{Err: err}
		}
		if reused { // a dial has just shown the other machine to be up
			l.conn.expectAcknowledgement(await && l.x.upgrade == "" && len(request) <= smallRequest)
		}
		// An app that has the head may have answered it, even if it did not take the body.
		written, err := l.conn.ask(request, await)
		if written >= headSize {
			l.head.cutShort = err != nil
			return reused, nil
		}
		l.conn.Close()
		if !reused {
			return false, &Failure{Err: err, Unsent: true, Unreachable: true}
		}
	}
}

func (l *http1Leg) appendHead(head []byte) []byte {
	x, r := l.x, l.x.r
	head = append(head, r.Method...)
	head = append(head, ' ')
	head = append(head, x.target...)
	head = append(head, " HTTP/1.1\r\n"...)
	head = appendField(head, "Host", r.Host)
	for _, field := range x.Fields {
		head = appendField(head, field.Name, field.Value)
	}
	switch {
	case r.ContentLength < 0:
		head = appendField(head, "Transfer-Encoding", "chunked")
		if announced := x.body.trailers(); len(announced) > 0 {
			head = appendField(head, "Trailer", strings.Join(slices.Sorted(maps.Keys(announced)), ", "))
		}
	case r.ContentLength > 0, r.Method == http.MethodPost, r.Method == http.MethodPut, r.Method == http.MethodPatch:
		head = appendField(head, "Content-Length", strconv.FormatInt(r.ContentLength, 10))
	}
	if x.body != nil && x.body.expects {
		head = appendField(head, "Expect", "100-continue")
	}
	if x.upgrade != "" {
		head = appendField(head, "Connection", "Upgrade")
		head = appendField(head, "Upgrade", x.upgrade)
	}
	return append(head, "\r\n"...)
}

// Read is the only way from the connection into the reader.
func (l *http1Leg) Read(p []byte) (int, error) {
	l.x.flush()
	n, err := l.conn.Read(p)
	if n > 0 {
		l.heard = true
		l.x.dog.touch()
	}
	return n, err
}

func (l *http1Leg) readFinalHead() error {
	x, header := l.x, l.x.w.Header()
	for range maxInterim {
		var err error
		if l.scratch, err = readBlock(l.reader, l.scratch[:0]); err != nil {
			return err
		}
		if err := l.head.parse(l.scratch, header); err != nil {
			return err
		}
		x.Status = l.head.status
		switch {
		case x.Status >= http.StatusOK:
			return nil
		case x.Status == http.StatusSwitchingProtocols:
			if !httpguts.HeaderValuesContainsToken([]string{x.upgrade}, l.head.upgrade) || l.head.upgrade == "" {
				return errors.New("the app switched to a protocol that the client did not ask for")
			}
			return nil
		case x.Status == http.StatusContinue:
			if l.upload != nil {
				l.upload.invite()
			}
		// The upload's goroutine may be writing 100 Continue, and only one may write.
		case x.r.ProtoAtLeast(1, 1) && (x.body == nil || !x.body.expects):
			x.w.WriteHeader(x.Status)
		}
		clear(header)
	}
	return fmt.Errorf("more than %d interim responses", maxInterim)
}

func (l *http1Leg) bodiless() bool {
	return l.x.r.Method == http.MethodHead || l.x.Status == http.StatusNoContent || l.x.Status == http.StatusNotModified
}

func (l *http1Leg) relayBody() error {
	switch {
	case l.bodiless():
		return nil
	case l.head.length == untilClose:
		return l.x.copyBody(l.reader)
	case l.head.length == chunked:
		if err := l.x.copyBody(httputil.NewChunkedReader(l.reader)); err != nil {
			return err
		}
		return l.relayTrailers()
	}
	return l.relaySized(l.head.length)
}

func (l *http1Leg) relaySized(length int64) error {
	x := l.x
	buffered, _ := l.reader.Peek(int(min(length, int64(l.reader.Buffered())))) // cannot fail
	if err := x.write(buffered); err != nil {
		return err
	}
	_, _ = l.reader.Discard(len(buffered))
	left := length - x.Sent
	if left == 0 {
		return nil
	}
	if splicer, ok := x.w.(io.ReaderFrom); ok && x.r.TLS == nil && left >= minSplice {
		return l.splice(splicer, length)
	}
	if err := x.copyBody(io.LimitReader(l.reader, left)); err != nil {
		return err
	}
	if x.Sent < length {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// splice moves a body between the sockets inside the kernel. It moves only what has arrived, so that the watchdog
// sees a slow body move.
func (l *http1Leg) splice(client io.ReaderFrom, length int64) error {
	x := l.x
	x.flush()
	piece := &io.LimitedReader{R: l.conn.TCPConn}
	for x.Sent < length {
		waiting, err := l.conn.awaitBytes()
		if err != nil {
			return err
		}
		piece.N = min(int64(waiting), length-x.Sent, maxSplice)
		n, err := client.ReadFrom(piece)
		x.Sent += n
		if err != nil {
			return ErrClientLeft
		}
		x.dog.touch()
	}
	return nil
}

func (l *http1Leg) relayTrailers() (err error) {
	if l.scratch, err = readBlock(l.reader, l.scratch[:0]); err != nil || len(l.scratch) == len("\r\n") {
		return err
	}
	trailers, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(l.scratch))).ReadMIMEHeader()
	if err != nil {
		return errors.New("malformed trailers")
	}
	l.x.setTrailers(http.Header(trailers))
	return nil
}

// finish keeps the connection only if no byte on it can be taken for part of another exchange.
func (l *http1Leg) finish(complete bool) {
	x := l.x
	reusable := complete && !l.head.closes && !l.head.cutShort && l.reader.Buffered() == 0
	// Some apps send the body that they announced although they must not, and some leave a GET's body unread.
	if l.bodiless() && l.head.length != 0 && l.head.length != untilClose ||
		x.body != nil && (x.r.Method == http.MethodGet || x.r.Method == http.MethodHead) {
		reusable = false
	}
	if l.upload != nil && !l.upload.stop() {
		reusable = false
	}
	if x.dog.guard(nil) == nil && reusable {
		l.conn.expires = clock() + l.idleLife()
		l.pool.put(l.conn)
	} else {
		l.conn.Close()
	}
	l.conn, l.pool, l.upload = nil, nil, nil
}

// idleLife ends before the time that the app announced, so that no request races with the app's close.
func (l *http1Leg) idleLife() time.Duration {
	if announced := l.head.keepAlive; announced > 0 {
		return min(idleLife, max(announced-time.Second, announced/2))
	}
	return idleLife
}
