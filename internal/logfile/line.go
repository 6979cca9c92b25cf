// Package logfile reads the logs of one instance or staging as lines with times, and defines the text in which those
// lines travel and are stored. A Reader is for one goroutine at a time. It keeps nothing: a time is a place in a log,
// so any later Reader can go on from it.
package logfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"time"

	"dea/internal/plain"
)

// Path is what a URL must be signed for, in order to read an instance's lines. It is no file's clean path.
const Path = "logs//lines"

// Stream is Stdout or Stderr. A staging has only the first.
type Stream int

// The streams, and their number.
const (
	Stdout Stream = iota
	Stderr
	Streams
)

var streamNames = [Streams]string{"stdout", "stderr"}

func (s Stream) String() string { return streamNames[s] }

// ParseStream is the inverse of String.
func ParseStream(name string) (Stream, bool) {
	i := slices.Index(streamNames[:], name)
	return Stream(i), i >= 0
}

// Line is a line of a log, without its end.
type Line struct {
	Time   int64 // of its last byte, in Unix nanoseconds; it rises within a stream
	Stream Stream
	Mark   bool   // the text is ours, and says that lines are missing
	Text   []byte // the app's bytes, cut after plain.MaxLine+1
}

// End follows the last line of an answer that is whole.
const End = "end\n"

// KeepAlive is how often an answer that follows a log has an empty line, which shows that its node is there.
const KeepAlive = 20 * time.Second

// Append adds "TIME STREAM TEXT\n". A mark's stream ends in "!".
func (l Line) Append(to []byte) []byte {
	to = append(append(strconv.AppendInt(to, l.Time, 10), ' '), l.Stream.String()...)
	if l.Mark {
		to = append(to, '!')
	}
	return append(append(append(to, ' '), l.Text...), '\n')
}

// ErrForm is an answer that is not lines in this package's form.
var ErrForm = errors.New("its node sent something other than lines with times")

// Scan reads what Append wrote, up to End. It calls line with each, whose Text is good until that returns, and
// caughtUp before it waits for more.
func Scan(from io.Reader, line func(Line), caughtUp func()) error {
	lines := bufio.NewReaderSize(from, plain.MaxLine+64)
	for {
		if waiting, _ := lines.Peek(lines.Buffered()); bytes.IndexByte(waiting, '\n') < 0 {
			caughtUp()
		}
		text, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case string(text) == End:
			caughtUp()
			return nil
		case len(text) == 1:
			continue
		}
		when, rest, _ := bytes.Cut(text[:len(text)-1], []byte(" "))
		name, rest, _ := bytes.Cut(rest, []byte(" "))
		name, mark := bytes.CutSuffix(name, []byte("!"))
		stream, known := ParseStream(string(name))
		nanos, err := strconv.ParseInt(string(when), 10, 64)
		if err != nil || !known {
			return ErrForm
		}
		line(Line{nanos, stream, mark, rest})
	}
}

// Place is the time of the last line that was read, in each stream. Zero is the start.
type Place [Streams]int64

// All, as Query.Lines, sets no limit.
const All = -1

// Query chooses lines.
type Query struct {
	After  Place
	Since  int64 // stands in for a zero in After. It need not be any line's time
	Lines  int   // only so many of each stream's last, or All
	Rest   bool  // also a last line that has no end yet
	Follow bool  // go on until nothing more can be written

	bytes int64 // unless 0, only lines that reach into so many of each stream's last, and a mark if any is left out
}

// Start is the time that a stream's lines must be later than.
func (q Query) Start(stream Stream) int64 { return cmp.Or(q.After[stream], q.Since) }

// Encode gives the parameters that are added to a signed URL.
func (q Query) Encode() string {
	return fmt.Sprintf("lines=%d&rest=%t&follow=%t&stdout_after=%d&stderr_after=%d", q.Lines, q.Rest, q.Follow, q.Start(Stdout), q.Start(Stderr))
}

// ParseQuery is the inverse of Encode. What is left out asks for every line that is there.
func ParseQuery(values url.Values) (Query, error) {
	q := Query{Rest: values.Get("rest") == "true", Follow: values.Get("follow") == "true"}
	lines := int64(All)
	for name, number := range map[string]*int64{"lines": &lines, "stdout_after": &q.After[Stdout], "stderr_after": &q.After[Stderr]} {
		if text := values.Get(name); text != "" {
			var err error
			if *number, err = strconv.ParseInt(text, 10, 64); err != nil {
				return q, fmt.Errorf("%s must be an integer", name)
			}
		}
	}
	q.Lines = int(lines)
	return q, nil
}
