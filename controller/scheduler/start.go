package scheduler

import (
	"slices"

	"dea/internal/api"
	"dea/internal/protocol"
)

func (p *pass) mayStart(group *Group, index int) bool {
	h := p.a.history[slot{group.Version, index}]
	switch {
	case h == nil:
		return true
	case group.Once:
		return !h.started
	case p.a.plan.Trial:
		return h.crashes == 0
	}
	return !p.before(h.restartAt())
}

func (p *pass) start(group *Group, index int, counts spread) bool {
	if p.shortage[group.Version.Process] != nil {
		return false
	}
	var n *node
	if !p.recovering {
		n = p.choose(group, counts)
	}
	if n == nil {
		p.noteShortage(group)
		return false
	}
	p.launch(group, index, n)
	counts.add(n)
	p.status.Busy = true
	return true
}

// restartServing keeps a trial that takes long from leaving the seat of a crashed or lost instance unserved.
func (p *pass) restartServing(group *Group) {
	for index := range group.Count {
		h := p.a.history[slot{group.Version, index}]
		if p.holder(group, index) != nil || p.recovering || p.before(h.restartAt()) {
			continue
		}
		if next := p.a.plan.group(group.Version.Process); next != nil && p.healthy(next, p.holder(next, index)) {
			continue
		}
		n := p.choose(group, newSpread())
		if n == nil {
			return
		}
		p.launch(group, index, n)
	}
}

func (p *pass) launch(group *Group, index int, n *node) {
	in := &instance{
		app: p.a, node: n, version: group.Version, index: index, size: group.size(),
		state: protocol.Born, since: p.now, noticed: p.now, routesRev: p.a.routesRev,
	}
	p.a.instances[in], n.pending[in] = true, true
	p.setFree(n, n.free.minus(in.size))
	clear(p.shortages)
	if group.Once {
		p.a.historyOf(slot{group.Version, index}).started = true
	}
	message := group.Start
	message.App, message.Version, message.Index, message.Partition = p.a.id, group.Version.String(), &index, p.partition
	message.URIs = []string{}
	if group.Version.Process == api.ProcessWeb {
		message.URIs = append(message.URIs, p.a.plan.URIs...)
	}
	p.out.Starts = append(p.out.Starts, Start{Node: n.id, Process: group.Version.Process, Message: message})
	p.before(p.now.Add(startLimit))
}

func (p *pass) noteShortage(group *Group) {
	short := &shortage{since: p.now}
	if earlier := p.a.shortage[group.Version.Process]; earlier != nil {
		short.since = earlier.since
	}
	found := p.verdictOn(group)
	short.reason = found.reason
	switch {
	case found.reason == awaitingNodes, found.reason == startsQueued: // their end brings us back here
		p.status.Busy = true
	case p.before(short.since.Add(roomPatience)), found.soon && (p.a.plan.Trial || group.Once):
		p.status.Busy = true
		p.locate()
		p.before(p.now.Add(askInterval))
	}
	p.before(p.fullUntil)
	if p.shortage == nil {
		p.shortage = map[string]*shortage{}
	}
	p.shortage[group.Version.Process], p.status.Reason = short, short.reason
}

// demand is all that the cause of a shortage depends on, besides the nodes.
type demand struct {
	size          room
	stack, labels string
}

type verdict struct {
	reason string
	soon   bool
}

// verdictOn looks at the nodes once for all the apps that wait for the same thing.
func (p *pass) verdictOn(group *Group) verdict {
	if p.recovering && slices.ContainsFunc(p.byRoom, (*node).heard) {
		return verdict{reason: awaitingNodes}
	}
	wanted := demand{group.size(), group.Start.Stack, group.Labels.String()}
	found, known := p.shortages[wanted]
	if !known {
		found.reason, found.soon = p.whyNoRoom(group)
		p.shortages[wanted] = found
	}
	return found
}
