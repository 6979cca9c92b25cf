package dea

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"dea/dea/instance"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// ErrLeave, as the cause that ends Run's context, lets the instances run on for the next agent.
var ErrLeave = errors.New("the agent is to be replaced")

// Evacuate has the agent take no more work, wait for its instances to be replaced, and shut down.
func (a *Agent) Evacuate() { wait.Nudge(a.evacuation) }

// Run serves until the context ends or an evacuation is complete. Then it stops every instance and leaves the host
// as it found it, unless the cause is ErrLeave.
func (a *Agent) Run(ctx context.Context, ready func()) error {
	// The servers and timers outlast ctx: instances' last words are read, and their ends reported, during a shutdown.
	work, letGo := context.WithCancel(context.WithoutCancel(ctx))
	a.work = work
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	var failure error
	var failed sync.Once
	check := func(err error) {
		if err != nil {
			failed.Do(func() { failure = err })
			fail(ErrLeave) // a fault of ours is no reason to stop the apps
		}
	}

	a.config.Bus.Send(protocol.SubjectComponentAnnounce, a.status.component())
	var resuming sync.WaitGroup
	for _, saved := range a.resumable {
		resuming.Go(func() { a.resume(saved) })
	}
	resuming.Wait()
	a.resumable = nil
	running.Go(func() { check(a.directory.Run(background, func() {})) })
	running.Go(func() { check(a.status.run(background)) })
	running.Go(func() { a.saved.run(background) })
	running.Go(func() { a.collector.run(background) })
	running.Go(func() { a.reapRegularly(background) })
	inbox, err := a.subscribe()
	check(errors.Join(err, a.serveMetrics(background), a.writePIDFile()))
	if ctx.Err() == nil {
		a.announcer.greet(inbox.greeting)
		running.Go(func() { a.announcer.run(background) })
		check(a.config.Bus.Flush())
	}
	if ctx.Err() == nil {
		ready()
		a.serve(ctx, inbox)
	}

	inbox.close()
	leaving := errors.Is(context.Cause(ctx), ErrLeave)
	a.stagings.stopAll()
	if leaving {
		letGo()
	} else {
		a.shutDown()
	}
	a.working.Wait()
	letGo()
	stopBackground()
	running.Wait()
	a.announcer.finish()
	return errors.Join(failure, a.close(leaving))
}

// serve handles every message in one goroutine, in order of arrival, so that a stop never overtakes its start.
func (a *Agent) serve(ctx context.Context, inbox *inbox) {
	var bailOut, check <-chan time.Time
	for {
		select {
		case message := <-inbox.messages:
			inbox.handlers[message.Sub](message)
		case <-a.evacuation:
			if bailOut == nil {
				a.config.Log.Info("evacuating", "limit", a.config.EvacuationTimeout)
				inbox.refuseWork()
				a.announcer.goodbye()
				for _, in := range a.instances.all() {
					in.Evacuate()
				}
				bailOut, check = time.After(a.config.EvacuationTimeout), time.Tick(100*time.Millisecond)
			}
		case <-check:
			if a.stagings.count() == 0 && !slices.ContainsFunc(a.instances.records(), func(r *instance.Record) bool { return r.State != protocol.Crashed }) {
				return
			}
		case <-a.shutdown:
			return
		case <-bailOut:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (a *Agent) shutDown() {
	a.config.Log.Info("shutting down")
	a.announcer.goodbye()
	a.node.Hurry.Store(true)
	for _, in := range a.instances.all() {
		in.Stop(protocol.ReasonShutdown, 0)
		in.Discard()
	}
}

func (a *Agent) close(leaving bool) error {
	a.stager.Close()
	a.node.Droplets.Close()
	var err error
	if leaving {
		err = a.node.Containers.Leave()
	} else {
		err = a.node.Containers.Close()
	}
	if a.config.PIDFilename != "" {
		_ = os.Remove(a.config.PIDFilename) // it may never have been written
	}
	return errors.Join(err, a.node.Stacks.Close())
}

func (a *Agent) writePIDFile() error {
	if a.config.PIDFilename == "" {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(a.config.PIDFilename), 0o755)
	if err == nil {
		err = renameio.WriteFile(a.config.PIDFilename, fmt.Appendln(nil, os.Getpid()), 0o644)
	}
	if err != nil {
		return fmt.Errorf("write pid_filename: %w", err)
	}
	return nil
}
