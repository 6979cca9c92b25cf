package backend

import (
	"cmp"
	"errors"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"dea/router/internal/socket"
)

var (
	errStale = errors.New("the app closed the connection, or spoke unasked")
	longAgo  = time.Unix(1, 0)
)

// conn is an HTTP/1.1 connection to an app.
type conn struct {
	socket.Conn
	expires   time.Duration // while idle
	impatient bool          // see expectAcknowledgement

	// These are ask's, kept here so that it allocates nothing.
	question question
	askOnce  func(fd uintptr) (done bool)
}

type question struct {
	request      []byte
	await, asked bool
	written      int
	err          error
}

func newConn(tcp *net.TCPConn) *conn {
	c := new(conn)
	c.Take(tcp)
	c.askOnce = c.writeIfQuiet
	return c
}

// isQuiet reports whether the app has neither closed the connection nor sent anything on it.
func (c *conn) isQuiet() (quiet bool) {
	return c.Raw.Control(func(fd uintptr) { quiet = !socket.Readable(fd) }) == nil && quiet
}

// ask writes a request if the connection is quiet, and returns how much was written. With await it also waits for the
// answer to begin. The check then costs nothing: it stands in for the read that would have found no answer yet.
func (c *conn) ask(request []byte, await bool) (written int, err error) {
	c.question = question{request: request, await: await}
	waitErr := c.Raw.Read(c.askOnce)
	c.question.request = nil
	return c.question.written, cmp.Or(c.question.err, waitErr)
}

func (c *conn) writeIfQuiet(fd uintptr) (done bool) {
	q := &c.question
	if q.asked {
		return true
	}
	q.asked = true
	if socket.Readable(fd) {
		q.err = errStale
		return true
	}
	q.written, q.err = c.Write(q.request)
	return q.err != nil || !q.await
}

// awaitBytes waits until there is something to read, and returns how much.
func (c *conn) awaitBytes() (waiting int, err error) {
	waitErr := c.Raw.Read(func(fd uintptr) (done bool) {
		if waiting, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting > 0 || err != nil {
			return true
		}
		if !socket.Readable(fd) {
			return false
		}
		if waiting, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting == 0 && err == nil {
			err = io.ErrUnexpectedEOF
		}
		return true
	})
	return waiting, cmp.Or(err, waitErr)
}
