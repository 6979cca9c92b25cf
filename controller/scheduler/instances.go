package scheduler

import (
	"strings"
	"time"

	"dea/internal/protocol"
)

// HM9000's back-off: three restarts at once, then a delay that doubles.
const (
	freeRestarts = 3
	firstDelay   = 30 * time.Second
	longestDelay = 960 * time.Second
	crashMemory  = 2 * longestDelay
)

const (
	// noRoomPrefix begins the description of a start that a node refused, which is no fault of the app's.
	noRoomPrefix = "Not enough "
	refusalPause = time.Second
)

type instance struct {
	app     *app
	node    *node
	id      string // empty until the node reports it
	version Version
	index   int
	size    room

	state     protocol.State // Crashed and Stopped are final, whatever a heartbeat that was under way says
	since     time.Time      // by the node's clock; only for display and order
	noticed   time.Time      // by ours
	stopSent  time.Time
	routesRev int // 0 if its routes are not known
	discard   bool
	lastList  int // the last of its node's lists to have it

	exitStatus      int
	exitDescription string
}

// slot is a place for one instance.
type slot struct {
	version Version
	index   int
}

// history is what outlasts a slot's instances.
type history struct {
	crashes int
	last    Instance
	lastAt  time.Time
	started bool // only for a group that runs once
}

func (in *instance) ended() bool { return in.state == protocol.Crashed || in.state == protocol.Stopped }
func (in *instance) live() bool  { return !in.ended() && in.stopSent.IsZero() }

// evicted instances serve until they are replaced.
func (in *instance) evicted() bool { return in.state == protocol.Evacuating || in.node.emptying() }

func (a *app) historyOf(at slot) *history {
	if a.history[at] == nil {
		a.history[at] = &history{}
	}
	return a.history[at]
}

// restartAt is when the slot may be started again.
func (h *history) restartAt() time.Time {
	if h == nil || h.crashes <= freeRestarts {
		return time.Time{}
	}
	return h.lastAt.Add(min(firstDelay<<min(h.crashes-freeRestarts-1, 8), longestDelay))
}

// Heartbeat takes a dea.heartbeat.
func (s *Scheduler) Heartbeat(beat protocol.Heartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.registered(beat.Agent) {
		return
	}
	n := s.heardFrom(beat.Agent)
	s.roomGrew = s.roomGrew || n.lastHeartbeat.IsZero()
	// A 2013 agent announces an instance that has come up with a heartbeat that lists it alone. Only ours advertise an IP.
	partial := false
	if n.advert.IP == "" && len(beat.Instances) == 1 && beat.Instances[0].State == protocol.Running {
		known := n.instances[beat.Instances[0].ID]
		partial = known == nil || known.state != protocol.Running
	}
	n.listed = len(beat.Instances)
	s.list(n, beat.Instances, !partial)
}

func (s *Scheduler) ours(name protocol.Instance) bool {
	return name.Partition == s.partition && name.ID != "" && name.Index >= 0
}

// list takes the states of some of a node's instances, or of them all.
func (s *Scheduler) list(n *node, statuses []protocol.InstanceStatus, whole bool) {
	// The crashes in a node's first list were news to an earlier leader.
	news := !n.lastHeartbeat.IsZero()
	n.lists++
	for _, status := range statuses {
		if s.ours(status.Instance) {
			in := s.instance(n, status.Instance)
			in.lastList = n.lists
			s.observe(in, status, news)
		}
	}
	if whole {
		for _, in := range n.instances {
			if in.lastList != n.lists {
				s.remove(in)
			}
		}
	}
	s.knowContents(n)
}

