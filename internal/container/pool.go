package container

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/stack"
	"dea/internal/wait"
)

// Claim gives a running, empty container. With the pool warm it takes a fraction of a millisecond; otherwise the
// container is built now, by the code that fills the pool.
func (r *Runtime) Claim(ctx context.Context, spec Spec) (*Container, error) {
	defer r.wakeRefill()
	c, err := r.take(ctx, spec.Stack, diskSizeOf(spec.Limits))
	if err != nil {
		return nil, err
	}
	r.demand.note(spec)
	if err := c.assign(spec); err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (r *Runtime) wakeRefill() { wait.Nudge(r.taken) }

// take gives a container and its disk.
func (r *Runtime) take(ctx context.Context, st *stack.Stack, size diskSize) (c *Container, err error) {
	if c = r.takeReady(st); c == nil {
		select {
		case r.builders <- struct{}{}:
			defer func() { <-r.builders }()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		c = r.takeReady(st) // the refill may have made one while we waited
	}
	var making errgroup.Group
	if c == nil {
		making.Go(func() (err error) {
			c, err = r.build(st)
			return err
		})
	}
	d, ready := r.readyDisks.take(size)
	if !ready {
		d, err = r.disks.make(size)
	}
	if buildErr := making.Wait(); buildErr != nil {
		if d != nil {
			d.close()
		}
		return nil, buildErr
	}
	if c.disk = d; err != nil {
		return nil, errors.Join(err, c.Destroy())
	}
	return c, nil
}

func (r *Runtime) takeReady(st *stack.Stack) *Container {
	for {
		c, ok := r.containers.take(st.Tree)
		if !ok || c.alive() {
			return c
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
func (r *Runtime) Ready() int { return r.containers.count() }

// Below this share of the pool, the refill no longer waits for starts.
const lowShare = 0.25

func (r *Runtime) refill(ctx context.Context) {
	for retry := time.Second; ctx.Err() == nil; {
		rest, err := r.restock()
		if err == nil {
			retry = time.Second
		} else {
			r.config.Log.Error("the pool could not be refilled", "error", err)
			r.demand.forget() // or one stack or size that cannot be made would hold up all the others
			rest, retry = retry, min(2*retry, time.Minute)
		}
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		case <-r.taken:
		}
	}
}

// restock takes one step towards what is wanted, and says how long the next may wait.
func (r *Runtime) restock() (rest time.Duration, err error) {
	pause := r.demand.pause()
	containers, stacks, err := r.demand.wantedContainers()
	if err != nil {
		return 0, err
	}
	disks := r.demand.wantedDisks()
	tree, containerShare := r.containers.scarcest(containers)
	size, diskShare := r.readyDisks.scarcest(disks)
	if pause > 0 && containerShare >= lowShare {
		return min(pause, launchPause), nil // a home that is mounted shortens it
	}
	if err := r.trim(containers, disks); err != nil {
		return 0, err
	}
	switch {
	case diskShare < containerShare:
		made, err := r.disks.make(size)
		if err == nil {
			r.readyDisks.put(size, made)
		}
		return 0, err
	case containerShare < 1:
		r.builders <- struct{}{}
		defer func() { <-r.builders }()
		made, err := r.build(stacks[tree])
		if err == nil {
			r.containers.put(tree, made)
		}
		return 0, err
	}
	return maintenanceInterval, nil // a stack may change with no claim
}

// teardownWidth is well above the number of cores, because a tear-down mostly waits for the kernel.
const teardownWidth = 32

// trim destroys what is in the pool beyond these numbers.
func (r *Runtime) trim(containers map[string]int, disks map[diskSize]int) error {
	var group errgroup.Group
	group.SetLimit(teardownWidth)
	for _, c := range r.containers.trim(containers) {
		group.Go(c.Destroy)
	}
	for _, d := range r.readyDisks.trim(disks) {
		group.Go(func() error { d.close(); return nil })
	}
	return group.Wait()
}
