package scheduler

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/membership"
	"dea/internal/protocol"
)

// register gives a model the agent's own session, as after a restart.
func (c *cluster) register(m *model, facts protocol.NodeFacts) {
	facts.Zone = m.zone
	m.told, m.limits = map[string]protocol.State{}, protocol.NodeLimits{}
	m.session = membership.New(membership.Config{
		ID: m.id, Facts: facts, Status: m.status, Log: slog.New(slog.DiscardHandler),
		Apply: func(limits protocol.NodeLimits) { m.limits = limits },
		Send: func(_ string, message any) {
			if !c.reaches(m) {
				return
			}
			if registration, ok := message.(protocol.NodeRegistration); ok {
				c.Register(m.id, registration)
			} else {
				c.NodeHeartbeat(m.id, message.(protocol.NodeHeartbeat))
			}
		},
	})
	m.beat()
	c.settle()
}

func (c *cluster) addMember(id string, memoryMB int, facts protocol.NodeFacts) *model {
	m := &model{id: id, memoryMB: memoryMB, instances: map[string]*modelled{}}
	c.models[id] = m
	c.register(m, facts)
	return m
}

// marks says whether the controller would skip its original adverts and heartbeats.
func (m *model) marks() bool { return m.session != nil && m.session.Header() != nil }

func (m *model) hears(address string) bool { return address == "" || address == m.id }

func (m *model) totalMB() int { return cmp.Or(m.limits.MemoryMB, m.memoryMB) }

func (m *model) status() protocol.NodeStatus {
	status := protocol.NodeStatus{
		Total: protocol.Room{MemoryMB: m.totalMB(), DiskMB: 1000}, Free: protocol.Room{MemoryMB: m.freeMB(), DiskMB: 1000},
		Stacks: []string{"host"}, Leaving: m.leaving, Unhealthy: m.unhealthy,
	}
	for _, in := range m.instances {
		if in.State == protocol.Stopping {
			status.Stopping++
		}
	}
	return status
}

// beat first tells the session what the agent's hooks would have.
func (m *model) beat() {
	for id := range m.told {
		if in := m.instances[id]; in == nil || in.State == protocol.Stopping {
			m.session.Drop(id)
			delete(m.told, id)
		}
	}
	for id, in := range m.instances {
		switch in.State {
		case m.told[id], protocol.Stopping:
			continue
		case protocol.Crashed:
			m.session.NoteCrash(in.InstanceStatus)
		default:
			m.session.Note(in.InstanceStatus)
		}
		m.told[id] = in.State
	}
	m.session.Beat()
}

func (c *cluster) set(id string, settings api.NodeSettings) {
	rules := Rules{Policy: c.Rules().Policy, Nodes: map[string]api.NodeSettings{}}
	maps.Copy(rules.Nodes, c.Rules().Nodes)
	rules.Nodes[id] = settings
	c.SetRules(rules)
	c.settle()
}

func (c *cluster) expectState(id string, state api.NodeState, reason string) {
	c.t.Helper()
	n := c.FindNodes(id)[0]
	equal(c.t, []string{string(n.State), n.Reason}, []string{string(state), reason})
}

func TestANodeIsRefusedWithItsReasonAndLetInAgain(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.SetRules(Rules{
			Policy: api.NodePolicy{MinVersion: "1.10", MinMemoryMB: 500},
			Nodes:  map[string]api.NodeSettings{"denied": {Denied: true}},
		})
		c.addMember("old", 1000, protocol.NodeFacts{Version: "1.9.0"})
		c.addMember("small", 499, protocol.NodeFacts{Version: "1.10.0"})
		c.addMember("denied", 1000, protocol.NodeFacts{Version: "2.0.0"})
		c.want(plan(group("web", 1, 3, "serve")))
		c.expectState("old", api.NodeRefused, `its version "1.9.0" is older than 1.10; upgrade it`)
		c.expectState("small", api.NodeRefused, "it offers 499 MB of memory, and the least is 500 MB")
		c.expectState("denied", api.NodeRefused, "an operator has denied it; dea node allow lets it in")
		equal(t, c.Report(theApp).Reason, "every node is drained, unhealthy or refused; dea nodes says which")

		c.set("denied", api.NodeSettings{})
		c.expectRunning(byNode, map[string]int{"denied": 3})
		c.set("small", api.NodeSettings{NodeLimits: protocol.NodeLimits{MemoryMB: 500}})
		c.set("denied", api.NodeSettings{Denied: true})
		c.expectRunning(byNode, map[string]int{"small": 3})
	})
}

