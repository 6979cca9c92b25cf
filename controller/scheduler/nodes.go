package scheduler

import (
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

const (
	probeAfter = 6 * time.Second  // past the usual advert interval, a node is asked for one
	silentFor  = 12 * time.Second // a node is taken for dead
	// doubtFor replaces silentFor when most nodes are silent, since the fault is then more likely in our own link.
	doubtFor = time.Minute
	// heartbeatLife ends what is known of a node that advertises but lists nothing, as a 2013 agent does when empty.
	heartbeatLife = 35 * time.Second
	// absentFor is how long after most others a node may first answer a new leader. The election has given it longer.
	absentFor   = 4 * time.Second
	askInterval = 500 * time.Millisecond // between two broadcasts that every node answers
)

type node struct {
	id        string
	advert    protocol.Advert
	stacks    []string // those that it stages on
	free      room     // the advert, less what was placed since; only setFree changes it
	returning []loan
	listed    int // the instances in its last heartbeat, of every partition
	builds    map[*Build]bool
	oneOffs   map[*Group]bool
	instances map[string]*instance // by id
	pending   map[*instance]bool   // started, and not yet reported

	lists    int      // how many it has sent
	starting int      // how many of its instances are STARTING
	session  *session // nil unless it has registered
	settings api.NodeSettings
	refused  string // why

	awaited       bool // in the last leader's roster
	leaving       bool
	silent        bool
	fullUntil     time.Time // it refused a start
	firstSeen     time.Time
	lastSeen      time.Time
	lastHeartbeat time.Time
}

func (s *Scheduler) node(id string) *node {
	n := s.nodes[id]
	if n == nil {
		n = &node{id: id, builds: map[*Build]bool{}, oneOffs: map[*Group]bool{}, instances: map[string]*instance{}, pending: map[*instance]bool{}}
		s.nodes[id] = n
		delete(s.lost, id)
		s.byRoom = slices.Insert(s.byRoom, s.rankOf(n), n)
		s.zones[""]++
		s.rosterChanged = true
		s.judge(n)
	}
	return n
}

func (s *Scheduler) heardFrom(id string) *node {
	n := s.node(id)
	n.lastSeen = time.Now()
	if n.firstSeen.IsZero() {
		n.firstSeen = n.lastSeen
	}
	if n.silent {
		n.silent = false
		s.doubtRoutes(n)
		if n.session == nil {
			s.rollCall()
		}
		s.roomGrew = true
	}
	return n
}

// doubtRoutes has routes sent again to a node that may have missed an update.
func (s *Scheduler) doubtRoutes(n *node) {
	for _, in := range n.instances {
		in.routesRev = 0
		s.mark(in.app)
	}
}

// knowContents records that the node has said what it runs.
func (s *Scheduler) knowContents(n *node) {
	n.lastHeartbeat = time.Now()
	s.stopAwaiting(n)
}

func (s *Scheduler) stopAwaiting(n *node) {
	if n.awaited {
		n.awaited = false
		if s.awaited--; s.awaited == 0 {
			s.markAll()
		}
	}
}

// Advert takes a dea.advertise.
func (s *Scheduler) Advert(advert protocol.Advert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.registered(advert.ID) {
		return
	}
	n := s.heardFrom(advert.ID)
	s.roomGrew = s.roomGrew || !n.usable()
	s.setLeaving(n, false)
	if len(advert.AppCounts) == 0 && time.Since(n.lastHeartbeat) > heartbeatLife {
		for _, in := range n.instances {
			s.remove(in)
		}
		s.knowContents(n)
	}
	// An advert counts the instances that are stopping, and a heartbeat does not list them.
	counted := 0
	for _, count := range advert.AppCounts {
		counted += count
	}
	advert.AppCounts = nil
	s.setAdvert(n, advert, counted > n.listed)
}

func (s *Scheduler) setAdvert(n *node, advert protocol.Advert, stopping bool) {
	if !stopping {
		n.returning = slices.DeleteFunc(n.returning, func(l loan) bool { return n.instances[l.id] == nil })
	}
	free := advertised(advert)
	for in := range n.pending {
		free = free.minus(in.size)
	}
	s.roomGrew = s.roomGrew || !n.free.holds(free) || !slices.Equal(n.advert.Stacks, advert.Stacks)
	s.zones[advert.Placement.Zone]++
	s.leaveZone(n)
	n.advert = advert
	s.setFree(n, free)
}

func (s *Scheduler) leaveZone(n *node) {
	zone := n.advert.Placement.Zone
	if s.zones[zone]--; s.zones[zone] == 0 {
		delete(s.zones, zone)
	}
}

// StagingAdvert takes a staging.advertise.
func (s *Scheduler) StagingAdvert(advert protocol.Advert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered(advert.ID) {
		s.heardFrom(advert.ID).stacks = advert.Stacks
	}
}

// Hello takes a dea.start.
func (s *Scheduler) Hello(hello protocol.Hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered(hello.ID) {
		s.restarted(s.heardFrom(hello.ID))
	}
}

// restarted is for an agent that is a new process, which knows nothing of what was sent to the old one.
func (s *Scheduler) restarted(n *node) {
	s.setLeaving(n, false)
	s.doubtRoutes(n)
	for in := range n.pending {
		s.remove(in)
	}
	n.loseBuilds()
}

// Shutdown takes a dea.shutdown. What the node still runs is replaced, and serves until then.
func (s *Scheduler) Shutdown(goodbye protocol.Shutdown) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.nodes[goodbye.ID]; n != nil && n.session == nil {
		s.setLeaving(n, true)
		s.knowContents(n)
	}
}

