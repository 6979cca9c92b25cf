package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

const (
	drainSeconds = 30
	stopLimit    = (drainSeconds + 15) * time.Second // the drain, and the wait between SIGTERM and SIGKILL
	repeatStop   = 5 * time.Second
	// startLimit is how long a start may go unreported. It is over the heartbeat interval of agents that report late.
	startLimit = 15 * time.Second
	// settleTime is how long an instance that has no probe must last to count as healthy: it is RUNNING as soon as it
	// is spawned, even if its command does not exist.
	settleTime = time.Second
	// roomPatience lets fresh adverts arrive before a shortage is believed.
	roomPatience = 2 * time.Second
	leastSurge   = 4
)

// pass is one comparison of an app's plan with its instances.
type pass struct {
	*Scheduler
	a          *app
	now        time.Time
	recovering bool
	seats      map[seat][]*instance // the live ones, of any version
	due        time.Time
	status     Status
	shortage   map[string]*shortage
	stops      idsByNode
}

// seat is a slot whatever the version: what an instance takes over from its predecessor.
type seat struct {
	process string
	index   int
}

func (s *Scheduler) reconcile(a *app, recovering bool) {
	p := &pass{Scheduler: s, a: a, now: time.Now(), recovering: recovering, seats: map[seat][]*instance{}}
	p.survey()
	p.discardCrashes()
	proven := !a.plan.Trial || !slices.ContainsFunc(a.plan.Groups, func(g Group) bool { return g.Count > 0 && !p.anyHealthy(&g) })
	for i := range a.plan.Groups {
		p.fill(&a.plan.Groups[i], proven)
	}
	for i := range a.plan.Serving {
		p.restartServing(&a.plan.Serving[i])
	}
	p.stopExtras()
	p.updateRoutes()
	p.orderStops(p.stops, protocol.Stop{DrainSeconds: drainSeconds})

	maps.DeleteFunc(a.history, func(at slot, _ *history) bool {
		return !a.plan.wants(at.version, at.index) && !a.plan.serves(at.version)
	})
	a.status, a.shortage = p.status, p.shortage
	delete(s.waiting, a)
	if len(a.shortage) > 0 {
		s.waiting[a] = true
	}
	s.markAt(a, p.due)
	if len(a.instances) == 0 && len(a.plan.Groups) == 0 && len(a.plan.URIs) == 0 {
		delete(s.apps, a.id)
	}
}

// before says whether a moment is still to come, and if so has the app looked at again then.
func (p *pass) before(moment time.Time) bool {
	if !p.now.Before(moment) {
		return false
	}
	if p.due.IsZero() || moment.Before(p.due) {
		p.due = moment
	}
	return true
}

// survey seats the live instances, and deals with messages that seem to have been lost.
func (p *pass) survey() {
	for in := range p.a.instances {
		switch {
		case in.id == "" && !p.before(in.noticed.Add(startLimit)):
			p.remove(in)
		case in.live():
			at := seat{in.version.Process, in.index}
			p.seats[at] = append(p.seats[at], in)
		case !in.ended() && !in.node.silent:
			p.status.Leaving++
			if !p.before(in.stopSent.Add(repeatStop)) {
				p.sendStop(in)
			}
		}
	}
}

// holder is the instance that counts at a slot: the one that has run for longest, or else is furthest along.
func (p *pass) holder(group *Group, index int) *instance {
	var best *instance
	for _, in := range p.seats[seat{group.Version.Process, index}] {
		if in.version == group.Version && (group.Once || !in.evicted() && !in.node.relabelled(group)) && (best == nil || rank(in, best) < 0) {
			best = in
		}
	}
	return best
}

func rank(a, b *instance) int {
	progress := func(in *instance) int {
		switch {
		case in.node.silent:
			return 3
		case in.state == protocol.Running:
			return 0
		case in.id != "":
			return 1
		}
		return 2
	}
	return cmp.Or(progress(a)-progress(b), a.since.Compare(b.since), cmp.Compare(a.id, b.id))
}

func (p *pass) healthy(group *Group, in *instance) bool {
	if in == nil || in.state != protocol.Running || in.node.silent {
		return false
	}
	return group.Start.HealthCheck.Type != protocol.HealthProcess || !p.before(in.noticed.Add(settleTime))
}

func (p *pass) anyHealthy(group *Group) bool {
	for index := range group.Count {
		if p.healthy(group, p.holder(group, index)) {
			return true
		}
	}
	return false
}

// fill gives each of a group's slots one instance. What else is in a slot's seat serves until that one is healthy,
// and only a few seats hold two at a time. The same rule rolls out, rolls back, evacuates and ends duplicates.
func (p *pass) fill(group *Group, proven bool) {
	surge := 1
	if proven {
		surge = max(leastSurge, group.Count/4)
	}
	counts := newSpread()
	var empty []int
	p.status.Wanted += group.Count
	for index := range group.Count {
		holder := p.holder(group, index)
		healthy := p.healthy(group, holder)
		at := seat{group.Version.Process, index}
		p.seats[at] = slices.DeleteFunc(p.seats[at], func(in *instance) bool {
			serves := in.state == protocol.Running || in.state == protocol.Evacuating
			superseded := healthy && proven || !serves && in.version != group.Version && !p.a.plan.serves(in.version)
			return in != holder && superseded && p.stop(in)
		})
		if holder == nil {
			empty = append(empty, index)
			continue
		}
		holder.size = group.size()
		counts.add(holder.node)
		if len(p.seats[at]) > 1 {
			surge--
		}
		switch {
		case healthy && !group.Once:
			p.status.Healthy++
		case holder.node.silent:
			p.status.Reason = silentReason(holder.node)
			p.status.Displacing = p.status.Displacing || len(p.seats[at]) > 1
		default:
			p.status.Busy = true
		}
	}
	for _, index := range empty {
		taken := len(p.seats[seat{group.Version.Process, index}]) > 0
		p.status.Displacing = p.status.Displacing || taken
		switch {
		case !p.mayStart(group, index):
			if p.a.plan.Trial { // it has failed, and the next index would only crash too
				surge = 0
			}
		case (!taken || surge > 0) && p.start(group, index, counts) && taken:
			surge--
		}
	}
}

func (p *pass) updateRoutes() {
	type audience struct {
		address string
		version Version
	}
	updated := map[audience]bool{}
	for in := range p.a.instances {
		if in.version.Process != api.ProcessWeb || in.id == "" || !in.live() || in.node.silent || in.routesRev == p.a.routesRev {
			continue
		}
		in.routesRev = p.a.routesRev
		if to := (audience{in.node.address(), in.version}); !updated[to] {
			updated[to] = true
			update := protocol.Update{App: p.a.id, URIs: append([]string{}, p.a.plan.URIs...), OnlyVersion: in.version.String()}
			p.out.Updates = append(p.out.Updates, Update{Node: to.address, Message: update})
		}
	}
}
