package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

// Status is how far an app is from its plan.
type Status struct {
	Wanted, Healthy int
	Busy            bool   // more will happen soon, with nobody's help
	Leaving         int    // instances that are to stop, and may still be routed
	Reason          string // why some slot has no healthy instance, if no crash is the cause
	Displacing      bool   // such a slot is served by an instance that should be replaced
}

// Instance is an instance as the API shows it, with how it ended.
type Instance struct {
	api.Instance
	ExitStatus int
	Wanted     bool // it is the plan's own, and no predecessor
}

// Report is an app at one moment.
type Report struct {
	Status
	Instances []Instance // every slot's, and the live ones that they replace
	Crashes   []Instance // the others whose files are kept, oldest first
	Ended     []Instance // the last crash of each slot, whether or not its files are kept
	Partial   bool       // this controller has just taken over, and some node has yet to say what it runs
	// Changed is closed when there may be something new.
	Changed <-chan struct{}
}

func (in *instance) view() Instance {
	view := Instance{ExitStatus: in.exitStatus, Instance: api.Instance{
		ID: in.id, Process: in.version.Process, Index: in.index, State: string(in.state), Node: in.node.id,
		Release: in.app.plan.release(in.version), Since: in.since, ExitDescription: in.exitDescription,
	}}
	if in.state == protocol.Born {
		view.State = string(protocol.Starting)
	}
	if in.node.silent {
		view.Reason = silentReason(in.node)
	}
	return view
}

func silentReason(n *node) string { return fmt.Sprintf("node %s has gone silent", n.id) }

// Report describes an app.
func (s *Scheduler) Report(id protocol.AppID) Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.apps[id]
	if a == nil {
		return Report{}
	}
	if a.changed == nil {
		a.changed = make(chan struct{})
	}
	report := Report{Status: a.status, Partial: s.recovering(), Changed: a.changed, Instances: make([]Instance, 0, len(a.instances))}
	held := make(map[slot]bool, len(a.instances))
	kept := map[string]Instance{}
	for in := range a.instances {
		at, view := slot{in.version, in.index}, in.view()
		if in.live() {
			view.Wanted, held[at] = a.plan.wants(in.version, in.index), true
			report.Instances = append(report.Instances, view.with(a.history[at]))
		} else if in.state == protocol.Crashed && !in.discard {
			kept[in.id] = view
		}
	}
	for _, group := range a.plan.Groups {
		for index := range group.Count {
			at := slot{group.Version, index}
			if h := a.history[at]; h != nil && h.crashes > 0 {
				last := h.last
				last.Wanted = true
				report.Ended = append(report.Ended, last)
			}
			if !held[at] {
				report.Instances = append(report.Instances, a.vacancy(at, kept))
			}
		}
	}
	for _, view := range kept {
		report.Crashes = append(report.Crashes, view)
	}
	slices.SortFunc(report.Crashes, func(a, b Instance) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(report.Instances, func(a, b Instance) int {
		return cmp.Or(CompareProcesses(a.Process, b.Process), a.Index-b.Index, a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID))
	})
	return report
}

// CompareProcesses puts web first.
func CompareProcesses(a, b string) int {
	key := func(process string) string {
		if process == api.ProcessWeb {
			return ""
		}
		return process
	}
	return cmp.Compare(key(a), key(b))
}

func (view Instance) with(h *history) Instance {
	if h != nil {
		view.Crashes, view.ExitDescription = h.crashes, h.last.ExitDescription
	}
	return view
}

// vacancy describes a slot with no live instance. If it shows a kept crash, it takes that from the map.
func (a *app) vacancy(at slot, kept map[string]Instance) Instance {
	view := Instance{Instance: api.Instance{Process: at.version.Process, Index: at.index, State: api.Waiting, Release: a.plan.release(at.version)}}
	h := a.history[at]
	if short := a.shortage[at.version.Process]; short != nil {
		view.Reason, view.Since = short.reason, short.since
	}
	if restart := h.restartAt(); time.Now().Before(restart) {
		view = h.last
		view.Flapping = true
		view.Reason = fmt.Sprintf("flapping: it crashed %d times, and is started again %s after the last", h.crashes, restart.Sub(h.lastAt))
		delete(kept, view.ID)
	}
	view.Wanted = true
	return view.with(h)
}