func TestACrashCountsOnceHoweverOftenItIsRepeated(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{})
		c.want(plan(group("web", 1, 1, "serve")))
		m.cutOff = true // the crash is reaped before any heartbeat that lists it arrives
		c.crash(m, m.instances[c.Report(theApp).Instances[0].ID], 7, "app instance exited")
		clear(m.instances)
		m.cutOff = false
		for range 3 { // their answers are not delivered
			m.beat()
		}
		c.pass(time.Minute)
		equal(t, len(c.crashes), 1)
		equal(t, c.crashes[0].ExitStatus, 7)
		equal(t, c.Report(theApp).Instances[0].Crashes, 1)
		c.expectRunning(byNode, map[string]int{"n": 1})
	})
}

func TestAResyncKeepsTheWorkAndTellsOnlyOfUnacknowledgedCrashes(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{})
		wanted := Plan{Groups: []Group{group("web", 1, 3, "serve")}, KeepCrashesOf: []int{1}}
		c.want(wanted)
		before := c.Report(theApp).Instances
		c.crash(m, m.instances[before[0].ID], 1, "acknowledged")
		c.pass(2 * time.Second)
		m.cutOff = true
		c.crash(m, m.instances[before[1].ID], 1, "between leaders")
		m.cutOff = false
		c.newLeader(wanted)
		equal(t, []string{c.crashes[0].ExitDescription, c.crashes[1].ExitDescription}, []string{"acknowledged", "between leaders"})
		equal(t, []int{len(c.crashes), len(c.starts)}, []int{2, 5})
		equal(t, c.Report(theApp).Instances[2].ID, before[2].ID)
	})
}

func TestStopsGoToTheNodeAloneIfItHasRegistered(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("ours", 1000, protocol.NodeFacts{})
		c.addNode("original", "", 1000)
		c.want(plan(group("web", 1, 4, "serve")))
		c.expectRunning(byNode, map[string]int{"ours": 2, "original": 2})
		c.want(Plan{})
		stopped := map[string]int{}
		for _, stop := range c.stops {
			stopped[stop.Node] += len(stop.Message.Instances)
		}
		equal(t, stopped, map[string]int{"ours": 2, "": 2})
	})
}

func TestARegisteredNodeIsHeardOnlyOnItsOwnSubjects(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{})
		c.want(plan(group("web", 1, 1, "serve")))
		before := c.Nodes()
		c.Exited(protocol.Exited{Instance: m.instances[c.Report(theApp).Instances[0].ID].Instance, Agent: "n", Reason: protocol.ReasonCrashed})
		c.Heartbeat(protocol.Heartbeat{Agent: "n"})
		c.Advert(protocol.Advert{ID: "n"})
		c.Hello(protocol.Hello{ID: "n"})
		c.Shutdown(protocol.Shutdown{ID: "n"})
		c.settle()
		equal(t, c.Nodes(), before)
		equal(t, len(c.starts), 1)
	})
}

func TestARestartWhoseRegistrationIsLostIsNoticed(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{Stages: true})
		c.pass(time.Minute)
		build, _ := c.BeginBuild("host", protocol.Limits{})
		m.cutOff = true
		c.register(m, protocol.NodeFacts{Name: "renamed"})
		m.cutOff = false
		c.pass(shortestInterval)
		<-build.Lost
		equal(t, c.Nodes()[0].Name, "renamed")
	})
}

func TestAnUnhealthyNodeKeepsItsWorkAndGetsNoMore(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{Stages: true})
		c.want(plan(group("web", 1, 1, "serve")))
		m.unhealthy = "the disk is full"
		c.pass(2 * time.Second)
		c.want(plan(group("web", 1, 2, "serve")))
		c.pass(time.Minute)
		c.expectState("n", api.NodeUnhealthy, "the disk is full")
		c.expectRunning(byNode, map[string]int{"n": 1})
		_, err := c.BeginBuild("host", protocol.Limits{})
		equal(t, fmt.Sprint(err), "every node is drained, unhealthy or refused; dea nodes says which")
		m.unhealthy = ""
		c.pass(2 * time.Second)
		c.expectRunning(byNode, map[string]int{"n": 2})
	})
}

func TestStartsWaitTheirTurnUnderACap(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{})
		c.set("n", api.NodeSettings{NodeLimits: protocol.NodeLimits{MaxStarts: 2}})
		c.want(plan(group("web", 1, 5, "hang")))
		c.pass(time.Minute)
		equal(t, c.Report(theApp).Status, Status{Wanted: 5, Busy: true, Reason: startsQueued})
		for _, want := range []int{2, 2, 1, 0} {
			equal(t, c.tally(protocol.Starting, byNode)["n"], want)
			for _, in := range m.instances {
				in.State = protocol.Running
			}
			c.heartbeat(m)
			c.settle()
		}
		c.expectRunning(byNode, map[string]int{"n": 5})
	})
}

