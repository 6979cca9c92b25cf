package table

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"
	"time"

	"dea/internal/protocol"
)

// Requests make garbage, so the collector runs all the time, and each run follows every pointer. As a web of objects,
// 100,000 routes cost it a fifth of a core. So records refer to each other by number, are found by digest, and hold one
// pointer each, to their text.

// digest stands for a string. With 128 bits and secret seeds, no two will meet.
type digest [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func digestOf(text string) digest {
	return digest{maphash.String(seeds[0], text), maphash.String(seeds[1], text)}
}

type route struct {
	uri             string // as it was first registered
	expectedBy      digest // of an app's id
	expectedUntil   time.Duration
	turn            ref // the endpoint to try next
	leastConnection bool
	sleeps          bool // it has a sleeper
}

// place is one address under one route.
type place struct{ route, addr digest }

// endpoint is a member of two rings: its route's, and its address's.
type endpoint struct {
	text string // empty if the record is free
	place
	rings        [2]struct{ prev, next ref }
	ttl, expires time.Duration
	http2        bool
	doubted      bool // its node is taken for dead
}

type ring int

const (
	ofRoute ring = iota
	ofAddr
)

// ref is a position in endpoints. Zero is none.
type ref int32

type endpoints struct {
	all  []endpoint
	free []ref
}

func (s *endpoints) add(p place) ref {
	if last := len(s.free) - 1; last >= 0 {
		at := s.free[last]
		s.free, s.all[at].place = s.free[:last], p
		return at
	}
	s.all = append(s.all, endpoint{place: p})
	return ref(len(s.all) - 1)
}

func (s *endpoints) drop(at ref) { s.all[at], s.free = endpoint{}, append(s.free, at) }

// join puts an endpoint last in the ring that begins at head, and returns the ring's head.
func (s *endpoints) join(r ring, head, at ref) ref {
	links := &s.all[at].rings[r]
	if head == 0 {
		links.prev, links.next = at, at
		return at
	}
	links.prev, links.next = s.all[head].rings[r].prev, head
	s.all[links.prev].rings[r].next, s.all[head].rings[r].prev = at, at
	return head
}

// leave undoes join.
func (s *endpoints) leave(r ring, head, at ref) ref {
	links := s.all[at].rings[r]
	s.all[links.prev].rings[r].next, s.all[links.next].rings[r].prev = links.next, links.prev
	switch at {
	case links.next:
		return 0
	case head:
		return links.next
	}
	return head
}

// ofRoute goes once round a route's ring.
func (s *endpoints) ofRoute(head ref) iter.Seq[*endpoint] {
	return func(yield func(*endpoint) bool) {
		for at := head; at != 0 && yield(&s.all[at]); {
			if at = s.all[at].rings[ofRoute].next; at == head {
				return
			}
		}
	}
}

// identity is an endpoint's text, taken apart.
type identity struct{ addr, app, instance, index, tags string }

// separator cannot be in an address or an id, which are checked on arrival.
const separator = "\x00"

func (e *endpoint) identity() (id identity) {
	id.addr, id.tags, _ = strings.Cut(e.text, separator)
	id.app, id.tags, _ = strings.Cut(id.tags, separator)
	id.instance, id.tags, _ = strings.Cut(id.tags, separator)
	id.index, id.tags, _ = strings.Cut(id.tags, separator)
	return id
}

func (id identity) allTags(yield func(name, value string) bool) {
	for rest := id.tags; rest != ""; {
		var name, value string
		name, rest, _ = strings.Cut(rest, separator)
		value, rest, _ = strings.Cut(rest, separator)
		if !yield(name, value) {
			return
		}
	}
}

// appendText gives equal registrations equal texts.
func appendText(text []byte, addr string, m *protocol.Registration) []byte {
	parts := append(make([]string, 0, 32), addr, string(m.App), m.InstanceID, m.InstanceIndex)
	names := make([]string, 0, 16)
	for name := range m.Tags {
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range names {
		parts = append(parts, name, m.Tags[name])
	}
	for _, part := range parts {
		text = append(append(text, strings.ReplaceAll(part, separator, "\uFFFD")...), separator...)
	}
	return text
}
