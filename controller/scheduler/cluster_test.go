package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"dea/internal/membership"
	"dea/internal/protocol"
)

const (
	partition = "ours"
	theApp    = protocol.AppID("app")
	drainTime = 10 * time.Second
)

type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster is a scheduler and model nodes, for use inside a synctest bubble. An instance whose command is "hang" stays
// STARTING, and one whose command is "crash" does. A stopped one holds its memory for drainTime.
type cluster struct {
	*Scheduler
	t       reporter
	models  map[string]*model
	roster  []string
	serial  int
	seconds int
	starts  []Start
	stops   []Stop
	crashes []Crash
	lostIDs []string
	// lose, if set, is asked about each message in either direction.
	lose func() bool
	// afterStop, if set, sees the cluster after each stop.
	afterStop func()
}

type model struct {
	id, zone  string
	memoryMB  int
	cutOff    bool
	leaving   bool
	instances map[string]*modelled

	session   *membership.Session       // nil for an agent of the original protocol
	told      map[string]protocol.State // what the session has been told
	limits    protocol.NodeLimits
	unhealthy string
}

type modelled struct {
	protocol.InstanceStatus
	start  protocol.Start
	goneAt time.Time
}

func newCluster(t reporter) *cluster {
	return &cluster{Scheduler: New(partition, nil), t: t, models: map[string]*model{}}
}

func (c *cluster) addNode(id, zone string, memoryMB int) *model {
	m := &model{id: id, zone: zone, memoryMB: memoryMB, instances: map[string]*modelled{}}
	c.models[id] = m
	c.advertise(m)
	c.settle()
	return m
}

func group(process string, release, count int, command string) Group {
	return Group{Version: Version{process, release, "run"}, Count: count, Start: protocol.Start{
		Command: command, Stack: "host", Limits: protocol.Limits{MemoryMB: 100, DiskMB: 1},
	}}
}

func (c *cluster) want(plan Plan) {
	c.Want(theApp, plan)
	c.settle()
}

func plan(groups ...Group) Plan { return Plan{Groups: groups} }

func trial(groups ...Group) Plan { return Plan{Groups: groups, Trial: true} }

func (c *cluster) reaches(m *model) bool { return !m.cutOff && (c.lose == nil || !c.lose()) }

func (c *cluster) each(visit func(*model)) {
	for _, id := range slices.Sorted(maps.Keys(c.models)) {
		visit(c.models[id])
	}
}

func (m *model) freeMB() int {
	free := m.totalMB()
	for _, in := range m.instances {
		if in.State != protocol.Crashed {
			free -= in.start.Limits.MemoryMB
		}
	}
	return free
}

func (c *cluster) advertise(m *model) {
	advert := protocol.Advert{
		ID: m.id, Stacks: []string{"host"}, MemoryMB: float64(m.freeMB()), Placement: protocol.Placement{Zone: m.zone},
		AppCounts: map[protocol.AppID]int{},
	}
	for _, in := range m.instances {
		advert.AppCounts[in.App]++
	}
	if !m.leaving && !m.marks() && c.reaches(m) {
		c.Advert(advert)
	}
}

func (c *cluster) heartbeat(m *model) {
	if m.session != nil {
		m.beat()
	}
	beat := protocol.Heartbeat{Agent: m.id}
	for _, in := range m.instances {
		if in.State != protocol.Stopping {
			beat.Instances = append(beat.Instances, in.InstanceStatus)
		}
	}
	if !m.marks() && c.reaches(m) {
		c.Heartbeat(beat)
	}
}

func (c *cluster) start(m *model, start protocol.Start) {
	c.serial++
	in := &modelled{start: start}
	in.Instance = protocol.Instance{Partition: start.Partition, App: start.App, Version: start.Version, Index: *start.Index, ID: fmt.Sprintf("i%06d", c.serial)}
	in.State, in.Since = protocol.Running, protocol.At(time.Now())
	m.instances[in.ID] = in
	switch {
	case m.freeMB() < 0:
		c.crash(m, in, -1, "Not enough memory resource available.")
	case start.Command == "crash":
		c.crash(m, in, 1, "app instance exited")
	case start.Command == "hang":
		in.State = protocol.Starting
	}
}

