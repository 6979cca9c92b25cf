// Package promise builds pipelines from named steps. A promise does nothing until it is resolved, settles once,
// and may be resolved from any number of goroutines. A combinator returns only after the children it cancelled.
package promise

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Promise is one step, or a combination of steps. Within and Undo must be called before it is resolved.
type Promise struct {
	name     string // empty for a combination
	work     func(context.Context) error
	children []*Promise
	limit    time.Duration
	undo     func(context.Context) error

	mu      sync.Mutex
	started bool
	settled chan struct{}
	err     error
	took    time.Duration

	undoOnce sync.Once
}

// StepError names the step that failed.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return e.Step + ": " + e.Err.Error() }
func (e *StepError) Unwrap() error { return e.Err }

// TimeoutError is the cause with which Within cancels a step.
type TimeoutError struct{ Limit time.Duration }

func (e *TimeoutError) Error() string { return fmt.Sprintf("not done within %s", e.Limit) }

// New makes a step. The work must return soon after its context ends, and clean up after itself if it fails.
func New(name string, work func(context.Context) error) *Promise {
	return &Promise{name: name, work: work, settled: make(chan struct{})}
}

// Within limits the promise's time, counted from when it begins. Zero means no limit.
func (p *Promise) Within(limit time.Duration) *Promise {
	p.limit = limit
	return p
}

// Undo sets what takes back the promise's work, should it succeed and its pipeline fail.
func (p *Promise) Undo(undo func(context.Context) error) *Promise {
	p.undo = undo
	return p
}

// Resolve does the work the first time it is called; other calls wait for that result.
// On failure, the steps that had succeeded are undone, last first, before it returns.
func (p *Promise) Resolve(ctx context.Context) error {
	err := p.settle(ctx)
	if _, failure := p.outcome(); failure == nil {
		return err // success, or a waiter that gave up: the pipeline itself has not failed
	}
	return errors.Join(err, p.rollBack(context.WithoutCancel(ctx)))
}

func (p *Promise) settle(ctx context.Context) error {
	p.mu.Lock()
	first := !p.started
	p.started = true
	p.mu.Unlock()
	if first {
		began := time.Now()
		p.err = p.run(ctx)
		p.took = time.Since(began)
		close(p.settled)
	}
	if settled, err := p.outcome(); settled {
		return err
	}
	select {
	case <-p.settled:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *Promise) outcome() (settled bool, err error) {
	select {
	case <-p.settled:
		return true, p.err
	default:
		return false, nil
	}
}

func (p *Promise) run(ctx context.Context) error {
	if p.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.limit, &TimeoutError{p.limit})
		defer cancel()
	}
	err := ctx.Err()
	if err == nil {
		err = p.intercepted(ctx)
	}
	if err == nil || p.name == "" {
		return err
	}
	// "context canceled" tells nobody anything: give the reason for it.
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = context.Cause(ctx)
	}
	return &StepError{Step: p.name, Err: err}
}

// undoLimit bounds each undo, which outlives the cancelled context of its pipeline.
const undoLimit = time.Minute

func (p *Promise) rollBack(ctx context.Context) error {
	var errs []error
	if settled, err := p.outcome(); settled && err == nil && p.undo != nil {
		p.undoOnce.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, undoLimit)
			defer cancel()
			if err := p.undo(ctx); err != nil {
				errs = append(errs, fmt.Errorf("undo %s: %w", p.name, err))
			}
		})
	}
	for i := len(p.children) - 1; i >= 0; i-- {
		errs = append(errs, p.children[i].rollBack(ctx))
	}
	return errors.Join(errs...)
}
