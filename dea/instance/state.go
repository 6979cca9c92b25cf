package instance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"dea/internal/protocol"
)

// next is every legal move. Stopped and Crashed are final: the agent restarts nothing.
var next = map[protocol.State][]protocol.State{
	protocol.Born:       {protocol.Starting, protocol.Resuming, protocol.Crashed},
	protocol.Resuming:   {protocol.Starting, protocol.Running, protocol.Evacuating, protocol.Stopping, protocol.Crashed},
	protocol.Starting:   {protocol.Running, protocol.Evacuating, protocol.Stopping, protocol.Crashed},
	protocol.Running:    {protocol.Evacuating, protocol.Stopping, protocol.Crashed},
	protocol.Evacuating: {protocol.Stopping, protocol.Crashed},
	protocol.Stopping:   {protocol.Stopped},
}

// ErrTransition refuses an illegal move.
var ErrTransition = errors.New("illegal move")

// Change is one step in an instance's life: a move, or an edit within a state.
type Change struct{ Before, After *Record }

// Entered says whether the change is a move into the state.
func (c Change) Entered(state protocol.State) bool {
	return c.After.State == state && c.Before.State != state
}

// Hook hears of each change, in order, before the next can happen. It must not change the same instance.
type Hook func(*Instance, Change)

// edit is the only way that a record changes. Records are never modified once others can see them.
func (in *Instance) edit(work func(*Record) error) error {
	in.changing.Lock()
	defer in.changing.Unlock()
	before := in.record.Load()
	after := *before
	if err := work(&after); err != nil {
		return err
	}
	in.record.Store(&after)
	for _, hook := range in.node.Hooks {
		hook(in, Change{before, &after})
	}
	return nil
}

// Settled shows the record between changes: the last one's hooks have run, and the next waits for look to return.
func (in *Instance) Settled(look func(*Record)) {
	in.changing.Lock()
	defer in.changing.Unlock()
	look(in.Record())
}

func (r *Record) moveTo(state protocol.State) error {
	if !slices.Contains(next[r.State], state) {
		return fmt.Errorf("%s to %s: %w", r.State, state, ErrTransition)
	}
	r.State, r.Since = state, time.Now()
	return nil
}

func (in *Instance) moveTo(state protocol.State) error {
	return in.edit(func(r *Record) error { return r.moveTo(state) })
}

// end moves towards the instance's end. The first reason given stays.
func (r *Record) end(state protocol.State, ending Ending) error {
	if r.Ending != nil {
		ending.Reason = r.Ending.Reason
	}
	r.Ending = &ending
	return r.moveTo(state)
}