func TestADrainMovesWhatFitsAndNeverLeavesFewer(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("old", 1000, protocol.NodeFacts{})
		web := group("web", 1, 6, "serve")
		web.Start.Name = "shop"
		c.want(plan(web))
		spare := c.addMember("new", 400, protocol.NodeFacts{})
		c.afterStop = func() {
			if up := c.tally(protocol.Running, byCommand)["serve"]; up < 6 {
				t.Fatalf("only %d are up", up)
			}
		}
		c.set("old", api.NodeSettings{Drained: true})
		c.expectState("old", api.NodeDraining, "")
		c.pass(time.Minute)
		c.expectRunning(byNode, map[string]int{"old": 2, "new": 4})
		c.expectState("old", api.NodeDraining, "shop cannot move: no node has 100 MB of memory free (the most is 0 MB)")

		c.set("old", api.NodeSettings{})
		equal(t, c.Report(theApp).Status, Status{Wanted: 6, Healthy: 6})
		c.set("old", api.NodeSettings{Drained: true})
		c.newLeader(plan(web))
		spare.memoryMB = 600
		c.pass(2 * time.Second)
		c.expectState("old", api.NodeDraining, "") // their last requests are being served
		c.pass(drainTime)
		c.expectState("old", api.NodeDrained, "")
		c.expectRunning(byNode, map[string]int{"new": 6})
	})
}

func TestPackFillsEachNodeBeforeTheNext(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.SetRules(Rules{Policy: api.NodePolicy{Placement: api.Pack}})
		for id, memoryMB := range map[string]int{"tiny": 50, "small": 200, "middling": 400, "large": 900} {
			c.addNode(id, "", memoryMB)
		}
		c.want(plan(group("web", 1, 5, "serve")))
		c.expectRunning(byNode, map[string]int{"small": 2, "middling": 3})
	})
}

func TestLabelsAreHonouredAlsoWhenANodeLosesOne(t *testing.T) {
	inBubble(t, func(c *cluster) {
		fast := protocol.NodeFacts{Labels: protocol.Labels{"disk": "ssd", "rack": "4"}}
		c.addNode("original", "", 9000)
		c.addMember("slow", 9000, protocol.NodeFacts{Labels: protocol.Labels{"disk": "hdd"}})
		web := group("web", 1, 2, "serve")
		web.Labels = protocol.Labels{"disk": "ssd", "zone": "default"}
		c.want(plan(web))
		equal(t, c.Report(theApp).Reason, "no node with disk=ssd,zone=default takes work; dea nodes shows their labels")
		first := c.addMember("first", 1000, fast)
		c.addMember("second", 1000, fast)
		c.expectRunning(byNode, map[string]int{"first": 2})
		c.register(first, protocol.NodeFacts{})
		c.expectRunning(byNode, map[string]int{"second": 2})
	})
}

func TestARegisteredNodeThatDiesIsReplacedWithin15Seconds(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("a", 1000, protocol.NodeFacts{})
		c.addMember("b", 1000, protocol.NodeFacts{})
		c.want(plan(group("web", 1, 2, "serve")))
		delete(c.models, "b")
		c.pass(14 * time.Second)
		c.expectRunning(byNode, map[string]int{"a": 2})
	})
}

func TestADrainWaitsForAOneOff(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("n", 1000, protocol.NodeFacts{})
		run := group("run", 1, 1, "")
		node, _ := c.PlaceOneOff(&run)
		c.set("n", api.NodeSettings{Drained: true})
		c.pass(time.Minute)
		c.expectState("n", api.NodeDraining, "")
		equal(t, c.Nodes()[0].Runs, 1)
		c.EndOneOff(node, &run)
		c.expectState("n", api.NodeDrained, "")
	})
}

func TestTheDrainOfARefusedNodeSaysWhyItIsStuck(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("n", 1000, protocol.NodeFacts{})
		web := group("web", 1, 1, "serve")
		web.Start.Name = "shop"
		c.want(plan(web))
		c.set("n", api.NodeSettings{Drained: true, Denied: true})
		c.pass(time.Minute)
		c.expectState("n", api.NodeDraining, "shop cannot move: every node is drained, unhealthy or refused; dea nodes says which")
	})
}

// Requests that are held for the app would otherwise be told that no instance is on its way.
func TestAnAppIsBusyFromTheMomentThatACrashIsHeard(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addMember("n", 1000, protocol.NodeFacts{})
		c.want(plan(group("web", 1, 1, "serve")))
		equal(t, c.Report(theApp).Busy, false)
		c.crash(m, m.instances[c.Report(theApp).Instances[0].ID], 1, "app instance exited")
		report := c.Report(theApp)
		equal(t, report.Instances[0].State, api.Waiting)
		equal(t, report.Busy, true)
	})
}