func (c *cluster) crash(m *model, in *modelled, status int, description string) {
	in.State, in.Since, in.ExitStatus, in.ExitDescription = protocol.Crashed, protocol.At(time.Now()), &status, description
	if m.session != nil {
		m.beat()
	} else if c.reaches(m) {
		// Like an original agent's, it does not name its sender.
		c.Exited(protocol.Exited{Instance: in.Instance, Reason: protocol.ReasonCrashed, Status: status, Description: description})
	}
}

func (c *cluster) stop(m *model, stop protocol.Stop) (any bool) {
	for id, in := range m.instances {
		switch {
		case !stop.Matches(in.Instance, in.State) || in.State == protocol.Stopping:
			continue
		case in.State != protocol.Crashed:
			in.State, in.goneAt = protocol.Stopping, time.Now().Add(drainTime)
			if c.afterStop != nil {
				c.afterStop()
			}
		case stop.States != nil:
			delete(m.instances, id)
		}
		any = true
	}
	return any
}

// settle carries out orders until there are none.
func (c *cluster) settle() {
	for range 10_000 {
		orders, done := c.Step()
		done()
		if orders.Roster != nil {
			c.roster = orders.Roster
		}
		c.starts, c.stops, c.crashes = append(c.starts, orders.Starts...), append(c.stops, orders.Stops...), append(c.crashes, orders.Crashes...)
		c.lostIDs = append(c.lostIDs, orders.Lost...)
		c.each(func(m *model) { c.obey(m, orders) })
		select {
		case <-c.Wake():
		default:
			if !orders.Locate && !orders.RollCall && len(orders.Answers) == 0 {
				return
			}
		}
	}
	c.t.Fatalf("the scheduler never rests")
}

func (c *cluster) obey(m *model, orders Orders) {
	changed := orders.RollCall
	for _, answer := range orders.Answers {
		if limits := m.limits; answer.Node == m.id && c.reaches(m) {
			m.session.Answer(answer.Message)
			changed = changed || answer.Message.Resync || m.limits != limits
		}
	}
	if orders.Locate && m.session != nil {
		m.session.Greet()
	}
	for _, update := range orders.Updates {
		for _, in := range m.instances {
			if !m.cutOff && m.hears(update.Node) && in.Version == update.Message.OnlyVersion {
				in.start.URIs = update.Message.URIs
			}
		}
	}
	for _, stop := range orders.Stops {
		changed = m.hears(stop.Node) && c.reaches(m) && c.stop(m, stop.Message) || changed
	}
	for _, start := range orders.Starts {
		if start.Node == m.id && c.reaches(m) {
			c.start(m, start.Message)
			changed = true
		}
	}
	if changed {
		c.heartbeat(m)
	}
	if orders.Locate {
		c.advertise(m)
	}
}

// pass lets time go by, with the agents' usual timers.
func (c *cluster) pass(d time.Duration) {
	for range int(d / time.Second) {
		time.Sleep(time.Second)
		synctest.Wait()
		c.seconds++
		c.each(func(m *model) {
			maps.DeleteFunc(m.instances, func(_ string, in *modelled) bool {
				return in.State == protocol.Stopping && !time.Now().Before(in.goneAt)
			})
			if c.seconds%5 == 0 {
				c.advertise(m)
			}
			if c.seconds%10 == 0 || m.session != nil && c.seconds%2 == 0 {
				c.heartbeat(m)
			}
		})
		c.Tick()
		c.settle()
	}
}

// newLeader forgets all but what is stored.
func (c *cluster) newLeader(stored Plan) {
	rules := c.Rules()
	c.Scheduler = New(partition, c.roster)
	c.SetRules(rules)
	c.want(stored)
}

// tally counts the instances in a state by what key says of them.
func (c *cluster) tally(state protocol.State, key func(*model, *modelled) string) map[string]int {
	counts := map[string]int{}
	for _, m := range c.models {
		for _, in := range m.instances {
			if in.State == state {
				counts[key(m, in)]++
			}
		}
	}
	return counts
}

func byNode(m *model, _ *modelled) string     { return m.id }
func byCommand(_ *model, in *modelled) string { return in.start.Command }

func (c *cluster) expectRunning(key func(*model, *modelled) string, want map[string]int) {
	c.t.Helper()
	equal(c.t, c.tally(protocol.Running, key), want)
}

func equal[T any](t reporter, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}
