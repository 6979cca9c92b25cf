package attach

import (
	"encoding/json"
	"fmt"
)

// Kind is a frame's first byte.
type Kind byte

// The kinds, with what follows them. Stdin, Stdout and Stderr count against the Window, and Exit keeps its place behind them.
const (
	Stdin  Kind = 'i' // bytes; none is the end of the input
	Stdout Kind = 'o' // bytes
	Stderr Kind = 'e' // bytes
	Exit   Kind = 'x' // an Outcome; the last frame
	Resize Kind = 'r' // a protocol.Size
	Signal Kind = 's' // a protocol.Signal
	HangUp Kind = 'h' // the client has gone
	Taken  Kind = 't' // takenEach more frames were consumed
	Alive  Kind = 'a'
)

// Frame is one message of a Link.
type Frame []byte

// Kind is zero for an empty frame.
func (f Frame) Kind() Kind {
	if len(f) == 0 {
		return 0
	}
	return Kind(f[0])
}

// Body is what follows the kind.
func (f Frame) Body() []byte { return f[min(1, len(f)):] }

// Bytes makes a frame of a copy of the body.
func Bytes(kind Kind, body []byte) Frame { return append(Frame{byte(kind)}, body...) }

// JSON makes a frame of plain data.
func JSON(kind Kind, value any) Frame {
	body, _ := json.Marshal(value) // plain data cannot fail
	return Bytes(kind, body)
}

// Outcome is how a command ended, or why it did not run to its end.
type Outcome struct {
	Status int    `json:"status"`          // 128+n for signal n; -1 if it was not seen to exit
	Error  string `json:"error,omitempty"` // with a status too, if the platform is what ended it
}

// Failuref is the Outcome of a command that was not seen to exit.
func Failuref(format string, args ...any) Outcome {
	return Outcome{Status: -1, Error: fmt.Sprintf(format, args...)}
}
