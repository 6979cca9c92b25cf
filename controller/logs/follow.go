package logs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"dea/internal/api"
	"dea/internal/logfile"
	"dea/internal/plain"
	"dea/internal/wait"
)

// lastWords is how long the instances of an app that has gone are still read. They have 10 s to exit.
const lastWords = 15 * time.Second

// followed is a source, between the goroutine that watches the app and the one that reads it.
type followed struct {
	Source
	at     cursor
	listed atomic.Bool
	taken  atomic.Bool // it has a reader, or has been read to its end
}

// Follow emits the lines that come after those of recent, which may be nil, also from sources that appear later.
// It returns the error of App.Watch.
func (m *Merger) Follow(ctx context.Context, recent *Recent) error {
	var cursors map[string]cursor
	if recent != nil {
		cursors = recent.cursors
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var readers sync.WaitGroup
	// A source stays known, since it may be listed again when its node is back or its log has been collected.
	known := map[string]*followed{}
	err := m.App.Watch(ctx, func(sources []Source) {
		listed := map[string]bool{}
		for _, source := range sources {
			if listed[source.ID] = true; known[source.ID] != nil || !m.wants(source) {
				continue
			}
			f := &followed{Source: source, at: m.cursorOf(source.ID)}
			if at, read := cursors[source.ID]; read {
				f.at = at
			}
			f.taken.Store(source.Last != 0 && f.at.past(source.Last))
			known[source.ID] = f
		}
		for id, f := range known {
			if f.listed.Store(listed[id]); listed[id] && !f.taken.Swap(true) {
				readers.Go(func() { f.taken.Store(m.follow(ctx, f)) })
			}
		}
	})
	for _, f := range known {
		f.listed.Store(false)
	}
	defer time.AfterFunc(lastWords, stop).Stop()
	readers.Wait()
	return err
}

// follow says whether it reached the source's end.
func (m *Merger) follow(ctx context.Context, f *followed) bool {
	// The pause is short at first, since a new instance's log appears within milliseconds.
	const shortestPause, longestPause = 2 * time.Millisecond, 2 * time.Second
	mark := func(text string) { m.Emit([]api.LogLine{f.line(time.Now(), api.StreamPlatform, text)}) }
	complained := false
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		before, began := f.at, time.Now()
		err := m.read(ctx, f.Source, &f.at, logfile.Query{Lines: logfile.All, Follow: true}, m.Emit)
		hopeless := pause == longestPause || time.Since(began) > longestPause
		switch {
		case err == nil || ctx.Err() != nil:
			return err == nil
		case f.at != before || time.Since(began) > logfile.KeepAlive:
			pause, complained = shortestPause, false
		case hopeless && !f.listed.Load():
			mark("lines may be missing here: the instance was gone before they could be read")
			return false
		case hopeless && !complained && !errors.Is(err, ErrNotYet):
			complained = true
			mark("cannot read this log, and will keep trying: " + plain.Line(err.Error()))
		}
		if !wait.Sleep(ctx, pause) {
			return false
		}
	}
}
