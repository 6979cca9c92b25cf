package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Diversion moves a body from a client to an app inside the kernel, while net/http still counts it and decides where
// it ends. A read that reaches the socket with the diverted buffer leaves its bytes in a pipe, not in the buffer. Any
// other read, such as one into net/http's own buffer, is as usual.
//
// It belongs to the goroutine that reads the body.
type Diversion struct {
	from   *Client
	buffer []byte
	pipe   [2]int
	held   int
}

// Divert begins a diversion, for a reader that passes its buffer down and does not look at what comes. It returns
// nil if the system has no pipe of the buffer's size to spare.
func (c *Client) Divert(buffer []byte) *Diversion {
	d := &Diversion{from: c, buffer: buffer}
	if unix.Pipe2(d.pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	if _, err := unix.FcntlInt(uintptr(d.pipe[0]), unix.F_SETPIPE_SZ, len(buffer)); err != nil {
		d.End()
		return nil
	}
	c.setDiversion(d)
	return d
}

// End drops what the pipe holds.
func (d *Diversion) End() {
	d.from.setDiversion(nil)
	unix.Close(d.pipe[0])
	unix.Close(d.pipe[1])
}

func (c *Client) setDiversion(d *Diversion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.diversion = d
}

// Holds reports whether the last read's bytes are in the pipe. They must then be drained before the next.
func (d *Diversion) Holds() bool { return d != nil && d.held > 0 }

func (d *Diversion) takes(p []byte) bool { return d != nil && len(p) > 0 && &p[0] == &d.buffer[0] }

func (d *Diversion) fill(limit int) (n int, err error) {
	waitErr := d.from.Raw.Read(func(fd uintptr) (done bool) {
		n, err = splice(int(fd), d.pipe[1], limit)
		return !errors.Is(err, unix.EAGAIN)
	})
	if d.held = n; n > 0 {
		return n, nil
	}
	return 0, cmp.Or(waitErr, err, io.EOF)
}

// Drain sends what the pipe holds.
func (d *Diversion) Drain(to *Conn) (err error) {
	waitErr := to.Raw.Write(func(fd uintptr) (done bool) {
		for err = nil; d.held > 0 && err == nil; {
			var n int
			n, err = splice(d.pipe[0], int(fd), d.held)
			d.held -= n
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

func splice(from, to, limit int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, limit, unix.SPLICE_F_NONBLOCK)
		if err == nil {
			return int(n), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return 0, &net.OpError{Op: "splice", Net: "tcp", Err: os.NewSyscallError("splice", err)}
		}
	}
}
