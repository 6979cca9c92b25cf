package controller

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/protocol"
)

const (
	resizeLimit  = 10 * time.Second
	resizeAtOnce = 32
)

// growsInPlace is true if only one process type's memory changes, and upwards. Less memory takes a rollout, since a
// runtime sizes its heap when it starts, and only a fresh instance proves that the app still fits.
func growsInPlace(now state, next *release, name string, instances counts) bool {
	serving := now.serving()
	if serving == nil || now.record.Stopped || now.asleep() || instances.of(name) != now.record.Counts.of(name) {
		return false
	}
	before, after := serving.settings(name), next.settings(name)
	grows := after.MemoryMB > before.MemoryMB
	before.MemoryMB = after.MemoryMB
	return grows && before == after
}

// grow makes a release the app's with no restart, or else rolls it out. The caller has the app's turn.
func (op *operation) grow(now state, next *release, name string) error {
	if err := op.check(next); err != nil {
		return err
	}
	memoryMB := next.settings(name).MemoryMB
	if err := op.resize(name, memoryMB); err != nil {
		op.out.stepf("Replacing the instances, which cannot grow in place: %s", err)
		_ = op.resize(name, now.serving().settings(name).MemoryMB) // gives back the room of those that did grow
		return op.redeploy(now, next)
	}
	saved, err := op.save(op.app, *next)
	if err != nil {
		return err
	}
	grown := deployment{release: saved, counts: now.record.Counts, start: true, began: cmp.Or(now.record.Began, now.record.Release)}
	if err := op.adopt(grown, now.record.Run); err != nil {
		return err
	}
	// An instance that was restarted meanwhile has the old size.
	if op.resize(name, memoryMB) != nil {
		return op.redeploy(op.stateOf(op.app), saved)
	}
	op.out.stepf("%s now has %d MB, with no restart. If it sizes its heap from MEMORY_LIMIT, as Java does, run dea restart %s", name, memoryMB, op.app.name)
	return nil
}

func (op *operation) resize(name string, memoryMB int) error {
	byNode, all := op.scheduler.Running(op.app.id, name)
	if !all {
		return errors.New("not all are running on a node that can resize them")
	}
	var asking errgroup.Group
	asking.SetLimit(resizeAtOnce)
	for node, ids := range byNode {
		asking.Go(func() error {
			resize := protocol.Resize{Filter: protocol.Filter{App: op.app.id, Instances: ids}, MemoryMB: memoryMB}
			if err := op.askNode(op.leader.ctx, protocol.SubjectResize(node), resize, resizeLimit); err != nil {
				return fmt.Errorf("node %.8s: %w", node, err)
			}
			return nil
		})
	}
	return asking.Wait()
}
