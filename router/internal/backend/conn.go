package backend

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	errStale = errors.New("the app closed the connection, or spoke unasked")
	longAgo  = time.Unix(1, 0)
)

// conn is an HTTP/1.1 connection to an app.
type conn struct {
	*net.TCPConn
	raw     syscall.RawConn
	expires time.Duration // while idle
}

func newConn(tcp *net.TCPConn) (*conn, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		tcp.Close()
		return nil, err
	}
	return &conn{TCPConn: tcp, raw: raw}, nil
}

// peek reports whether a read would return at once: with bytes, the end or an error.
func peek(fd uintptr) bool {
	var b [1]byte
	_, _, err := unix.Recvfrom(int(fd), b[:], unix.MSG_PEEK)
	return !errors.Is(err, unix.EAGAIN)
}

// isQuiet reports whether the app has neither closed the connection nor sent anything on it.
func (c *conn) isQuiet() (quiet bool) {
	return c.raw.Control(func(fd uintptr) { quiet = !peek(fd) }) == nil && quiet
}

// ask writes a request if the connection is quiet, and returns how much was written. With await it also waits for the
// answer to begin. The check then costs nothing: it stands in for the read that would have found no answer yet.
func (c *conn) ask(request []byte, await bool) (written int, err error) {
	asked := false
	waitErr := c.raw.Read(func(fd uintptr) (done bool) {
		if asked {
			return true
		}
		asked = true
		if peek(fd) {
			err = errStale
			return true
		}
		written, err = c.Write(request)
		return err != nil || !await
	})
	if err == nil {
		err = waitErr
	}
	return written, err
}

// awaitBytes waits until there is something to read, and returns how much.
func (c *conn) awaitBytes() (waiting int, err error) {
	waitErr := c.raw.Read(func(fd uintptr) (done bool) {
		if waiting, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting > 0 || err != nil {
			return true
		}
		if !peek(fd) {
			return false
		}
		if waiting, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting == 0 && err == nil {
			err = io.ErrUnexpectedEOF
		}
		return true
	})
	if err == nil {
		err = waitErr
	}
	return waiting, err
}
