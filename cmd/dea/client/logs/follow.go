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
	"dea/internal/protocol"
)

// follower starts reading each instance that the controller reports, and reads it to its end.
type follower struct {
	*Reader
	readers sync.WaitGroup
	// known keeps every stream's cursor, since an instance may be listed again when its node or the controller is back.
	known map[string][]*followed
}

// followed is a stream, between the goroutine that watches the app and the one that reads it.
type followed struct {
	*stream
	listed atomic.Bool
	taken  atomic.Bool // it has a reader, or has been read to its end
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
	f.known = map[string][]*followed{}
	f.eachRecent(ctx, instances, func(in *instance, _ error) {
		if in.State == string(protocol.Crashed) {
			in.flush()
		}
		f.add(in) // a stream that could not be read is followed from its start
	})
}

func (f *follower) add(in *instance) {
	for _, s := range in.streams {
		f.known[in.ID] = append(f.known[in.ID], &followed{stream: s})
	}
}

func (f *follower) update(ctx context.Context, instances []api.Instance) {
	listed := map[string]bool{}
	for _, in := range instances {
		if listed[in.ID] = true; f.known[in.ID] == nil {
			f.add(f.open(in))
		}
	}
	for id, streams := range f.known {
		for _, s := range streams {
			if s.listed.Store(listed[id]); listed[id] && !s.taken.Swap(true) {
				f.readers.Go(func() {
					ended := f.follow(ctx, s)
					s.lines.Flush()
					s.taken.Store(ended)
				})
			}
		}
	}
}

// follow says whether the node confirmed the stream's end.
func (f *follower) follow(ctx context.Context, s *followed) bool {
	var retry backoff
	drained, complained := false, false
	for ctx.Err() == nil {
		over := !s.listed.Load()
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
			f.notef("Cannot read the %s of %s, and will keep trying: %v", s.name, s.label, err)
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
