package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"dea/internal/api"
	"dea/internal/protocol"
)

// Nodes lists by id those that have not been given up.
func (s *Scheduler) Nodes() []api.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.describeAll(s.present())
}

// FindNodes lists those with this name or id, or if there are none, those whose id begins so. It looks among the
// absent too, unless another node has taken the name.
func (s *Scheduler) FindNodes(name string) []api.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	var begun []*node
	for _, nodes := range [][]*node{s.present(), s.absent()} {
		var exact []*node
		for _, n := range nodes {
			if n.id == name || strings.EqualFold(n.name(), name) {
				exact = append(exact, n)
			} else if strings.HasPrefix(n.id, name) {
				begun = append(begun, n)
			}
		}
		if len(exact) > 0 {
			return s.describeAll(exact)
		}
	}
	return s.describeAll(begun)
}

// AllNodes is Nodes with the absent.
func (s *Scheduler) AllNodes() []api.Node { return s.FindNodes("") }

func (n *node) present() bool { return n != nil && n.heard() && (!n.leaving || n.live() > 0) }

func (s *Scheduler) present() []*node {
	return slices.DeleteFunc(slices.Clone(s.byRoom), func(n *node) bool { return !n.present() })
}

func (s *Scheduler) describeAll(nodes []*node) []api.Node {
	views := []api.Node{}
	for _, n := range nodes {
		views = append(views, s.describe(n))
	}
	slices.SortFunc(views, func(a, b api.Node) int { return strings.Compare(a.ID, b.ID) })
	return views
}

func (n *node) name() string {
	if n.session == nil {
		return n.id
	}
	return cmp.Or(n.session.facts.Name, n.id)
}

func (n *node) live() (count int) {
	for _, in := range n.instances {
		if in.live() {
			count++
		}
	}
	return count
}

// stopping counts from the moment that a stop is sent until the node says that it is over.
func (n *node) stopping() (count int) {
	for _, in := range n.instances {
		if !in.live() && in.state != protocol.Crashed {
			count++
		}
	}
	if n.session != nil {
		count += n.session.status.Stopping
	}
	return count
}

func (n *node) state() (state api.NodeState, reason string) {
	switch {
	case n.silent:
		return api.NodeSilent, ""
	case n.leaving:
		return api.NodeLeaving, ""
	case n.settings.Drained && n.live()+n.stopping()+len(n.pending)+len(n.builds)+len(n.oneOffs) > 0:
		return api.NodeDraining, ""
	case n.refused != "":
		return api.NodeRefused, n.refused
	case n.settings.Drained:
		return api.NodeDrained, ""
	case n.unhealthy() != "":
		return api.NodeUnhealthy, n.unhealthy()
	}
	return api.NodeReady, ""
}

func (s *Scheduler) describe(n *node) api.Node {
	view := api.Node{
		ID: n.id, Name: n.name(), IP: n.advert.IP, Zone: n.zone(), Labels: protocol.Labels{}, Stacks: append([]string{}, n.advert.Stacks...),
		Stages: len(n.stacks) > 0, FreeMemoryMB: max(n.free.memoryMB, 0), Settings: s.rules.Nodes[n.id], LastSeen: n.lastSeen,
		Instances: n.live(), Starting: n.starting + len(n.pending), Stopping: n.stopping(), Builds: len(n.builds), Runs: len(n.oneOffs),
	}
	if view.State, view.Reason = n.state(); view.State == api.NodeDraining {
		view.Reason = n.whyStuck()
	}
	if n.advert.DiskMB != nil {
		view.FreeDiskMB = new(max(n.free.diskMB, 0))
	}
	if n.session != nil {
		facts, status := n.session.facts, n.session.status
		view.Version, view.Usage, view.MemoryMB, view.DiskMB = facts.Version, status.Usage, &status.Total.MemoryMB, &status.Total.DiskMB
		if facts.Labels != nil {
			view.Labels = facts.Labels
		}
	}
	return view
}

// whyStuck is empty until all that can leave the node has left.
func (n *node) whyStuck() (reason string) {
	if n.stopping() > 0 {
		return ""
	}
	for _, in := range n.instances {
		a, group := in.app, in.app.plan.group(in.version.Process)
		switch {
		case !in.live():
		case a.status.Busy || group == nil:
			return ""
		default:
			cause := cmp.Or(a.status.Reason, "its replacement keeps crashing")
			reason = max(reason, fmt.Sprintf("%s cannot move: %s", group.Start.Name, cause))
		}
	}
	return reason
}

// Running gives the ids of a process type's instances by node, if all run, and on nodes that can resize them.
func (s *Scheduler) Running(id protocol.AppID, process string) (byNode map[string][]string, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.apps[id]
	if a == nil || a.plan.group(process) == nil {
		return nil, false
	}
	var ids idsByNode
	count := 0
	for in := range a.instances {
		if in.version.Process != process || !in.live() {
			continue
		}
		if in.state != protocol.Running || in.node.session == nil || in.node.silent || !a.plan.wants(in.version, in.index) {
			return nil, false
		}
		ids.add(in)
		count++
	}
	return ids, count > 0 && count == a.plan.group(process).Count
}
