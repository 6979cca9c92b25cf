package dea

import (
	"context"
	"errors"
	"sync"
	"time"

	"dea/dea/instance"
	"dea/internal/protocol"
)

const (
	reapInterval  = 10 * time.Second
	sweepInterval = time.Minute
)

// reapRegularly removes old crashes and unused droplets and stacks, and samples instances' use while it is at it.
func (a *Agent) reapRegularly(ctx context.Context) {
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	// Deleting files can take a while, so it has a goroutine of its own.
	sweeping.Go(func() {
		var swept time.Time
		repeat(ctx, nil, func() {
			err := a.node.Droplets.Reap()
			if time.Since(swept) >= sweepInterval {
				err, swept = errors.Join(err, a.node.Stacks.Sweep()), time.Now()
			}
			if err != nil {
				a.config.Log.Error("unused files not removed", "error", err)
			}
		}, func() time.Duration { return reapInterval })
	})
	sweeping.Go(func() { a.watchRefusals(ctx) })
	repeat(ctx, nil, a.reapCrashes, func() time.Duration { return min(reapInterval, max(a.config.CrashLifetime, time.Second)) })
}

func (a *Agent) reapCrashes() {
	for _, in := range a.instances.all() {
		if record := in.Record(); record.Live() {
			in.Sample()
		} else if time.Since(record.Since) > a.config.CrashLifetime {
			in.Discard()
		}
	}
	// A fresh crash is spared, so that whoever is waiting for its last lines can read them.
	for a.node.Droplets.UnderPressure() && a.discardOldestCrash(reapInterval/2) {
		time.Sleep(20 * time.Millisecond) // for its disk to be freed
	}
}

// discardOldestCrash says whether there was one of at least that age.
func (a *Agent) discardOldestCrash(age time.Duration) bool {
	var oldest *instance.Instance
	limit := time.Now().Add(-age)
	for _, in := range a.instances.all() {
		if record := in.Record(); record.State == protocol.Crashed && record.Since.Before(limit) {
			oldest, limit = in, record.Since
		}
	}
	if oldest != nil {
		oldest.Discard()
	}
	return oldest != nil
}
