package logs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"dea/cmd/dea/client/signed"
	"dea/internal/api"
)

// follower starts reading each instance that the controller reports, and reads it to its end.
type follower struct {
	*Reader
	readers sync.WaitGroup

	state sync.Mutex
	// known keeps every instance's cursors, since one may be listed again when its node or the controller comes back.
	known map[string]*followed
}

// followed is an instance, what the controller last said of it, and what has been done about that.
type followed struct {
	*instance
	last     api.Instance
	live     atomic.Bool // it is listed, and has not crashed
	reading  bool
	complete bool // the node has said that there is no more
	reported bool // its crash is printed
}

// Follow prints the end of every log and then all that is added, also by instances that start later. It outlasts the
// loss of the controller or of a node. It returns nil when ctx ends, and an error when the app is deleted.
func (r *Reader) Follow(ctx context.Context) error {
	f := &follower{Reader: r}
	ctx, r.stop = context.WithCancel(ctx)
	err := f.watch(ctx)
	r.stop()
	f.readers.Wait()
	return errors.Join(err, r.writeErr)
}

func (f *follower) watch(ctx context.Context) error {
	connected := false
	for retry := (backoff{}); ; retry.wait(ctx) {
		err := f.Client.WatchApp(ctx, f.App, func(app api.App) {
			connected, retry = true, backoff{}
			if f.known == nil {
				f.begin(ctx, app)
			}
			f.update(ctx, readable(app))
		})
		switch status := signed.Status(err); {
		case ctx.Err() != nil:
			return nil
		case f.known == nil || status == http.StatusUnauthorized || status == http.StatusForbidden:
			return err
		case status == http.StatusNotFound:
			f.update(ctx, nil)
			const lastWords = 15 * time.Second // an app has 10 to exit
			defer time.AfterFunc(lastWords, f.stop).Stop()
			f.readers.Wait()
			return fmt.Errorf("%s was deleted", f.App)
		case connected:
			connected = false
			f.notef("Lost the controller; new instances will be found when it is back")
		}
	}
}

// begin prints what the instances wrote before we came, and only then may their new lines mingle.
func (f *follower) begin(ctx context.Context, app api.App) {
	instances := readable(app)
	if len(instances) == 0 {
		f.notef("%s is %s; waiting for an instance", app.Name, app.State)
	}
	f.known = map[string]*followed{}
	f.eachRecent(ctx, instances, func(in *instance, err error) {
		done := crashed(in.Instance) && err == nil
		f.known[in.ID] = &followed{instance: in, complete: done, reported: done}
		if done {
			f.finish(in, in.Instance)
		}
	})
}

func (f *follower) update(ctx context.Context, listed []api.Instance) {
	f.state.Lock()
	defer f.state.Unlock()
	live := map[string]bool{}
	for _, in := range listed {
		if f.known[in.ID] == nil {
			f.known[in.ID] = &followed{instance: f.open(in)}
		}
		f.known[in.ID].last, live[in.ID] = in, !crashed(in)
	}
	for id, in := range f.known {
		in.live.Store(live[id])
	}
	for _, listed := range listed {
		if in := f.known[listed.ID]; !in.reading && !in.complete {
			in.reading = true
			f.readers.Go(func() { f.read(ctx, in) })
		} else {
			f.reportCrash(in)
		}
	}
}

// reportCrash waits for both the last line and the controller's word, which come in either order.
func (f *follower) reportCrash(in *followed) {
	if !in.reading && !in.reported {
		in.reported = crashed(in.last)
		f.finish(in.instance, in.last)
	}
}

func (f *follower) read(ctx context.Context, in *followed) {
	var streams sync.WaitGroup
	var givenUp atomic.Bool
	for _, s := range in.streams {
		streams.Go(func() {
			if !f.follow(ctx, in, s) {
				givenUp.Store(true)
			}
		})
	}
	streams.Wait()
	f.state.Lock()
	defer f.state.Unlock()
	in.reading, in.complete = false, !givenUp.Load() || crashed(in.last)
	f.reportCrash(in)
}

// follow says whether the node confirmed the stream's end.
func (f *follower) follow(ctx context.Context, in *followed, s *stream) bool {
	var retry backoff
	drained, complained := false, false
	for ctx.Err() == nil {
		over := !in.live.Load()
		err := s.tail(ctx, func() { drained, complained, retry = false, false, backoff{} })
		switch {
		case errors.Is(err, errEnded):
			return true
		case err == nil || ctx.Err() != nil:
			drained = true
			continue
		case over && (signed.Status(err) == http.StatusNotFound || retry.exhausted()):
			if !drained {
				s.lines.Flush()
				s.mark("some " + s.name + " may be dropped here: the instance was gone before it could be read")
			}
			return false
		case retry.exhausted() && !complained:
			complained = true
			f.notef("Cannot read the %s of %s, and will keep trying: %v", s.name, label(in.Instance), err)
		}
		retry.wait(ctx)
	}
	return false
}

// backoff is the pauses between attempts: short at first, since a new instance's log appears within milliseconds.
type backoff struct{ pause time.Duration }

const longestPause = 2 * time.Second

func (b *backoff) exhausted() bool { return b.pause == longestPause }

func (b *backoff) wait(ctx context.Context) {
	b.pause = min(max(2*b.pause, 2*time.Millisecond), longestPause)
	select {
	case <-ctx.Done():
	case <-time.After(b.pause):
	}
}
