package attach

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"
)

// Socket is a Link with a frame in each binary message.
type Socket struct{ *websocket.Conn }

// NewSocket makes room for a command too, which as JSON can take six times its bytes.
func NewSocket(conn *websocket.Conn) Socket {
	conn.SetReadLimit(512 << 10)
	return Socket{conn}
}

// Send closes the socket if the context ends meanwhile.
func (s Socket) Send(ctx context.Context, frame Frame) error {
	return s.Write(ctx, websocket.MessageBinary, frame)
}

// Receive closes the socket if the context ends meanwhile.
func (s Socket) Receive(ctx context.Context) (Frame, error) {
	_, frame, err := s.Read(ctx)
	return frame, err
}

// Subjects is a Link over NATS, which may lose messages: each begins with its number, so that a gap is noticed.
type Subjects struct {
	conn     *nats.Conn
	to       string
	from     *nats.Subscription
	received uint32

	sending sync.Mutex
	sent    uint32
}

// Subscribe opens one end. Close must follow.
func Subscribe(conn *nats.Conn, from, to string) (*Subjects, error) {
	subscription, err := conn.SubscribeSync(from)
	if err == nil {
		err = subscription.SetPendingLimits(16*Window, 4*Window*MaxBody)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribe to a session: %w", err)
	}
	return &Subjects{conn: conn, to: to, from: subscription}, nil
}

// Close stops receiving.
func (s *Subjects) Close() { _ = s.from.Unsubscribe() } // fails only on a closed connection

// Send does not wait.
func (s *Subjects) Send(_ context.Context, frame Frame) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.sent++
	return s.conn.Publish(s.to, append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(frame)), s.sent), frame...))
}

// Receive is for one goroutine.
func (s *Subjects) Receive(ctx context.Context) (Frame, error) {
	msg, err := s.from.NextMsgWithContext(ctx)
	if err != nil {
		return nil, err
	}
	if s.received++; len(msg.Data) < 4 || binary.BigEndian.Uint32(msg.Data) != s.received {
		return nil, errors.New("NATS lost a message")
	}
	return msg.Data[4:], nil
}