func (s *Scheduler) setLeaving(n *node, leaving bool) {
	if n.leaving == leaving {
		return
	}
	n.leaving, s.rosterChanged, s.roomGrew = leaving, true, true
	s.markAppsOn(n)
	for in := range n.pending {
		s.remove(in)
	}
}

func (s *Scheduler) markAppsOn(n *node) {
	for _, in := range n.instances {
		s.mark(in.app)
	}
}

// heard says whether the node has said both what it has and what it runs.
func (n *node) heard() bool { return n.advert.ID != "" && !n.lastHeartbeat.IsZero() }

// usable says whether the node takes work.
func (n *node) usable() bool {
	return n.heard() && !n.silent && !n.emptying() && n.unhealthy() == ""
}

// emptying says whether its instances are to move.
func (n *node) emptying() bool { return n.leaving || n.settings.Drained || n.refused != "" }

// recovering says whether instances may be running that we have not been told of.
func (s *Scheduler) recovering() bool { return s.awaited > 0 }

func (s *Scheduler) roster() []string {
	roster := []string{}
	for id, n := range s.nodes {
		if !n.leaving {
			roster = append(roster, id)
		}
	}
	return roster
}

// giveUpAbsent ends a new leader's wait for the nodes that died with the old one.
func (s *Scheduler) giveUpAbsent() {
	absent := slices.DeleteFunc(slices.Clone(s.byRoom), func(n *node) bool { return !n.awaited || !n.firstSeen.IsZero() })
	switch {
	case len(absent) == 0:
		return
	case 2*len(absent) >= len(s.nodes):
	case s.outvotedSince.IsZero():
		s.outvotedSince = time.Now()
	case time.Since(s.outvotedSince) >= absentFor:
		for _, n := range absent {
			s.forget(n)
		}
	}
	s.locate()
}

func (s *Scheduler) checkNodes() {
	if s.recovering() {
		s.giveUpAbsent()
	}
	now := time.Now()
	quiet, staying := 0, 0
	for _, n := range s.nodes {
		n.returning = slices.DeleteFunc(n.returning, func(l loan) bool { return now.After(l.due) })
		if n.leaving {
			continue
		}
		staying++
		if now.Sub(n.lastSeen) > probeAfter {
			quiet++
			if n.session == nil { // one that has registered is already trying to reach us
				s.locate()
			}
		} else if now.Sub(n.lastHeartbeat) > heartbeatLife {
			s.rollCall()
		}
		if n.awaited && !n.firstSeen.IsZero() && now.Sub(n.firstSeen) > doubtFor {
			s.stopAwaiting(n) // it lives, but sends its heartbeats elsewhere
		}
	}
	limit := silentFor
	if 2*quiet > staying {
		limit = doubtFor
	}
	if quiet == staying {
		s.deafUntil = now
	}
	for _, n := range s.nodes {
		if now.Sub(n.lastSeen) <= silentFor {
			continue
		}
		if !n.silent {
			n.silent = true
			n.loseBuilds()
			s.doubtRoutes(n)
		}
		// Silence counts only while others are heard, so after an outage every node has its full time to come back.
		if n.leaving || now.Sub(n.lastSeen) > limit && now.Sub(s.deafUntil) > limit-probeAfter {
			s.forget(n)
		}
	}
}

func (s *Scheduler) forget(n *node) {
	for _, in := range n.instances {
		s.remove(in)
	}
	for in := range n.pending {
		s.remove(in)
	}
	delete(s.nodes, n.id)
	s.unrank(n)
	s.leaveZone(n)
	s.rosterChanged = true
	s.stopAwaiting(n)
	s.keepAsLost(n)
}

func (s *Scheduler) locate() {
	if time.Since(s.lastLocate) >= askInterval {
		s.lastLocate, s.out.Locate = time.Now(), true
	}
}

// rollCall is rarer than locate, since its answers are large.
func (s *Scheduler) rollCall() {
	if time.Since(s.lastRollCall) >= probeAfter {
		s.lastRollCall, s.out.RollCall = time.Now(), true
	}
}
