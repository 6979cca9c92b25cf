package scheduler

import (
	"fmt"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/version"
	"dea/internal/wait"
)

// An idle node's heartbeats are further apart in a large cluster, and always close enough to lose one unnoticed.
const (
	shortestInterval = 2 * time.Second
	longestInterval  = probeAfter / 2
	intervalPerNode  = 4 * time.Millisecond
)

// session is what is known only of a node that has registered.
type session struct {
	facts  protocol.NodeFacts
	status protocol.NodeStatus
	boot   string
	limits protocol.NodeLimits // that it has adopted
	number uint64              // of the last heartbeat taken
}

// registered nodes are heard only on their own subjects. Any agent can send the original messages, under any id.
func (s *Scheduler) registered(id string) bool {
	return s.nodes[id] != nil && s.nodes[id].session != nil
}

// address is the node's id if it has subjects of its own for stops and updates, and else empty.
func (n *node) address() string {
	if n.session == nil {
		return ""
	}
	return n.id
}

func (n *node) unhealthy() string {
	if n.session == nil {
		return ""
	}
	return n.session.status.Unhealthy
}

// Register takes a node's registration. One that is refused is still heard, so that it can be shown and let in.
func (s *Scheduler) Register(id string, registration protocol.NodeRegistration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.heardFrom(id)
	if n.session != nil && n.session.boot != registration.Boot {
		s.restarted(n)
		n.session = nil
	}
	if n.session == nil {
		n.session = &session{boot: registration.Boot}
	}
	n.session.facts = registration.NodeFacts
	s.markAppsOn(n)
	s.roomGrew = true
	s.take(n, registration.NodeHeartbeat)
}

// NodeHeartbeat takes a numbered heartbeat.
func (s *Scheduler) NodeHeartbeat(id string, beat protocol.NodeHeartbeat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch n := s.nodes[id]; {
	case n == nil || n.session == nil || n.session.boot != beat.Boot || beat.Base == 0 || beat.Base > n.session.number:
		s.out.Answers = append(s.out.Answers, Answer{Node: id, Message: protocol.NodeAnswer{Number: beat.Number, Resync: true}})
	case beat.Number <= n.session.number:
		s.answer(s.heardFrom(id))
	default:
		s.take(s.heardFrom(id), beat)
	}
}

func (s *Scheduler) take(n *node, beat protocol.NodeHeartbeat) {
	wasUsable, facts := n.usable(), n.session.facts
	for _, exit := range beat.Exits {
		if exit.First > n.session.number && s.ours(exit.Instance) {
			s.observe(s.instance(n, exit.Instance), exit.InstanceStatus, true)
		}
	}
	s.list(n, beat.Instances, beat.Whole)
	for _, id := range beat.Gone {
		if in := n.instances[id]; in != nil {
			s.remove(in)
		}
	}
	n.session.number, n.session.status, n.session.limits = beat.Number, beat.NodeStatus, beat.Limits
	if n.stacks = nil; facts.Stages {
		n.stacks = beat.Stacks
	}
	s.setLeaving(n, beat.Leaving)
	s.setAdvert(n, protocol.Advert{
		ID: n.id, IP: facts.IP, Stacks: beat.Stacks, Placement: protocol.Placement{Zone: facts.Zone},
		MemoryMB: float64(beat.Free.MemoryMB), DiskMB: new(float64(beat.Free.DiskMB)),
	}, beat.Stopping > 0)
	s.judge(n)
	s.roomGrew = s.roomGrew || !wasUsable && n.usable()
	s.answer(n)
}

func (s *Scheduler) answer(n *node) {
	interval := min(max(time.Duration(len(s.nodes))*intervalPerNode, shortestInterval), longestInterval)
	s.out.Answers = append(s.out.Answers, Answer{Node: n.id, Message: protocol.NodeAnswer{
		Number: n.session.number, Interval: interval.Seconds(), Refused: n.refused, NodeLimits: n.settings.NodeLimits,
	}})
}

// Rules are what operators have decided about nodes. They must not be changed once they are handed over.
type Rules struct {
	Policy api.NodePolicy              `json:"policy"`
	Nodes  map[string]api.NodeSettings `json:"nodes"` // by id
}

// Rules gives those in force.
func (s *Scheduler) Rules() Rules {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rules
}

// SetRules replaces them, and tells the nodes that they touch.
func (s *Scheduler) SetRules(rules Rules) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = rules
	for _, n := range s.nodes {
		if s.judge(n) && n.session != nil {
			s.answer(n)
		}
	}
	wait.Nudge(s.wake)
}

// Adopting says whether a node has yet to report under the limits that were set for it.
func (s *Scheduler) Adopting(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.registered(id) && s.nodes[id].session.limits != s.nodes[id].settings.NodeLimits
}

// judge holds a node to the rules, and says whether that changed anything.
func (s *Scheduler) judge(n *node) bool {
	settings, policy, refused := s.rules.Nodes[n.id], s.rules.Policy, ""
	switch {
	case settings.Denied:
		refused = "an operator has denied it; dea node allow lets it in"
	case n.session == nil:
	case policy.MinVersion != "" && version.Compare(n.session.facts.Version, policy.MinVersion) < 0:
		refused = fmt.Sprintf("its version %q is older than %s; upgrade it", n.session.facts.Version, policy.MinVersion)
	case n.session.status.Total.MemoryMB < policy.MinMemoryMB:
		refused = fmt.Sprintf("it offers %d MB of memory, and the least is %d MB", n.session.status.Total.MemoryMB, policy.MinMemoryMB)
	}
	if settings == n.settings && refused == n.refused {
		return false
	}
	n.settings, n.refused, s.roomGrew = settings, refused, true
	s.markAppsOn(n)
	return true
}
