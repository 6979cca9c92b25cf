// Package console joins this process's streams, terminal and signals to a command that runs on the platform.
// It takes the process over: a read of standard input is left waiting, so the process must exit afterwards.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"dea/internal/attach"
	"dea/internal/protocol"
)

// sizeInterval is how often the terminal is measured. Windows has no signal for a resize.
const sizeInterval = 100 * time.Millisecond

// Terminal describes the user's, or is nil unless all three streams are on it: a terminal would change their bytes.
func Terminal() *protocol.Terminal {
	for _, stream := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		if !term.IsTerminal(int(stream.Fd())) {
			return nil
		}
	}
	return &protocol.Terminal{Type: os.Getenv("TERM"), Size: size()}
}

func size() protocol.Size {
	columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero is how a terminal says that it does not know
	return protocol.Size{Rows: uint16(rows), Columns: uint16(columns)}
}

// Join returns when the command has ended and its output is written. The terminal is the one that it was started with.
func Join(ctx context.Context, link attach.Link, terminal *protocol.Terminal) (attach.Outcome, error) {
	session := attach.Open(ctx, link)
	defer session.Close()
	if terminal != nil {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return attach.Outcome{}, fmt.Errorf("take over the terminal: %w; -T does without", err)
		}
		defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // only a terminal that has gone refuses
		defer passEscapes()()
		go followSize(session, terminal.Size)
	}
	type result struct {
		outcome attach.Outcome
		err     error
	}
	ended := make(chan result, 2)
	go func() {
		outcome, err := writeOutput(session)
		ended <- result{outcome, err}
	}()
	go func() {
		// Half an input must not pass for the whole, as it would if the command saw its end.
		if err := session.Stream(session.Context(), attach.Stdin, os.Stdin); err == nil {
			_ = session.Send(attach.Bytes(attach.Stdin, nil)) // writeOutput tells of a lost link
		} else if _, unread := errors.AsType[*fs.PathError](err); unread {
			ended <- result{err: err}
		}
	}()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	for asked := false; ; asked = true {
		select {
		case end := <-ended:
			return end.outcome, end.err
		case sig := <-signals:
			number := int(sig.(syscall.Signal)) // these two have the same numbers everywhere
			if asked {
				return attach.Outcome{Status: 128 + number}, nil
			}
			go session.Send(attach.Bytes(attach.Signal, fmt.Append(nil, number))) //nolint:errcheck // as above
		}
	}
}

func writeOutput(session *attach.Session) (outcome attach.Outcome, err error) {
	streams := map[attach.Kind]io.Writer{attach.Stdout: os.Stdout, attach.Stderr: os.Stderr}
	for {
		frame, err := session.Next()
		if err != nil {
			return outcome, fmt.Errorf("lost the platform, which ends the command: %w", err)
		}
		if frame.Kind() == attach.Exit {
			err := json.Unmarshal(frame.Body(), &outcome)
			return outcome, err
		}
		if stream := streams[frame.Kind()]; stream != nil {
			if _, err := stream.Write(frame.Body()); err != nil {
				return outcome, err
			}
		}
	}
}

func followSize(session *attach.Session, last protocol.Size) {
	for ticks := time.Tick(sizeInterval); ; {
		select {
		case <-session.Context().Done():
			return
		case <-ticks:
		}
		if now := size(); now != last && session.Send(attach.JSON(attach.Resize, now)) == nil {
			last = now
		}
	}
}
