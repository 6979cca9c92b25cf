package logs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/api"
	"dea/internal/logfile"
)

const (
	readsAtOnce    = 16
	maxRecentBytes = 32 << 20
	namedFailures  = 5
)

// Recent is the last lines of all the sources together.
type Recent struct {
	Lines []api.LogLine // in order of time
	// Before is the time of the newest line that is left out, or else Merger.Since.
	Before int64
	// Err names the sources that could not be read.
	Err error

	mu       sync.Mutex
	limit    int
	bytes    int
	sorted   int // how many lines there were after the last trim
	tooLarge bool
	cursors  map[string]cursor // where each source was left
}

// Recent finds the last so many lines. With rest, they include those that have no end yet.
func (m *Merger) Recent(ctx context.Context, lines int, rest bool) *Recent {
	r := &Recent{limit: lines, Before: m.Since, cursors: map[string]cursor{}}
	sources := slices.DeleteFunc(m.App.Sources(), func(source Source) bool { return !m.wants(source) })
	// With the newest first, most collected logs are known to be too old without being read.
	newness := func(source Source) int64 { return cmp.Or(source.Last, 1<<63-1) }
	slices.SortStableFunc(sources, func(a, b Source) int { return cmp.Compare(newness(b), newness(a)) })
	var failures []error
	var unfinished []string
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	for _, source := range sources {
		reads.Go(func() error {
			at, err := m.cursorOf(source.ID), error(nil)
			if newness(source) > r.trim() {
				err = m.read(ctx, source, &at, logfile.Query{Lines: lines + 1, Rest: rest}, r.add)
			} else {
				at.skipTo(source.Last)
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.cursors[source.ID] = at; err == nil || errors.Is(err, ErrNotYet) {
				return nil
			}
			if unfinished = append(unfinished, source.ID); !source.Leaving {
				failures = append(failures, fmt.Errorf("cannot read the logs of %s.%d %.8s: %w", source.Process, source.Index, source.ID, err))
			}
			return nil
		})
	}
	_ = reads.Wait() // failures are gathered
	r.trim()
	for _, id := range unfinished {
		at := r.cursors[id]
		at.skipTo(r.Before)
		r.cursors[id] = at
	}
	if more := len(failures) - namedFailures; more > 0 {
		failures = append(failures[:namedFailures], fmt.Errorf("nor of %d more", more))
	}
	r.Err = errors.Join(failures...)
	if r.tooLarge && len(r.Lines) < lines {
		mark := r.Lines[0]
		mark.Time, mark.Stream = time.Unix(0, r.Before).UTC(), api.StreamPlatform
		mark.Text = fmt.Sprintf("earlier lines are not shown: these are %d MB", maxRecentBytes>>20)
		r.Lines = slices.Insert(r.Lines, 0, mark)
	}
	return r
}

func (r *Recent) add(lines []api.LogLine) {
	r.mu.Lock()
	for _, line := range lines {
		if line.Time.UnixNano() > r.Before {
			r.Lines, r.bytes = append(r.Lines, line), r.bytes+len(line.Text)
		}
	}
	crowded := len(r.Lines) > 2*r.limit || r.bytes > 2*maxRecentBytes
	r.mu.Unlock()
	if crowded {
		r.trim()
	}
}

// trim sorts the lines, drops those past the limits, and returns Before.
func (r *Recent) trim() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sorted == len(r.Lines) {
		return r.Before
	}
	slices.SortStableFunc(r.Lines, func(a, b api.LogLine) int { return a.Time.Compare(b.Time) })
	drop := 0
	for ; len(r.Lines)-drop > r.limit || r.bytes > maxRecentBytes; drop++ {
		r.tooLarge = r.tooLarge || len(r.Lines)-drop <= r.limit
		r.bytes, r.Before = r.bytes-len(r.Lines[drop].Text), r.Lines[drop].Time.UnixNano()
	}
	r.Lines = slices.Delete(r.Lines, 0, drop)
	r.sorted = len(r.Lines)
	return r.Before
}
