package backend

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"dea/internal/wait"
	"dea/router/internal/socket"
)

// continueWait is how long an app gets to answer Expect: 100-continue. Many never do.
const continueWait = time.Second

// A client that has filled the usual buffer in one read gets a wide one, which takes fewer system calls, and if
// it can its body is spliced.
const wideBufferSize = 512 << 10

var wideBuffers = sync.Pool{New: func() any { return new([wideBufferSize]byte) }}

// upload sends a body on its own goroutine, so that the response can come at the same time, or early.
type upload struct {
	conn    *conn
	body    *requestBody
	invited chan struct{}
	done    chan error
}

func startUpload(c *conn, body *requestBody) *upload {
	u := &upload{conn: c, body: body, invited: make(chan struct{}, 1), done: make(chan error, 1)}
	go func() { u.done <- u.run() }()
	return u
}

func (u *upload) invite() { wait.Nudge(u.invited) }

// stop waits for the goroutine, and reports whether the app was sent the whole body.
func (u *upload) stop() (complete bool) {
	select {
	case err := <-u.done:
		return err == nil
	default:
	}
	u.body.stop()
	u.invite()
	_ = u.conn.SetWriteDeadline(longAgo) // fails only if closed, which also ends a write
	return <-u.done == nil && u.conn.SetWriteDeadline(time.Time{}) == nil
}

func (u *upload) run() error {
	if u.body.expects {
		select {
		case <-u.invited:
		case <-time.After(continueWait):
		}
	}
	var diversion *socket.Diversion
	for r, buffer := u.body.r, u.body.buffer[:]; ; {
		n, readErr := u.body.Read(buffer)
		ended := errors.Is(readErr, io.EOF)
		if readErr != nil && !ended {
			return readErr
		}
		if err := u.send(buffer[:n], diversion, ended); err != nil || ended {
			return err
		}
		u.body.dog.touch()
		if n < len(buffer) || n == wideBufferSize {
			continue
		}
		wide := wideBuffers.Get().(*[wideBufferSize]byte)
		defer wideBuffers.Put(wide)
		buffer = wide[:]
		// Only a body with a length, over plain HTTP/1, is on the wire as the app needs it.
		if r.ProtoMajor == 1 && r.TLS == nil && r.ContentLength-u.body.count.Load() > bufferSize {
			if diversion = socket.ClientOf(r.Context()).Divert(buffer); diversion != nil {
				defer diversion.End()
			}
		}
	}
}

func (u *upload) send(piece []byte, diversion *socket.Diversion, ended bool) (err error) {
	switch {
	case diversion.Holds():
		err = diversion.Drain(&u.conn.Conn)
	case u.body.r.ContentLength < 0:
		pieces := u.frame(piece, ended)
		_, err = pieces.WriteTo(u.conn.TCPConn)
	default:
		_, err = u.conn.Write(piece)
	}
	return err
}

// frame makes a chunk of a piece, and adds the last chunk and the trailers at the end.
func (u *upload) frame(piece []byte, ended bool) (pieces net.Buffers) {
	if len(piece) > 0 {
		pieces = net.Buffers{append(strconv.AppendInt(nil, int64(len(piece)), 16), "\r\n"...), piece, []byte("\r\n")}
	}
	if ended {
		end := bytes.NewBufferString("0\r\n")
		_ = u.body.trailers().Write(end) // a bytes.Buffer takes everything
		end.WriteString("\r\n")
		pieces = append(pieces, end.Bytes())
	}
	return pieces
}