// Exited takes a droplet.exited.
func (s *Scheduler) Exited(exit protocol.Exited) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.nodeOf(exit)
	if n == nil || n.session != nil || !s.ours(exit.Instance) {
		return
	}
	status := protocol.InstanceStatus{Instance: exit.Instance, State: protocol.Stopped, Since: protocol.At(time.Now())}
	switch exit.Reason {
	case protocol.ReasonCrashed:
		status.State, status.ExitStatus, status.ExitDescription = protocol.Crashed, &exit.Status, exit.Description
	case protocol.ReasonEvacuation:
		status.State = protocol.Evacuating
		s.setLeaving(n, true)
	case protocol.ReasonShutdown:
		s.setLeaving(n, true)
	}
	// An exit may follow the heartbeat that dropped its instance. It must not be taken for that of a newer start.
	if n.instances[exit.ID] != nil || status.State == protocol.Crashed {
		s.observe(s.instance(n, exit.Instance), status, !n.lastHeartbeat.IsZero())
	}
}

// nodeOf finds the sender, which only our own agents name.
func (s *Scheduler) nodeOf(exit protocol.Exited) *node {
	a := s.apps[exit.App]
	if exit.Agent != "" || a == nil {
		return s.nodes[exit.Agent]
	}
	var pending *node
	version := parseVersion(exit.Version)
	for in := range a.instances {
		if in.id == exit.ID {
			return in.node
		}
		if in.id == "" && in.version == version && in.index == exit.Index {
			pending = in.node
		}
	}
	return pending
}

// instance finds the one that a node names: known, or the answer to a start, or new to us.
func (s *Scheduler) instance(n *node, name protocol.Instance) *instance {
	if in := n.instances[name.ID]; in != nil {
		return in
	}
	found := &instance{app: s.app(name.App), node: n, version: parseVersion(name.Version), index: name.Index}
	for in := range n.pending {
		if in.app == found.app && in.version == found.version && in.index == found.index {
			found = in
			delete(n.pending, in)
			break
		}
	}
	found.id = name.ID
	found.app.instances[found], n.instances[name.ID] = true, found
	s.mark(found.app)
	return found
}

func (s *Scheduler) observe(in *instance, status protocol.InstanceStatus, news bool) {
	if in.state == status.State || in.ended() {
		return
	}
	s.setState(in, status.State)
	in.since, in.noticed = status.Since.Time(), time.Now()
	s.mark(in.app)
	if in.state != protocol.Crashed {
		return
	}
	in.exitStatus, in.exitDescription = -1, status.ExitDescription
	if status.ExitStatus != nil {
		in.exitStatus = *status.ExitStatus
	}
	wasStopping := !in.stopSent.IsZero()
	in.stopSent = time.Time{}
	h := in.app.historyOf(slot{in.version, in.index})
	switch {
	case wasStopping:
		in.discard = true
	case in.exitStatus <= 0 && strings.HasPrefix(in.exitDescription, noRoomPrefix):
		in.discard, h.started = true, false
		in.node.fullUntil = time.Now().Add(refusalPause)
		s.fullUntil = in.node.fullUntil
	case h.last.ID != in.id:
		if time.Since(h.lastAt) > crashMemory {
			h.crashes = 0
		}
		h.crashes++
		h.last, h.lastAt = in.view(), time.Now()
		if news {
			s.out.Crashes = append(s.out.Crashes, Crash{App: in.app.id, Instance: h.last})
		}
	}
}

// setState keeps count of the starts under way, whose end may let another begin.
func (s *Scheduler) setState(in *instance, state protocol.State) {
	if in.state == protocol.Starting {
		in.node.starting--
	}
	if in.state = state; state == protocol.Starting {
		in.node.starting++
	} else if in.node.settings.MaxStarts > 0 {
		s.roomGrew = true
	}
}

func (s *Scheduler) remove(in *instance) {
	s.setState(in, protocol.Stopped)
	delete(in.app.instances, in)
	delete(in.node.instances, in.id)
	delete(in.node.pending, in)
	s.mark(in.app)
}

// Discard has a crashed instance and its files removed from its node.
func (s *Scheduler) Discard(ended Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[ended.Node]; n != nil && n.instances[ended.ID] != nil {
		n.instances[ended.ID].discard = true
		s.mark(n.instances[ended.ID].app)
	}
}
