// Package logs merges the lines of all of an app's instances and builds. A stream's lines come whole, once and in
// order; what is cut or missed is marked. A Merger is for one call, and keeps nothing.
package logs

import (
	"context"
	"errors"
	"io"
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

func (m *Merger) placeOf(id string) logfile.Place {
	place := m.After[id]
	for stream := range place {
		if place[stream] == 0 {
			place[stream] = m.Since
		}
	}
	return place
}

// read passes on the lines that follow a place, in batches, and moves the place. It returns nil at the answer's end.
func (m *Merger) read(ctx context.Context, source Source, place *logfile.Place, query logfile.Query, emit func([]api.LogLine)) error {
	query.After = *place
	body, err := m.App.Open(ctx, source.ID, query)
	if err != nil {
		return err
	}
	defer body.Close()
	var batch []api.LogLine
	return logfile.Scan(body, func(line logfile.Line) {
		if line.Time <= place[line.Stream] {
			return
		}
		place[line.Stream] = line.Time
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
