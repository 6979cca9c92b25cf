package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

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

// choose picks the zone with the fewest of the group's instances, then the node with the fewest, then the most memory.
func (s *Scheduler) choose(group *Group, counts spread) *node {
	var best *node
	var bestZone, bestCount int
	now, need := time.Now(), group.size()
	for _, n := range s.nodes {
		if !n.free.holds(need) || !n.offers(group.Start.Stack) || now.Before(n.fullUntil) {
			continue
		}
		zone, count := counts.byZone[n.advert.Placement.Zone], counts.byNode[n]
		if best == nil || cmp.Or(zone-bestZone, count-bestCount, best.free.memoryMB-n.free.memoryMB) < 0 {
			best, bestZone, bestCount = n, zone, count
		}
	}
	return best
}

const noNodes = "no node is connected"

// whyNoRoom explains a failure of choose. soon says that stops and builds under way would free enough.
func (s *Scheduler) whyNoRoom(group *Group) (reason string, soon bool) {
	need := group.size()
	var most room
	anyNode, anyStack := false, false
	for _, n := range s.nodes {
		anyNode = anyNode || n.usable()
		if !n.offers(group.Start.Stack) {
			continue
		}
		anyStack = true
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
	switch {
	case !anyNode:
		return noNodes, false
	case !anyStack:
		return fmt.Sprintf("no node has the stack %q", group.Start.Stack), false
	case most.memoryMB < need.memoryMB:
		return fmt.Sprintf("no node has %d MB of memory free (the most is %d MB)", need.memoryMB, most.memoryMB), soon
	case most.diskMB < need.diskMB:
		return fmt.Sprintf("no node has %d MB of disk free (the most is %d MB)", need.diskMB, most.diskMB), soon
	default:
		return fmt.Sprintf("no node has room for another instance of %d MB of memory and %d MB of disk", need.memoryMB, need.diskMB), soon
	}
}

// leastBuild is what a node reserves for staging by default.
var leastBuild = room{memoryMB: 1024, diskMB: 4096}

// Build is a staging that a node was chosen for.
type Build struct {
	Node string
	// Lost is closed if the node restarts or goes silent, after which no reply will come.
	Lost chan struct{}
	size room
}

// BeginBuild chooses the node with the fewest builds, then the most memory. A busy one queues the build itself.
func (s *Scheduler) BeginBuild(stack string, limits protocol.Limits) (*Build, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := room{max(leastBuild.memoryMB, limits.MemoryMB), max(leastBuild.diskMB, limits.DiskMB)}
	var stagers []*node
	var others []string
	for _, n := range s.nodes {
		switch {
		case !n.usable():
		case slices.Contains(n.stacks, stack):
			stagers = append(stagers, n)
		default:
			others = append(others, n.stacks...)
		}
	}
	if len(stagers) == 0 {
		s.locate()
		s.signal()
		if slices.Sort(others); len(others) > 0 {
			return nil, fmt.Errorf("no node has the stack %q; choose one of %s with -s, or add it with dea stack add",
				stack, strings.Join(slices.Compact(others), ", "))
		}
		return nil, errors.New("no node that builds apps is connected; check dea nodes and the agents' logs")
	}
	if roomy := slices.DeleteFunc(slices.Clone(stagers), func(n *node) bool { return !n.free.holds(size) }); len(roomy) > 0 {
		stagers = roomy
	}
	best := slices.MinFunc(stagers, func(a, b *node) int {
		return cmp.Or(len(a.builds)-len(b.builds), b.free.memoryMB-a.free.memoryMB)
	})
	build := &Build{Node: best.id, Lost: make(chan struct{}), size: size}
	best.builds[build] = true
	return build, nil
}

// EndBuild must follow every BeginBuild.
func (s *Scheduler) EndBuild(build *Build) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[build.Node]; n != nil {
		delete(n.builds, build)
	}
}

func (n *node) loseBuilds() {
	for build := range n.builds {
		close(build.Lost)
	}
	clear(n.builds)
}
