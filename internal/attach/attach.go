// Package attach joins a client to a command in a container. The client and the agent each hold a Session, and the
// controller passes frames between them unread. Neither end sends more than the other has room for, so nothing in
// between buffers without bound, and a signal is never stuck behind input that the command does not read.
//
// A Session is safe for concurrent senders and one reader. Nothing survives a lost link: both ends give up.
package attach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"dea/internal/wait"
)

const (
	// MaxBody is the most bytes of a stream in one frame.
	MaxBody = 32 << 10
	// Window is how many frames of bytes may be on their way, in each direction.
	Window    = 64
	takenEach = Window / 4

	aliveInterval = 5 * time.Second
	silenceLimit  = 30 * time.Second
)

// Link carries frames in order, and fails rather than lose one. Send is safe for concurrent use.
type Link interface {
	Send(context.Context, Frame) error
	Receive(context.Context) (Frame, error)
}

// errHungUp ends the agent's session when the client has gone.
var errHungUp = errors.New("the client has gone")

// Await gives the link's next frame, and takes a long silence for a loss.
func Await(ctx context.Context, link Link) (Frame, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, silenceLimit, errSilent)
	defer cancel()
	frame, err := link.Receive(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return frame, err
}

var errSilent = fmt.Errorf("nothing was heard for %s", silenceLimit)

// Session is one end.
type Session struct {
	link    Link
	ctx     context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup

	underWay chan struct{} // holds a token for each frame that the other end has not yet taken
	inbox    chan Frame
	controls chan Frame
	taken    int
	answered chan struct{} // closed at the other end's first sign of life
}

// Open greets the other end at once. Close must follow.
func Open(ctx context.Context, link Link) *Session {
	s := &Session{link: link, underWay: make(chan struct{}, Window), inbox: make(chan Frame, Window+1), controls: make(chan Frame, Window)}
	s.answered = make(chan struct{})
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.working.Go(func() {
		defer close(s.inbox)
		defer close(s.controls)
		s.end(s.receive())
	})
	s.working.Go(func() {
		for s.Send(Frame{byte(Alive)}) == nil {
			wait.Sleep(s.ctx, aliveInterval)
		}
	})
	return s
}

// Context ends, with the cause, when the link is lost.
func (s *Session) Context() context.Context { return s.ctx }

// Close leaves the link open.
func (s *Session) Close() {
	s.end(errors.New("the session is closed"))
	s.working.Wait()
}

// Answered waits for the other end's first Alive, and is false if the context ends first. It must end with the session's.
func (s *Session) Answered(ctx context.Context) bool {
	select {
	case <-s.answered:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Session) receive() error {
	answer := sync.OnceFunc(func() { close(s.answered) })
	for {
		frame, err := Await(s.ctx, s.link)
		if err != nil {
			return err
		}
		switch frame.Kind() {
		case Stdin, Stdout, Stderr, Exit:
			if !offer(s.inbox, frame) {
				return errors.New("the other end sent more than its window")
			}
		case Resize, Signal:
			offer(s.controls, frame) // as in the kernel, a flood of signals is not queued
		case Taken:
			for range min(takenEach, len(s.underWay)) {
				<-s.underWay
			}
		case Alive:
			answer()
		case HangUp:
			return errHungUp
		}
	}
}

func offer(to chan<- Frame, frame Frame) bool {
	select {
	case to <- frame:
		return true
	default:
		return false
	}
}

// Send waits, with a stream's bytes, until the other end has room for them.
func (s *Session) Send(frame Frame) error { return s.send(s.ctx, frame) }

func (s *Session) send(ctx context.Context, frame Frame) error {
	if kind := frame.Kind(); kind == Stdin || kind == Stdout || kind == Stderr {
		select {
		case s.underWay <- struct{}{}:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return s.link.Send(s.ctx, frame)
}

// Stream sends all that a reader gives. It returns nil at the reader's end. The context must end with the session's.
func (s *Session) Stream(ctx context.Context, kind Kind, from io.Reader) error {
	_, err := io.Copy(streamWriter{s, ctx, kind}, from)
	return err
}

type streamWriter struct {
	session *Session
	ctx     context.Context
	kind    Kind
}

func (w streamWriter) Write(data []byte) (sent int, err error) {
	for sent < len(data) {
		body := data[sent:min(len(data), sent+MaxBody)]
		if err := w.session.send(w.ctx, Bytes(w.kind, body)); err != nil {
			return sent, err
		}
		sent += len(body)
	}
	return sent, nil
}

// Next gives a stream's bytes or the Exit. What arrived before the link was lost comes before the error.
func (s *Session) Next() (Frame, error) {
	frame, open := <-s.inbox
	if !open {
		return nil, context.Cause(s.ctx)
	}
	if s.taken++; s.taken%takenEach == 0 {
		_ = s.Send(Frame{byte(Taken)}) // the receiving side tells of a lost link
	}
	return frame, nil
}

// Controls gives the Resize and Signal frames, and is closed with the session.
func (s *Session) Controls() <-chan Frame { return s.controls }
