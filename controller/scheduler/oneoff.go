package scheduler

import (
	"errors"

	"dea/internal/wait"
)

// PlaceOneOff chooses a node for an instance that belongs to no plan. Its room is taken until the node next advertises.
// EndOneOff must follow.
func (s *Scheduler) PlaceOneOff(group *Group) (node string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.choose(group, newSpread())
	if n == nil {
		s.locate()
		wait.Nudge(s.wake)
		reason, _ := s.whyNoRoom(group)
		return "", errors.New(reason)
	}
	s.setFree(n, n.free.minus(group.size()))
	n.oneOffs[group] = true
	return n.id, nil
}

// EndOneOff ends a drain's wait for it.
func (s *Scheduler) EndOneOff(node string, group *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[node]; n != nil {
		delete(n.oneOffs, group)
	}
}
