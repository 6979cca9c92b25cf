package container

import (
	"context"
	"errors"
	"time"
)

// Claim gives a running, empty container. With the pool warm it takes a fraction of a millisecond; otherwise the
// container is built now, by the code that fills the pool.
func (r *Runtime) Claim(ctx context.Context, spec Spec) (*Container, error) {
	r.lastClaim.Store(new(time.Now()))
	c, err := r.take(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := c.assign(spec); err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (r *Runtime) take(ctx context.Context, spec Spec) (*Container, error) {
	pool := r.pool
	if usual, err := r.config.Stacks.Get(""); err != nil || usual.Tree != spec.Stack.Tree {
		pool = nil
	}
	for {
		var c *Container
		select {
		case c = <-pool:
		default:
			select {
			case c = <-pool:
			case r.builders <- struct{}{}:
				defer func() { <-r.builders }()
				return r.build(spec.Stack, diskSizeOf(spec.Limits))
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
		select {
		case r.taken <- struct{}{}:
		default:
		}
		if c.tree == spec.Stack.Tree && c.alive() {
			return c, nil
		}
		r.background.Go(func() { r.discard(c) })
	}
}

func (r *Runtime) discard(c *Container) {
	if err := c.Destroy(); err != nil {
		r.config.Log.Error("an unused container was not removed", "error", err)
	}
}

// Ready is how many containers wait in the pool.
func (r *Runtime) Ready() int { return len(r.pool) }

// After a claim the refill leaves the cores to the app that is starting, unless the pool is running low.
const refillPause = 50 * time.Millisecond

func (r *Runtime) refill(ctx context.Context) {
	for retry := time.Second; ctx.Err() == nil; {
		var wake <-chan time.Time
		pause := refillPause - time.Since(*r.lastClaim.Load())
		switch {
		case len(r.pool) == cap(r.pool):
		case pause > 0 && len(r.pool) >= cap(r.pool)/4:
			wake = time.After(pause)
		default:
			c, err := r.buildForPool()
			if err == nil {
				r.pool <- c
				retry = time.Second
				continue
			}
			r.config.Log.Error("the pool could not be refilled", "error", err)
			wake, retry = time.After(retry), min(2*retry, time.Minute)
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-r.taken:
		}
	}
}

func (r *Runtime) buildForPool() (*Container, error) {
	usual, err := r.config.Stacks.Get("")
	if err != nil {
		return nil, err
	}
	r.builders <- struct{}{}
	defer func() { <-r.builders }()
	return r.build(usual, diskSizeOf(r.config.PoolLimits))
}
