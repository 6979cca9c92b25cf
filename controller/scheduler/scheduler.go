// Package scheduler compares what is wanted with what the nodes report, and says which messages would close the gap.
// It does no I/O and stores nothing: a new leader learns everything again from heartbeats. A message marks only the
// apps that it touches, so the cost follows what changed; a periodic pass marks them all.
// A Scheduler is safe for concurrent use.
package scheduler

import (
	"maps"
	"slices"
	"sync"
	"time"

	"dea/internal/protocol"
	"dea/internal/wait"
)

const fullPassInterval = 10 * time.Second

// Scheduler holds the plans, the nodes and the instances.
type Scheduler struct {
	partition string
	wake      chan struct{}

	mu      sync.Mutex
	apps    map[protocol.AppID]*app
	dirty   map[*app]bool
	waiting map[*app]bool // those with an instance that no node has room for
	nodes   map[string]*node
	byRoom  []*node          // all of them, by free memory, the least first
	zones   map[string]int   // how many nodes each has
	awaited int              // how many nodes are
	lost    map[string]*node // those that were given up, and hold nothing
	members map[string]string
	rules   Rules
	out     Orders

	shortages map[demand]verdict // holds until a Step ends or places something
	fullUntil time.Time          // the latest of the nodes'

	rosterChanged bool
	roomGrew      bool
	lastFullPass  time.Time
	lastLocate    time.Time
	lastRollCall  time.Time
	outvotedSince time.Time // since when most nodes have answered a new leader
	deafUntil     time.Time // the last moment at which no node at all was heard
}

// Orders are what the caller must carry out, in the order of the fields.
type Orders struct {
	// Roster, unless nil, is the nodes that the next leader must hear from. It is stored before anything starts.
	Roster   []string
	Answers  []Answer
	Updates  []Update
	Stops    []Stop
	Starts   []Start
	Locate   bool // ask for adverts
	RollCall bool // ask for heartbeats
	Crashes  []Crash
	Lost     []string // the nodes that were given up with no goodbye
}

// Answer is for a node's registration or numbered heartbeat.
type Answer struct {
	Node    string
	Message protocol.NodeAnswer
}

// Update is for one registered node or, with no Node, for all.
type Update struct {
	Node    string
	Message protocol.Update
}

// Stop is for one registered node or, with no Node, for all.
type Stop struct {
	Node    string
	Message protocol.Stop
}

// Start is a start message and the node that it is for.
type Start struct {
	Node    string
	Process string
	Message protocol.Start
}

// Crash is news for an app's events.
type Crash struct {
	App protocol.AppID
	Instance
}

type app struct {
	id        protocol.AppID
	plan      Plan
	routesRev int // counts the changes of plan.URIs, from 1
	instances map[*instance]bool
	history   map[slot]*history
	shortage  map[string]*shortage // by process type
	status    Status
	changed   chan struct{} // nil while nobody waits
	timer     *time.Timer
}

// New starts nothing until the nodes of the roster have said what they run, or have been silent for too long.
// Instances of other partitions are left alone.
func New(partition string, roster []string) *Scheduler {
	s := &Scheduler{
		partition: partition,
		wake:      make(chan struct{}, 1),
		apps:      map[protocol.AppID]*app{},
		dirty:     map[*app]bool{},
		waiting:   map[*app]bool{},
		nodes:     map[string]*node{},
		lost:      map[string]*node{},
		zones:     map[string]int{},
		shortages: map[demand]verdict{},
		deafUntil: time.Now(),
	}
	for _, id := range roster {
		n := s.node(id)
		n.awaited, n.lastSeen = true, time.Now()
	}
	s.awaited = len(s.nodes)
	s.locate()
	s.rollCall()
	return s
}

// Want replaces an app's plan. With the zero plan, its instances are stopped and it is forgotten.
func (s *Scheduler) Want(id protocol.AppID, plan Plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.app(id)
	if !slices.Equal(a.plan.URIs, plan.URIs) {
		a.routesRev++
	}
	a.plan = plan
	a.status = Status{Leaving: a.status.Leaving}
	s.mark(a)
}

// Wake is ready when Step has work.
func (s *Scheduler) Wake() <-chan struct{} { return s.wake }

// Step reconciles the apps that were marked. Call it after a batch of messages, on Wake, and after Tick.
// Call done once the orders are sent: it wakes those who wait on these apps.
func (s *Scheduler) Step() (orders Orders, done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roomGrew && !s.recovering() {
		maps.Copy(s.dirty, s.waiting)
		s.roomGrew = false
	}
	var watchers []chan struct{}
	if len(s.dirty) > 0 {
		recovering := s.recovering()
		for _, a := range slices.SortedFunc(maps.Keys(s.dirty), longestWaitFirst) {
			s.reconcile(a, recovering)
			if a.changed != nil {
				watchers, a.changed = append(watchers, a.changed), nil
			}
		}
		s.dirty = map[*app]bool{}
		clear(s.shortages)
	}
	if s.rosterChanged {
		s.out.Roster, s.rosterChanged = s.roster(), false
	}
	orders, s.out = s.out, Orders{}
	return orders, func() {
		for _, watcher := range watchers {
			close(watcher)
		}
	}
}

// Tick notices what no message tells: silence. Call it about once a second.
func (s *Scheduler) Tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkNodes()
	if time.Since(s.lastFullPass) >= fullPassInterval {
		s.lastFullPass = time.Now()
		s.markAll()
		s.expireLost()
	}
}

func (s *Scheduler) app(id protocol.AppID) *app {
	a := s.apps[id]
	if a == nil {
		a = &app{id: id, routesRev: 1, instances: map[*instance]bool{}, history: map[slot]*history{}}
		s.apps[id] = a
	}
	return a
}

// mark has the next Step compare an app. Until then nobody may take its status for final.
func (s *Scheduler) mark(a *app) {
	s.dirty[a], a.status.Busy = true, true
	wait.Nudge(s.wake)
}

func (s *Scheduler) markAll() {
	for _, a := range s.apps {
		s.mark(a)
	}
}

// markAt replaces the app's timer. The zero time only stops it.
func (s *Scheduler) markAt(a *app, due time.Time) {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
	if !due.IsZero() {
		a.timer = time.AfterFunc(time.Until(due), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.apps[a.id] == a {
				s.mark(a)
			}
		})
	}
}
