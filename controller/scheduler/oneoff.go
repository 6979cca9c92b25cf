package scheduler

import (
	"errors"

	"dea/internal/wait"
)

// PlaceOneOff chooses a node for an instance that belongs to no plan. Its room is taken until the node next advertises.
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
	return n.id, nil
}
