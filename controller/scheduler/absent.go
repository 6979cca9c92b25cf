package scheduler

import (
	"maps"
	"time"

	"dea/internal/protocol"
)

// lostFor is how long a node that is no cluster's member stays listed after it was last heard.
const lostFor = 24 * time.Hour

// Expect gives the addresses, by id, of a cluster's members. They are listed whether or not they are heard, and no
// other node is missed.
func (s *Scheduler) Expect(members map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = members
}

// keepAsLost takes a node that has just been forgotten.
func (s *Scheduler) keepAsLost(n *node) {
	n.silent, n.free, n.oneOffs = true, room{}, nil
	if n.session != nil {
		n.session.status = protocol.NodeStatus{Total: n.session.status.Total}
	}
	if !n.leaving {
		s.out.Lost = append(s.out.Lost, n.id)
	}
	if n.heard() {
		s.lost[n.id] = n
	}
}

func (s *Scheduler) expireLost() {
	maps.DeleteFunc(s.lost, func(id string, n *node) bool { return s.members[id] == "" && time.Since(n.lastSeen) > lostFor })
}

// absent are the nodes that an operator would miss among the present.
func (s *Scheduler) absent() (nodes []*node) {
	for id, n := range s.lost {
		if s.members[id] != "" || s.members == nil && !n.leaving {
			nodes = append(nodes, n)
		}
	}
	for id, ip := range s.members {
		switch n := s.nodes[id]; {
		case s.lost[id] != nil, n.present():
		case n != nil && n.heard(): // it has said goodbye
			nodes = append(nodes, n)
		default:
			nodes = append(nodes, &node{id: id, silent: true, advert: protocol.Advert{IP: ip}})
		}
	}
	return nodes
}
