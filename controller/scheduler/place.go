package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

// room is an amount of a node's capacity.
type room struct{ memoryMB, diskMB int }

func (r room) holds(need room) bool { return r.memoryMB >= need.memoryMB && r.diskMB >= need.diskMB }
func (r room) plus(more room) room  { return room{r.memoryMB + more.memoryMB, r.diskMB + more.diskMB} }
func (r room) minus(less room) room { return room{r.memoryMB - less.memoryMB, r.diskMB - less.diskMB} }

func advertised(advert protocol.Advert) room {
	free := room{memoryMB: int(advert.MemoryMB), diskMB: math.MaxInt32}
	if advert.DiskMB != nil {
		free.diskMB = int(*advert.DiskMB)
	}
	return free
}

func (g *Group) size() room { return room{g.Start.Limits.MemoryMB, g.Start.Limits.DiskMB} }

// loan is the room of an instance that was told to stop. It comes back by the time that it is due.
type loan struct {
	id   string
	size room
	due  time.Time
}

// shortage is why a group's instances are not placed.
type shortage struct {
	since  time.Time
	reason string
}

func (a *app) waitingSince() time.Time {
	since := time.Unix(math.MaxInt32<<8, 0)
	for _, short := range a.shortage {
		if short.since.Before(since) {
			since = short.since
		}
	}
	return since
}

func longestWaitFirst(a, b *app) int { return a.waitingSince().Compare(b.waitingSince()) }

// spread counts a group's instances.
type spread struct {
	byZone map[string]int
	byNode map[*node]int
}

func newSpread() spread { return spread{byZone: map[string]int{}, byNode: map[*node]int{}} }

func (sp spread) add(n *node) {
	sp.byZone[n.advert.Placement.Zone]++
	sp.byNode[n]++
}

func (n *node) offers(stack string) bool {
	return n.usable() && slices.Contains(n.advert.Stacks, stack)
}

func (n *node) has(labels protocol.Labels) bool {
	for name, value := range labels {
		switch {
		case name == protocol.LabelZone && n.zone() == value:
		case n.session == nil || n.session.facts.Labels[name] != value:
			return false
		}
	}
	return true
}

// HasNodeFor says whether some node takes work of a process type's stack and labels, whatever its room.
func (s *Scheduler) HasNodeFor(id protocol.AppID, process string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.apps[id]
	if a == nil {
		return false
	}
	group := a.plan.group(process)
	return group != nil && slices.ContainsFunc(s.byRoom, func(n *node) bool { return n.offers(group.Start.Stack) && n.has(group.Labels) })
}

// relabelled says whether the node has come back without a label that the group needs.
func (n *node) relabelled(group *Group) bool { return n.session != nil && !n.has(group.Labels) }

func (n *node) zone() string { return cmp.Or(n.advert.Placement.Zone, "default") }

func (n *node) startsFull() bool {
	return n.settings.MaxStarts > 0 && n.starting+len(n.pending) >= n.settings.MaxStarts
}

// rankOf is a node's place in byRoom.
func (s *Scheduler) rankOf(n *node) int {
	rank, _ := slices.BinarySearchFunc(s.byRoom, n, func(a, b *node) int {
		if a.free.memoryMB != b.free.memoryMB {
			return a.free.memoryMB - b.free.memoryMB
		}
		return strings.Compare(a.id, b.id)
	})
	return rank
}

func (s *Scheduler) unrank(n *node) {
	rank := s.rankOf(n)
	s.byRoom = slices.Delete(s.byRoom, rank, rank+1)
}

func (s *Scheduler) setFree(n *node, free room) {
	if n.free != free {
		s.unrank(n)
		n.free = free
		s.byRoom = slices.Insert(s.byRoom, s.rankOf(n), n)
	}
}

// choose spreads: the zone with the fewest of the group's instances, then the node with the fewest, then the most
// memory. Or it packs: the least memory that is enough. Either way the search mostly ends within a few nodes.
func (s *Scheduler) choose(group *Group, counts spread) *node {
	now, need := time.Now(), group.size()
	takes := func(n *node) bool {
		return n.free.holds(need) && n.offers(group.Start.Stack) && n.has(group.Labels) && !n.startsFull() && !now.Before(n.fullUntil)
	}
	roomy := s.byRoom[s.rankOf(&node{free: need}):]
	if s.rules.Policy.Placement == api.Pack {
		if i := slices.IndexFunc(roomy, takes); i >= 0 {
			return roomy[i]
		}
		return nil
	}
	fewestInZone := math.MaxInt
	for zone := range s.zones {
		fewestInZone = min(fewestInZone, counts.byZone[zone])
	}
	var best *node
	var bestZone, bestCount int
	for _, n := range slices.Backward(roomy) {
		zone, count := counts.byZone[n.advert.Placement.Zone], counts.byNode[n]
		if best != nil && cmp.Or(zone-bestZone, count-bestCount) >= 0 || !takes(n) {
			continue
		}
		if best, bestZone, bestCount = n, zone, count; zone == fewestInZone && count == 0 {
			break
		}
	}
	return best
}

const (
	noNodes       = "no node is connected"
	awaitingNodes = "the controller has just started, and waits to hear from every node"
	startsQueued  = "the nodes with room are at their limit of starts under way"
)

// whyNoNode is empty if some node takes work.
func (s *Scheduler) whyNoNode() string {
	reason := noNodes
	for _, n := range s.byRoom {
		if n.usable() {
			return ""
		}
		if n.heard() && !n.silent && !n.leaving {
			reason = "every node is drained, unhealthy or refused; dea nodes says which"
		}
	}
	return reason
}

// whyNoRoom explains a failure of choose. soon says that stops and builds under way would free enough.
func (s *Scheduler) whyNoRoom(group *Group) (reason string, soon bool) {
	if reason := s.whyNoNode(); reason != "" {
		return reason, false
	}
	need := group.size()
	var most room
	anyStack, anyLabelled := false, false
	for _, n := range s.byRoom {
		if !n.offers(group.Start.Stack) {
			continue
		}
		if anyStack = true; !n.has(group.Labels) {
			continue
		}
		if anyLabelled = true; n.free.holds(need) && n.startsFull() {
			return startsQueued, true
		}
		most = room{max(most.memoryMB, n.free.memoryMB), max(most.diskMB, n.free.diskMB)}
		later := n.free
		for _, loan := range n.returning {
			later = later.plus(loan.size)
		}
		for build := range n.builds {
			later = later.plus(build.size)
		}
		soon = soon || later != n.free && later.holds(need)
	}
	none := "no node"
	if len(group.Labels) > 0 {
		none += " with " + group.Labels.String()
	}
	switch {
	case !anyStack:
		return fmt.Sprintf("no node has the stack %q", group.Start.Stack), false
	case !anyLabelled:
		return none + " takes work; dea nodes shows their labels", false
	case most.memoryMB < need.memoryMB:
		return fmt.Sprintf("%s has %d MB of memory free (the most is %d MB)", none, need.memoryMB, most.memoryMB), soon
	case most.diskMB < need.diskMB:
		return fmt.Sprintf("%s has %d MB of disk free (the most is %d MB)", none, need.diskMB, most.diskMB), soon
	default:
		return fmt.Sprintf("%s has room for another instance of %d MB of memory and %d MB of disk", none, need.memoryMB, need.diskMB), soon
	}
}
