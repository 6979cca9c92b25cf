package dea

import (
	"errors"
	"fmt"
	"time"

	"dea/internal/protocol"
	"dea/internal/wait"
)

// discardLimit is how long a clean-up waits for crashes to let go of their droplets.
const discardLimit = time.Minute

func (a *Agent) onCommand(command protocol.NodeCommand, reply string) {
	a.config.Log.Info("commanded", "action", command.Action)
	answer := func(err error) { a.config.Bus.Send(reply, protocol.OutcomeOf(err)) }
	switch command.Action {
	case protocol.NodeClean:
		a.working.Go(func() { answer(a.clean()) })
	case protocol.NodeRotateKey:
		answer(a.rotateKey())
	case protocol.NodeShutdown:
		answer(nil)
		wait.Nudge(a.shutdown)
	}
}

func (a *Agent) clean() error {
	var discarded []string
	for _, in := range a.instances.all() {
		if in.Discard(); in.Discarded() {
			discarded = append(discarded, in.Record().ID)
		}
	}
	deadline := time.Now().Add(discardLimit)
	for _, id := range discarded {
		for a.instances.get(id) != nil && a.work.Err() == nil && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return errors.Join(a.node.Droplets.Purge(), a.node.Stacks.Sweep())
}

func (a *Agent) onResize(resize protocol.Resize, reply string) {
	var err error
	for _, in := range a.instances.matching(resize.Filter) {
		if record := in.Record(); record.Live() && err == nil {
			held := a.instances.reservationOf(record.ID)
			err = in.Resize(resize.MemoryMB, func(memoryMB int) error {
				if !a.capacity.reserveMemory(held, memoryMB) {
					return fmt.Errorf("there is no room for an instance to grow to %d MB", memoryMB)
				}
				return nil
			})
		}
	}
	a.announcer.roomChanged()
	a.config.Bus.Send(reply, protocol.OutcomeOf(err))
}
