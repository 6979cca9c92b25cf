package container

import (
	"slices"
	"sync"
	"time"

	"dea/internal/stack"
)

// A stack other than the default keeps its ready containers for stackMemory after a claim. Those stacks share a second
// pool, which is small enough that two full pools leave addresses for a full node.
const (
	stackMemory   = time.Hour
	maxSecondPool = 50
)

// The refill leaves the cores to a start: after its claim, to its droplet's unpacking, and then to its app.
const (
	unpackingPause = 2 * time.Second
	launchPause    = 50 * time.Millisecond
)

// demand remembers claims, and says from them what is worth making ahead. It is safe for concurrent use.
type demand struct {
	size   int
	usual  diskSize
	stacks *stack.Store

	mu      sync.Mutex
	quiet   time.Time            // until when the refill should wait
	claimed map[string]time.Time // by the stack's name
	disks   []diskSize           // of the latest claims, the oldest first
}

func newDemand(config Config) *demand {
	d := &demand{size: config.PoolSize, usual: diskSizeOf(config.PoolLimits), stacks: config.Stacks}
	d.forget()
	return d
}

// forget leaves only the default stack and the usual disk wanted.
func (d *demand) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.claimed, d.disks = map[string]time.Time{}, slices.Repeat([]diskSize{d.usual}, d.size)
}

func (d *demand) note(spec Spec) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.quiet, d.claimed[spec.Stack.Name] = time.Now().Add(unpackingPause), time.Now()
	d.disks = append(d.disks, diskSizeOf(spec.Limits))[1:]
}

func (d *demand) noteHome() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.quiet = time.Now().Add(launchPause)
}

func (d *demand) pause() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Until(d.quiet)
}

// wantedDisks are like those of the latest claims.
func (d *demand) wantedDisks() map[diskSize]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	wanted := map[diskSize]int{}
	for _, size := range d.disks {
		wanted[size]++
	}
	return wanted
}

// wantedContainers are a full pool of the default stack, and a second that the other stacks in use share. Both maps
// are by tree, so a stack that was replaced or removed is no longer wanted.
func (d *demand) wantedContainers() (wanted map[string]int, stacks map[string]*stack.Stack, err error) {
	usual, err := d.stacks.Get("")
	if err != nil {
		return nil, nil, err
	}
	stacks = map[string]*stack.Stack{usual.Tree: usual}
	for _, name := range d.stacksInUse() {
		if st, err := d.stacks.Get(name); err == nil { // a start on it would say what is wrong
			stacks[st.Tree] = st
		}
	}
	wanted = map[string]int{usual.Tree: d.size}
	for tree := range stacks {
		if others := len(stacks) - 1; tree != usual.Tree {
			wanted[tree] = (min(d.size, maxSecondPool) + others - 1) / others
		}
	}
	return wanted, stacks, nil
}

func (d *demand) stacksInUse() (names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, at := range d.claimed {
		if time.Since(at) > stackMemory {
			delete(d.claimed, name)
		} else if name != stack.Host {
			names = append(names, name)
		}
	}
	return names
}
