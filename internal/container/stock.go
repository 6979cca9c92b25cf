package container

import (
	"maps"
	"slices"
	"sync"
)

// stock holds things that were made ahead, by kind. It is safe for concurrent use, and its zero value is empty.
type stock[Kind comparable, Thing any] struct {
	mu    sync.Mutex
	ready map[Kind][]Thing
}

func (s *stock[Kind, Thing]) put(kind Kind, thing Thing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ready == nil {
		s.ready = map[Kind][]Thing{}
	}
	s.ready[kind] = append(s.ready[kind], thing)
}

// take gives the oldest of a kind.
func (s *stock[Kind, Thing]) take(kind Kind) (thing Thing, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if things := s.ready[kind]; len(things) > 0 {
		thing, ok = things[0], true
		s.ready[kind] = slices.Delete(things, 0, 1)
	}
	return thing, ok
}

// trim takes out all that is beyond the wanted numbers.
func (s *stock[Kind, Thing]) trim(wanted map[Kind]int) (surplus []Thing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for kind, things := range s.ready {
		if keep := wanted[kind]; len(things) > keep {
			surplus = append(surplus, things[keep:]...)
			s.ready[kind] = slices.Delete(things, keep, len(things))
		}
	}
	maps.DeleteFunc(s.ready, func(_ Kind, things []Thing) bool { return len(things) == 0 })
	return surplus
}

// scarcest is the kind that has the least share of its wanted number. The share is 1 if nothing is lacking.
func (s *stock[Kind, Thing]) scarcest(wanted map[Kind]int) (scarcest Kind, least float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	least = 1
	for kind, number := range wanted {
		if share := float64(len(s.ready[kind])) / float64(number); number > 0 && share < least {
			scarcest, least = kind, share
		}
	}
	return scarcest, least
}

func (s *stock[Kind, Thing]) count() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, things := range s.ready {
		count += len(things)
	}
	return count
}
