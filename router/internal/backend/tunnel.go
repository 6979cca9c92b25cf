package backend

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"dea/router/internal/socket"
)

// tunnel relays a 101 and then bytes, both ways. Silence does not end it while both sides are open.
func (l *http1Leg) tunnel() error {
	x := l.x
	limits := x.dog.limits
	if err := x.dog.stop(); err != nil {
		return err
	}
	header := x.w.Header()
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", l.head.upgrade)
	x.w.WriteHeader(http.StatusSwitchingProtocols)
	client, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return ErrClientLeft
	}
	socket.ClientOf(x.r.Context()).Listen()
	t := &tunnel{ends: [2]net.Conn{client, l.conn}, patience: limits.ClientStall}
	defer t.close()
	defer context.AfterFunc(x.r.Context(), t.close)()
	if buffered.Flush() != nil {
		return ErrClientLeft
	}
	// Reading on through net/http's reader would end the context when the client closes its half.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	var up sync.WaitGroup
	up.Go(func() { t.pump(l.conn, client, early) })
	earlyAnswer, _ := l.reader.Peek(l.reader.Buffered())
	x.Sent = t.pump(client, l.conn, earlyAnswer)
	up.Wait()
	return nil
}

type tunnel struct {
	ends       [2]net.Conn
	patience   time.Duration // with the remaining direction, once one has ended
	halfClosed atomic.Bool
}

func (t *tunnel) close() {
	for _, end := range t.ends {
		end.Close()
	}
}

// pump copies one direction, beginning with what had been read already, and passes its end on.
func (t *tunnel) pump(to, from net.Conn, piece []byte) (count int64) {
	buffer := make([]byte, 4<<10) // most tunnels are many and quiet
	for err := error(nil); ; {
		if len(piece) > 0 {
			if _, err := to.Write(piece); err != nil {
				t.close()
				return count
			}
			count += int64(len(piece))
		}
		if err != nil {
			if half, ok := to.(interface{ CloseWrite() error }); !ok || !errors.Is(err, io.EOF) || half.CloseWrite() != nil {
				t.close()
			}
			t.halfClosed.Store(true)
			_ = to.SetReadDeadline(time.Now().Add(t.patience)) // fails only if closed
			return count
		}
		if len(piece) == len(buffer) && len(buffer) < bufferSize {
			buffer = make([]byte, bufferSize)
		}
		if t.halfClosed.Load() {
			_ = from.SetReadDeadline(time.Now().Add(t.patience))
		}
		var n int
		n, err = from.Read(buffer)
		piece = buffer[:n]
	}
}
