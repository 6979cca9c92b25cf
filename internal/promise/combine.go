package promise

import (
	"context"
	"sync"
)

// Serial runs the steps in order and stops at the first failure.
func Serial(steps ...*Promise) *Promise {
	return combine(steps, func(ctx context.Context) error {
		for _, step := range steps {
			if err := step.settle(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// Parallel runs the steps together. The first failure cancels the rest and is the result.
func Parallel(first *Promise, others ...*Promise) *Promise {
	return combine(append([]*Promise{first}, others...), func(ctx context.Context) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var (
			once    sync.Once
			failure error
			running sync.WaitGroup
		)
		settle := func(step *Promise) {
			if err := step.settle(ctx); err != nil {
				once.Do(func() {
					failure = err
					cancel(err)
				})
			}
		}
		for _, step := range others {
			running.Go(func() { settle(step) })
		}
		settle(first)
		running.Wait()
		return failure
	})
}

func combine(steps []*Promise, work func(context.Context) error) *Promise {
	p := New("", work)
	p.children = steps
	return p
}

// Tolerate reports a step's failure, and lets the pipeline go on unless that has been cancelled.
func Tolerate(step *Promise, report func(error)) *Promise {
	return combine([]*Promise{step}, func(ctx context.Context) error {
		if err := step.settle(ctx); err != nil && ctx.Err() == nil {
			report(err)
		}
		return context.Cause(ctx)
	})
}
