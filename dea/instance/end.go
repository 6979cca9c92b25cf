package instance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"dea/internal/metrics"
	"dea/internal/promise"
	"dea/internal/protocol"
)

const (
	stopGrace   = 10 * time.Second // between SIGTERM and SIGKILL
	scriptLimit = time.Minute
	killLimit   = 10 * time.Second // for dea-init to answer; past it, destroying the container does the rest

	maxDescription = 480 // it rides in every heartbeat
)

// stop leaves an empty container. No step that fails can keep the app alive.
func (in *Instance) stop(ctx context.Context) {
	if in.app == nil {
		return
	}
	<-in.told.Done() // it follows the move at once
	order, _ := errors.AsType[stopOrder](context.Cause(in.told))
	pipeline := promise.Serial(
		in.regardless(promise.New("close port", in.closePort)),
		in.regardless(promise.New("drain", func(ctx context.Context) error { return in.drain(ctx, order.drain) })),
		in.regardless(in.script("before_stop", in.node.Scripts.BeforeStop)),
		in.regardless(promise.New("terminate", in.terminate).Within(stopGrace+killLimit)),
		in.regardless(in.script("after_stop", in.node.Scripts.AfterStop)),
	)
	if metrics.Resolve(ctx, "stop", pipeline) == nil {
		in.log.Info("stopped", "took", pipeline)
	}
}

func (in *Instance) regardless(step *promise.Promise) *promise.Promise {
	return promise.Tolerate(step, func(err error) { in.log.Warn("the stop goes on past a failure", "error", err) })
}

func (in *Instance) closePort(context.Context) error { return in.box.ClosePort() }

// drain waits for the routers, which have been told, to finish their requests and hang up.
func (in *Instance) drain(ctx context.Context, limit time.Duration) error {
	for began := time.Now(); time.Since(began) < limit && !in.node.Hurry.Load(); {
		if sockets, err := in.box.Sockets(); err != nil || sockets.Serving == 0 {
			return err
		}
		if err := in.pause(ctx, min(time.Millisecond+time.Since(began)/4, 250*time.Millisecond)); err != nil {
			return nil // the app or the agent is leaving anyway
		}
	}
	return nil
}

func (in *Instance) terminate(ctx context.Context) error {
	if err := in.box.Stop(ctx, stopGrace); err != nil {
		return err
	}
	return in.awaitExit(ctx)
}

func (in *Instance) awaitExit(ctx context.Context) error {
	if in.app == nil {
		return nil
	}
	select {
	case <-in.app.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// fail makes the instance a crash: nothing of it runs, and its log ends with the cause.
func (in *Instance) fail(ctx context.Context, cause error) {
	status, description := in.explain(cause)
	succeeded := status == 0 && in.Record().Process == "release" // which the protocol can only call a crash
	if in.app != nil && !succeeded {
		description = in.withTroubles(description, in.box, in.box.LastWords())
	}
	if in.box != nil {
		ctx, cancel := context.WithTimeout(ctx, killLimit)
		defer cancel()
		portErr := in.box.ClosePort()
		if !errors.Is(cause, errExited) && (in.box.KillAll(ctx) != nil || in.awaitExit(ctx) != nil) {
			portErr = errors.Join(portErr, in.box.Destroy()) // its files are lost, but it must not run on
		}
		if !succeeded {
			portErr = errors.Join(portErr, in.box.Remark(description))
		}
		if portErr != nil {
			in.log.Warn("a crash was not tidied", "error", portErr)
		}
	}
	if !succeeded {
		in.log.Warn("crashed", "status", status, "cause", description)
	}
	in.crash(status, description)
}

func (in *Instance) crash(status int, description string) {
	if len(description) > maxDescription {
		description = strings.ToValidUTF8(description[:maxDescription], "") + "..."
	}
	_ = in.edit(func(r *Record) error { // a stop that came first wins
		if in.box != nil {
			in.noteContainer(r)
		}
		return r.end(protocol.Crashed, Ending{Reason: protocol.ReasonCrashed, Status: status, Description: description})
	})
}

// explain begins with the original DEA's words where it had some, since controllers look for them.
func (in *Instance) explain(cause error) (status int, description string) {
	probe, probeFailed := errors.AsType[*probeError](cause)
	status = notExited
	var signal int
	if in.app != nil && in.app.Exit() != nil {
		status, signal = in.app.Exit().Status, in.app.Exit().Signal
	}
	switch {
	case status != 0 && in.killedForMemoryLately():
		return status, fmt.Sprintf("out of memory: the app passed its limit of %d MB; give it more with -m", in.Record().Limits.MemoryMB)
	case probeFailed:
		return status, probe.Error()
	case errors.Is(cause, errNoCommand):
		return status, errNoCommand.Error()
	case !errors.Is(cause, errExited):
		return status, "failed to start: " + cause.Error()
	case status == notExited:
		return status, "cannot be determined: the container was killed"
	case signal != 0:
		return status, fmt.Sprintf("app instance exited on signal %d (%s)", signal, syscall.Signal(signal))
	default:
		return status, fmt.Sprintf("app instance exited with status %d%s", status, statusHints[status])
	}
}

// statusHints are for those that a shell gives a meaning.
var statusHints = map[int]string{
	126: "; a command could not be run: make it executable with chmod +x, and push again",
	127: "; a command was not found: check the start command, and that the build installs it",
}
