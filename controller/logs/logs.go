// Package logs merges the lines of all of an app's instances and builds. A stream's lines come whole, once and in
// order; what is cut or missed is marked. A Merger is for one call, and keeps nothing.
package logs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/logfile"
	"dea/internal/plain"
)

// Source is an instance or a build.
type Source struct {
	ID      string
	Process string
	Index   int
	Last    int64 // the time of its last line, once it has been collected
	Leaving bool  // it has been told to end, so it is no failure if it cannot be found
}

// ErrNotYet is a source that has no log so far.
var ErrNotYet = errors.New("it has no log yet")

// App is where the lines are. Its methods are called from many goroutines.
type App interface {
	Sources() []Source
	// Watch calls changed with the sources, now and whenever they may have changed. It returns why it cannot go on.
	Watch(ctx context.Context, changed func([]Source)) error
	// Open gives what logfile.Scan reads. That may hold more than was asked for.
	Open(ctx context.Context, id string, query logfile.Query) (io.ReadCloser, error)
}

// Merger reads one app's logs.
type Merger struct {
	App     App
	Process string // only this type's, unless it is empty
	Since   int64  // only later lines, in Unix nanoseconds
	// After, where it is not zero, takes the place of Since for a source.
	After map[string]logfile.Place
	// Emit is called from many goroutines, and does not keep the slice.
	Emit func([]api.LogLine)
}

func (m *Merger) wants(source Source) bool { return m.Process == "" || m.Process == source.Process }

// cursor is how far a source has been read.
type cursor struct {
	read  logfile.Place
	since int64 // for a stream of which no line has been read
}

func (m *Merger) cursorOf(id string) cursor { return cursor{m.After[id], m.Since} }

// skipTo passes over the lines up to a time.
func (c *cursor) skipTo(time int64) {
	c.since = time
	for stream, read := range c.read {
		if read < time {
			c.read[stream] = 0
		}
	}
}

// past says whether no line up to a time is still to come. One stream tells, since a finished log is read in order.
func (c cursor) past(time int64) bool { return time <= cmp.Or(slices.Max(c.read[:]), c.since) }

// read passes on the lines that follow a cursor, in batches, and moves it. It returns nil at the answer's end.
func (m *Merger) read(ctx context.Context, source Source, at *cursor, query logfile.Query, emit func([]api.LogLine)) error {
	query.After, query.Since = at.read, at.since
	body, err := m.App.Open(ctx, source.ID, query)
	if err != nil {
		return err
	}
	defer body.Close()
	var batch []api.LogLine
	return logfile.Scan(body, func(line logfile.Line) {
		if line.Time <= cmp.Or(at.read[line.Stream], at.since) {
			return
		}
		at.read[line.Stream] = line.Time
		stream := line.Stream.String()
		if line.Mark {
			stream = api.StreamPlatform
		}
		batch = append(batch, source.line(time.Unix(0, line.Time), stream, plain.Cut(line.Text)))
	}, func() {
		if len(batch) > 0 {
			emit(batch)
			batch = nil
		}
	})
}

func (s Source) line(at time.Time, stream, text string) api.LogLine {
	return api.LogLine{Time: at.UTC(), Process: s.Process, Index: s.Index, Instance: s.ID, Stream: stream, Text: text}
}
