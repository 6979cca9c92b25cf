package dea

import (
	"fmt"

	"dea/dea/instance"
	"dea/internal/protocol"
)

// maxInstances counts crashes too, since each keeps a container.
const maxInstances = 2000

func (a *Agent) start(order protocol.Start, staged *reservation) {
	a.admit(order, staged, instance.New)
}

// admit returns nil if the order is ignored. Capacity is reserved before any work begins; a staging's reservation,
// if one is given, passes to the instance, so that nothing can take the room in between.
func (a *Agent) admit(order protocol.Start, staged *reservation, create func(*instance.Node, protocol.Start) *instance.Instance) *instance.Instance {
	a.instances.admitting.Lock()
	defer a.instances.admitting.Unlock()
	if a.announcer.saidGoodbye() {
		a.config.Log.Warn("start ignored: the agent is leaving", "app", order.App, "index", *order.Index)
		return nil
	}
	// One that an earlier agent was evacuating is there to be replaced.
	same := protocol.Filter{App: order.App, Version: order.Version, Indices: []int{*order.Index}, States: []protocol.State{protocol.Starting, protocol.Running}}
	if len(a.instances.matching(same)) > 0 {
		a.config.Log.Info("start ignored: the instance is already here", "app", order.App, "index", *order.Index)
		return nil
	}
	full := a.instances.count() >= maxInstances && !a.discardOldestCrash(0)
	in := create(a.node, order)
	held, refusal := &reservation{}, ""
	switch {
	case a.config.OnlyProductionApps && !order.Prod:
		refusal = "failed to start: this agent runs only production apps"
	case full:
		refusal = fmt.Sprintf("Not enough instance resource available: the node has its limit of %d.", maxInstances)
	case a.member.startsFull():
		refusal = "Not enough start resource available: the node is at its limit of starts under way."
	default:
		if short := a.capacity.reserve(held, resources{order.Limits.MemoryMB, order.Limits.DiskMB}, staged); short != "" {
			refusal = fmt.Sprintf("Not enough %s resource available.", short)
		}
	}
	a.instances.add(in, held)
	if refusal == "" {
		in.Start()
	} else {
		in.Refuse(refusal)
	}
	if full {
		in.Discard()
	}
	a.run(in, held)
	return in
}

// resume takes what the instance has, room or no room.
func (a *Agent) resume(saved resumable) {
	in := instance.Resume(a.work, a.node, saved.record, saved.box)
	held := &reservation{}
	a.capacity.resize(held, holding(in))
	a.instances.add(in, held)
	a.run(in, held)
}

func (a *Agent) run(in *instance.Instance, held *reservation) {
	a.working.Go(func() {
		if !in.Run(a.work) {
			return
		}
		a.saved.forget(in.Record().ID)
		a.capacity.resize(held, resources{})
		a.instances.remove(in)
		a.member.Drop(in.Record().ID)
		a.announcer.roomFreed()
	})
}

// holding is what an instance needs in its present state. A crash has only its files.
func holding(in *instance.Instance) resources {
	record := in.Record()
	if record.State != protocol.Crashed {
		return resources{record.Limits.MemoryMB, record.Limits.DiskMB}
	}
	if box, _ := in.Files(); box != nil {
		return resources{diskMB: record.Limits.DiskMB}
	}
	return resources{}
}
