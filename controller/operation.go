package controller

import (
	"context"
	"net/http"
)

// operation is one change to an app, made on its request's goroutine. A client that leaves does not end it: half a
// rollout helps nobody.
type operation struct {
	*leader
	app    *app
	caller *caller
	out    *stream
	// ctx ends when the app is stopped or deleted, or a newer push supersedes this one.
	ctx context.Context
	// firm is ctx but for the newer push, which must not cut a migration short.
	firm context.Context

	isPush           bool
	abort, supersede context.CancelCauseFunc
}

var errSuperseded = refusef(http.StatusConflict, "a newer push of the same app took over")

// begin must be followed by end. A push supersedes those that began before it.
func (l *leader) begin(who *caller, a *app, out *stream, isPush bool) *operation {
	op := &operation{leader: l, app: a, caller: who, out: out, isPush: isPush}
	op.firm, op.abort = context.WithCancelCause(l.ctx)
	op.ctx, op.supersede = context.WithCancelCause(op.firm)
	l.mu.Lock()
	defer l.mu.Unlock()
	for other := range a.operations {
		if isPush && other.isPush {
			other.supersede(errSuperseded)
		}
	}
	a.operations[op] = true
	return op
}

func (op *operation) end() {
	op.abort(nil)
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.app.operations, op)
}

// abortOthers clears the way for a stop or a delete, which then cannot be aborted itself.
func (op *operation) abortOthers(cause error) {
	op.mu.Lock()
	defer op.mu.Unlock()
	delete(op.app.operations, op)
	for other := range op.app.operations {
		other.abort(cause)
	}
}

// acquire takes one of the app's tokens.
func (op *operation) acquire(ctx context.Context, token chan struct{}) error {
	select {
	case token <- struct{}{}:
	default:
		op.out.stepf("Waiting for an earlier change to %s", op.app.name)
		select {
		case token <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if ctx.Err() != nil {
		<-token
		return context.Cause(ctx)
	}
	return nil
}

// inTurn runs change while no other operation changes the app's releases, counts or whether it runs.
func (op *operation) inTurn(change func(now state) error) error {
	if err := op.acquire(op.ctx, op.app.turn); err != nil {
		return err
	}
	defer func() { <-op.app.turn }()
	now := op.stateOf(op.app)
	if now.deleted {
		return errNoApp(op.app.name)
	}
	defer op.prune(op.app)
	return change(now)
}
