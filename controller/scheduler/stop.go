package scheduler

import (
	"slices"

	"dea/internal/protocol"
)

// stopExtras ends the instances whose seat is gone. During a trial, those of the serving release stay.
func (p *pass) stopExtras() {
	for at, instances := range p.seats {
		group := p.a.plan.group(at.process)
		if p.a.plan.Trial || group != nil && at.index < group.Count {
			continue
		}
		for _, in := range instances {
			if !p.stop(in) {
				p.status.Leaving++
			}
		}
	}
}

// stop fails for an instance that its node has not yet named. The heartbeat that does brings us back here.
func (p *pass) stop(in *instance) bool {
	if in.id == "" {
		return false
	}
	in.node.returning = append(in.node.returning, loan{id: in.id, size: in.size, due: p.now.Add(stopLimit)})
	p.sendStop(in)
	if !in.node.silent {
		p.status.Leaving++
	}
	return true
}

func (p *pass) sendStop(in *instance) {
	in.stopSent = p.now
	p.stops.add(in)
	p.before(p.now.Add(repeatStop))
}

// discardCrashes keeps one crash for each seat of the releases that matter.
func (p *pass) discardCrashes() {
	type place struct {
		seat
		release int
	}
	newest := map[place]*instance{}
	var crashed []*instance
	for in := range p.a.instances {
		if in.state != protocol.Crashed {
			continue
		}
		crashed = append(crashed, in)
		at := place{seat{in.version.Process, in.index}, in.version.Release}
		if !in.discard && (newest[at] == nil || in.since.After(newest[at].since)) {
			newest[at] = in
		}
	}
	var ids idsByNode
	for _, in := range crashed {
		in.discard = in != newest[place{seat{in.version.Process, in.index}, in.version.Release}] ||
			!slices.Contains(p.a.plan.KeepCrashesOf, p.a.plan.release(in.version))
		if in.discard && p.now.Sub(in.stopSent) >= repeatStop {
			in.stopSent = p.now
			ids.add(in)
		}
	}
	p.orderStops(ids, protocol.Stop{Filter: protocol.Filter{States: []protocol.State{protocol.Crashed}}})
}

// idsByNode holds instances' ids under their nodes' addresses.
type idsByNode map[string][]string

func (ids *idsByNode) add(in *instance) {
	if *ids == nil {
		*ids = idsByNode{}
	}
	(*ids)[in.node.address()] = append((*ids)[in.node.address()], in.id)
}

func (p *pass) orderStops(ids idsByNode, stop protocol.Stop) {
	for address, instances := range ids {
		stop.App, stop.Instances = p.a.id, instances
		p.out.Stops = append(p.out.Stops, Stop{Node: address, Message: stop})
	}
}
