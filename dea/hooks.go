package dea

import (
	"slices"
	"time"

	"dea/dea/instance"
	"dea/internal/protocol"
)

// hooks is all that follows from an instance's changes, in order. State is saved before it is announced, and a
// router hears of a change before the controller that acts on it.
func (a *Agent) hooks() []instance.Hook {
	return []instance.Hook{a.saveChange, a.endpoints.noteChange, a.routeChange, a.keepCrash, a.reportExit, a.member.noteChange, a.beatAfterMove, a.countExit}
}

func (a *Agent) saveChange(_ *instance.Instance, change instance.Change) {
	switch change.After.State {
	case protocol.Resuming, protocol.Stopped: // what is saved already leads to the same end
	default:
		// A start waits for no file until it has a route or an exit to announce.
		a.saved.save(change.After, change.After.Healthy || change.After.Ending != nil)
	}
}

func (a *Agent) routeChange(_ *instance.Instance, change instance.Change) {
	before, after := change.Before, change.After
	send := func(subject string, uris []string) { a.config.Bus.Send(subject, a.announcer.registration(after, uris)) }
	// An instance that an earlier agent routed comes to us RESUMING.
	wasRouted := before.Routed() || before.State == protocol.Resuming && before.Healthy && before.Container.Port != 0 && !after.Routed()
	switch {
	case !wasRouted && after.Routed():
		send(protocol.SubjectRegister, after.URIs)
	case wasRouted && !after.Routed():
		send(protocol.SubjectUnregister, before.URIs)
	case wasRouted:
		if added := without(after.URIs, before.URIs); len(added) > 0 {
			send(protocol.SubjectRegister, added)
		}
		if removed := without(before.URIs, after.URIs); len(removed) > 0 {
			send(protocol.SubjectUnregister, removed)
		}
	}
}

func without(list, others []string) []string {
	set := make(map[string]bool, len(others))
	for _, other := range others {
		set[other] = true
	}
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return set[item] })
}

// keepCrash frees a crash's memory, and lets it take the place of the last crash at its index.
func (a *Agent) keepCrash(in *instance.Instance, change instance.Change) {
	if !change.Entered(protocol.Crashed) {
		return
	}
	crash := change.After
	if held := a.instances.reservationOf(crash.ID); held != nil {
		a.capacity.resize(held, holding(in))
		a.announcer.roomFreed()
	}
	for _, other := range a.instances.matching(protocol.Filter{App: crash.App, Indices: []int{crash.Index}}) {
		if record := other.Record(); other != in && record.Process == crash.Process && !record.Since.After(crash.Since) {
			other.Discard()
		}
	}
}

func (a *Agent) reportExit(_ *instance.Instance, change instance.Change) {
	record := change.After
	if change.Before.Ending != nil || record.Ending == nil {
		return
	}
	exited := protocol.Exited{
		Instance: record.Instance, Agent: a.ID(),
		Reason: record.Ending.Reason, Status: record.Ending.Status, Description: record.Ending.Description,
	}
	if record.State == protocol.Crashed {
		exited.CrashTimestamp = record.Since.Unix()
	}
	a.config.Bus.Send(protocol.SubjectExited, exited)
}

// startingLag keeps a heartbeat, which lists every instance, from taking the core from a start of a few milliseconds.
const startingLag = 20 * time.Millisecond

func (a *Agent) beatAfterMove(_ *instance.Instance, change instance.Change) {
	switch {
	case change.Entered(protocol.Starting):
		a.announcer.beatSoon.nudge(max(a.member.Lag(), startingLag))
	case change.Before.State != change.After.State || change.Before.Version != change.After.Version:
		a.announcer.beatSoon.nudge(a.member.Lag())
	}
}
