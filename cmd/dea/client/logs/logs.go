// Package logs prints the output of all of an app's instances, read through signed URLs. A stream's lines come whole,
// once and in order; what is cut or missed is marked. A Reader is for one call at a time, and keeps nothing on disk.
package logs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"dea/internal/api"
	"dea/internal/plain"
)

// Reader reads one app's logs.
type Reader struct {
	Client *api.Client
	App    string
	Lines  int // how many of each stream's last lines to show
	Out    io.Writer
	Notef  func(format string, args ...any) // what is not a part of the logs; called by one goroutine at a time

	mu       sync.Mutex // over Out and Notef
	writeErr error
	stop     func() // ends the call
}

// instance is one container's two streams.
type instance struct {
	api.Instance
	streams []*stream
}

// platform stands in a stream's place on the lines that we add, where an app cannot write.
const platform = "dea"

func (r *Reader) open(in api.Instance) *instance {
	return &instance{in, []*stream{r.newStream(in, "stdout"), r.newStream(in, "stderr")}}
}

// readable lists the instances that have logs, those that crashed earlier first.
func readable(app api.App) []api.Instance {
	return slices.DeleteFunc(slices.Concat(app.Crashes, app.Instances), func(in api.Instance) bool { return in.ID == "" })
}

func label(in api.Instance) string {
	return plain.Line(fmt.Sprintf("%s.%d %.8s", in.Process, in.Index, in.ID))
}

func (r *Reader) print(in api.Instance, source string, lines ...string) {
	prefix := fmt.Sprintf("%s %-6s | ", label(in), source)
	var text bytes.Buffer
	for _, line := range lines {
		text.WriteString(prefix)
		text.WriteString(line)
		text.WriteByte('\n')
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, err := text.WriteTo(r.Out); err != nil {
		r.writeErr = err
		r.stop()
	}
}

// flush prints the lines that have no end.
func (in *instance) flush() {
	for _, s := range in.streams {
		s.lines.Flush()
	}
}

func (r *Reader) notef(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Notef(format, args...)
}

// Recent prints the end of every log. One that cannot be read is an error, once the others are printed.
func (r *Reader) Recent(ctx context.Context) error {
	ctx, r.stop = context.WithCancel(ctx)
	defer r.stop()
	app, err := r.Client.App(ctx, r.App)
	if err != nil {
		return err
	}
	instances := readable(app)
	if len(instances) == 0 {
		r.notef("%s is %s, and has no instance to read logs from", app.Name, app.State)
	}
	var failures []error
	r.eachRecent(ctx, instances, func(in *instance, err error) {
		in.flush()
		if err != nil {
			failures = append(failures, fmt.Errorf("read the logs of %s: %w", label(in.Instance), err))
		}
	})
	return cmp.Or(r.writeErr, errors.Join(failures...))
}

// eachRecent prints the instances' last lines in order, a few instances being fetched at a time, and calls then
// after each. A line that has no end yet stays in its stream.
func (r *Reader) eachRecent(ctx context.Context, instances []api.Instance, then func(*instance, error)) {
	const atOnce = 8
	for batch := range slices.Chunk(instances, atOnce) {
		opened := make([]*instance, len(batch))
		fetches := make([]errgroup.Group, len(batch))
		for i, in := range batch {
			opened[i] = r.open(in)
			for _, s := range opened[i].streams {
				fetches[i].Go(func() error { return s.fetchRecent(ctx, r.Lines) })
			}
		}
		for i, in := range opened {
			err := fetches[i].Wait()
			for _, s := range in.streams {
				s.printRecent()
			}
			then(in, err)
		}
	}
}
