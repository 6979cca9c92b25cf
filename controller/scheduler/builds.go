package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"dea/internal/protocol"
	"dea/internal/wait"
)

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
		wait.Nudge(s.wake)
		if slices.Sort(others); len(others) > 0 {
			return nil, fmt.Errorf("no node has the stack %q; choose one of %s with -s, or add it with dea stack add",
				stack, strings.Join(slices.Compact(others), ", "))
		}
		if reason := s.whyNoNode(); reason != "" && reason != noNodes {
			return nil, errors.New(reason)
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
