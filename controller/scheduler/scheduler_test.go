package scheduler

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

func inBubble(t *testing.T, body func(*cluster)) {
	synctest.Test(t, func(t *testing.T) { body(newCluster(t)) })
}

func TestPlacementSpreadsOverZonesAndThenNodes(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("a1", "a", 9000)
		c.addNode("a2", "a", 1000)
		c.addNode("b1", "b", 1000)
		c.want(plan(group("web", 1, 8, "serve")))
		c.expectRunning(byNode, map[string]int{"a1": 2, "a2": 2, "b1": 4})
	})
}

func TestWhatWaitsGetsRoomInOrderAndBlocksNothing(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addNode("n", "", 50)
		for _, id := range []string{"c", "a", "d", "b"} {
			c.Want(protocol.AppID(id), plan(group("web", 1, 1, id)))
			c.pass(time.Second)
		}
		small := group("web", 1, 1, "small")
		small.Start.Limits.MemoryMB = 50
		c.want(plan(small))
		m.memoryMB += 200
		c.pass(5 * time.Second)
		c.expectRunning(byCommand, map[string]int{"small": 1, "c": 1, "a": 1})
		equal(t, c.Report("d").Status, Status{Wanted: 1, Reason: "no node has 100 MB of memory free (the most is 0 MB)"})
	})
}

func TestBackOffIsHM9000s(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("n", "", 1000)
		c.want(Plan{Groups: []Group{group("web", 1, 1, "crash")}, KeepCrashesOf: []int{1}})
		equal(t, len(c.starts), 4)
		for _, delay := range []time.Duration{30, 60, 120, 240, 480, 960, 960} {
			before := len(c.starts)
			c.pass((delay - 1) * time.Second)
			equal(t, len(c.starts), before)
			c.pass(time.Second)
			equal(t, len(c.starts), before+1)
		}
		equal(t, c.tally(protocol.Crashed, byNode), map[string]int{"n": 1})
	})
}

func TestOldCrashesAreForgotten(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addNode("n", "", 1000)
		c.want(plan(group("web", 1, 1, "serve")))
		for range 2 {
			for range freeRestarts {
				c.crash(m, m.instances[c.Report(theApp).Instances[0].ID], 1, "")
				c.settle()
				c.expectRunning(byNode, map[string]int{"n": 1})
			}
			c.pass(crashMemory + time.Second)
		}
	})
}

func TestARefusalIsNoCrash(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("small", "", 500)
		c.addNode("stale", "", 1000).memoryMB = 0
		c.want(trial(group("web", 1, 1, "serve")))
		c.expectRunning(byNode, map[string]int{"small": 1})
		report := c.Report(theApp)
		equal(t, []int{len(c.starts), len(report.Ended), len(report.Crashes)}, []int{2, 0, 0})
	})
}

func TestARolloutNeedsRoomForOnlyOneMore(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("n", "", 700)
		c.want(plan(group("web", 1, 6, "old")))
		c.afterStop = func() { equal(t, c.tally(protocol.Running, byNode), map[string]int{"n": 6}) }
		c.want(trial(group("web", 2, 6, "new")))
		for c.Report(theApp).Busy {
			c.pass(time.Second)
		}
		c.expectRunning(byCommand, map[string]int{"new": 6})
	})
}

func TestARolloutBeginsWithOneAndGoesOnAFewAtATime(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addNode("n", "", 9000)
		c.want(plan(group("web", 1, 20, "old")))
		c.want(trial(group("web", 2, 20, "hang")))
		for _, want := range []int{1, 5, 5, 5, 4, 0} {
			equal(t, c.tally(protocol.Starting, byNode)["n"], want)
			for _, in := range m.instances {
				if in.State == protocol.Starting {
					in.State = protocol.Running
				}
			}
			c.heartbeat(m)
			c.settle()
		}
		c.expectRunning(byCommand, map[string]int{"hang": 20})
	})
}

func TestATrialThatHasCrashedTriesNoFurtherIndex(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("n", "", 1000)
		c.want(plan(group("web", 1, 3, "old")))
		c.want(trial(group("web", 2, 3, "crash")))
		equal(t, len(c.starts), 4)
	})
}

func TestAnInstanceWithNoProbeMustLastBeforeItReplacesAny(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("n", "", 1000)
		c.want(plan(group("web", 1, 1, "old"), group("worker", 1, 1, "old")))
		worker := group("worker", 2, 1, "new")
		worker.Start.HealthCheck.Type = protocol.HealthProcess
		c.want(trial(group("web", 2, 1, "new"), worker))
		c.expectRunning(byCommand, map[string]int{"old": 2, "new": 2})
		c.pass(settleTime)
		c.expectRunning(byCommand, map[string]int{"new": 2})
	})
}

func TestTheServingReleaseIsRestartedDuringASlowTrial(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addNode("n", "", 1000)
		serving := plan(group("web", 1, 1, "old"))
		c.want(serving)
		old := m.instances[c.Report(theApp).Instances[0].ID]
		slow := trial(group("web", 2, 1, "hang"))
		slow.Serving = serving.Groups
		c.want(slow)
		c.crash(m, old, 1, "")
		c.settle()
		c.expectRunning(byCommand, map[string]int{"old": 1})
		equal(t, c.Report(theApp).Ended, nil)
		for _, in := range m.instances {
			in.State = protocol.Running
		}
		c.pass(time.Minute)
		c.expectRunning(byCommand, map[string]int{"hang": 1})
	})
}

func threeNodes(c *cluster) Plan {
	for _, id := range []string{"a", "b", "c"} {
		c.addNode(id, "", 1000)
	}
	wanted := plan(group("web", 1, 3, "serve"))
	c.want(wanted)
	return wanted
}

func TestANodeThatDiesDuringASlowTrialIsMadeUpForByTheServingRelease(t *testing.T) {
	inBubble(t, func(c *cluster) {
		slow := trial(group("web", 2, 3, "hang"))
		slow.Serving = threeNodes(c).Groups
		c.want(slow)
		delete(c.models, "c")
		c.pass(15 * time.Second)
		c.expectRunning(byCommand, map[string]int{"serve": 3})
	})
}

func TestASilentNodeIsReplacedAndOnItsReturnTheDuplicateGoes(t *testing.T) {
	inBubble(t, func(c *cluster) {
		threeNodes(c)
		c.models["c"].cutOff = true
		c.pass(10 * time.Second)
		equal(t, len(c.starts), 3)
		c.pass(5 * time.Second)
		equal(t, len(c.starts), 4)
		c.models["c"].cutOff = false
		c.pass(10 * time.Second)
		c.expectRunning(byNode, map[string]int{"a": 1, "b": 1, "c": 1})
	})
}

func TestWhenMostNodesAreSilentOurOwnLinkIsSuspected(t *testing.T) {
	inBubble(t, func(c *cluster) {
		wanted := threeNodes(c)
		c.each(func(m *model) { m.cutOff = true })
		wanted.URIs = []string{"added.test"}
		c.want(wanted)
		c.pass(10 * time.Minute)
		for _, id := range []string{"a", "b"} {
			c.models[id].cutOff = false
			c.pass(3 * time.Second)
		}
		c.models["c"].cutOff = false
		c.pass(time.Minute)
		equal(t, len(c.starts), 3)
		c.expectRunning(func(_ *model, in *modelled) string { return fmt.Sprint(in.start.URIs) }, map[string]int{"[added.test]": 3})

		c.models["a"].cutOff, c.models["b"].cutOff = true, true
		c.pass(doubtFor - 10*time.Second)
		equal(t, len(c.starts), 3)
		c.pass(15 * time.Second)
		equal(t, c.tally(protocol.Running, byNode)["c"], 3)
	})
}

func TestANewLeaderWaitsForTheRosterButNotForEver(t *testing.T) {
	inBubble(t, func(c *cluster) {
		wanted := threeNodes(c)
		c.models["c"].cutOff = true
		c.newLeader(wanted)
		c.pass(absentFor)
		equal(t, len(c.starts), 3)
		c.pass(time.Second)
		equal(t, len(c.starts), 4)
		slices.Sort(c.roster)
		equal(t, c.roster, []string{"a", "b"})
	})
}

func TestAnEvacuatedInstanceServesUntilItIsReplaced(t *testing.T) {
	inBubble(t, func(c *cluster) {
		old := c.addNode("old", "", 1000)
		c.want(plan(group("web", 1, 2, "serve")))
		old.leaving = true
		c.Shutdown(protocol.Shutdown{ID: "old"})
		c.pass(time.Minute)
		c.expectRunning(byNode, map[string]int{"old": 2})
		c.addNode("new", "", 1000)
		c.expectRunning(byNode, map[string]int{"new": 2})
	})
}

func TestAOneOffIsNeverStartedTwice(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addNode("n", "", 1000)
		once := group("release", 1, 1, "migrate")
		once.Once = true
		c.lose = func() bool { return true }
		c.want(plan(once))
		c.lose = nil
		c.pass(time.Minute)
		equal(t, len(c.starts), 1)
		equal(t, c.Report(theApp).Busy, false)
	})
}

func TestA2013HeartbeatOfOneInstanceDropsNoOther(t *testing.T) {
	inBubble(t, func(c *cluster) {
		m := c.addNode("n", "", 1000)
		c.want(plan(group("web", 1, 2, "hang")))
		for _, in := range m.instances {
			in.State = protocol.Running
			c.Heartbeat(protocol.Heartbeat{Agent: "n", Instances: []protocol.InstanceStatus{in.InstanceStatus}})
			c.settle()
		}
		equal(t, c.Report(theApp).Status, Status{Wanted: 2, Healthy: 2})
		equal(t, len(c.starts), 2)
	})
}

// Whatever is lost, and whoever fails, the nodes end with exactly what is wanted, and the scheduler with nothing else.
func TestEveryHistoryConverges(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(c *cluster) {
				random := rand.New(rand.NewPCG(seed, 0))
				wanted := threeNodes(c)
				c.each(func(m *model) {
					if random.IntN(3) > 0 {
						c.register(m, protocol.NodeFacts{})
					}
				})
				c.lose = func() bool { return random.IntN(5) == 0 }
				for release := 2; release < 20; release++ {
					m := c.models[string(rune('a'+random.IntN(3)))]
					switch random.IntN(7) {
					case 0:
						wanted = plan(group("web", release, random.IntN(8), "serve"), group("worker", release, random.IntN(3), "work"))
						c.want(wanted)
					case 1:
						next := trial(group("web", release, 1+random.IntN(8), []string{"serve", "hang", "crash"}[random.IntN(3)]))
						next.Serving = wanted.Groups
						c.want(next)
						c.pass(time.Duration(random.IntN(5)) * time.Second)
						c.want(wanted)
					case 2:
						m.cutOff = !m.cutOff
					case 3:
						c.newLeader(wanted)
					case 4:
						clear(m.instances)
						if m.session == nil || c.reaches(m) {
							c.Hello(protocol.Hello{ID: m.id})
						}
						if m.session != nil {
							c.register(m, protocol.NodeFacts{})
						}
					case 6:
						c.set(m.id, api.NodeSettings{Drained: random.IntN(2) == 0, NodeLimits: protocol.NodeLimits{MaxStarts: random.IntN(3)}})
					case 5:
						for _, id := range slices.Sorted(maps.Keys(m.instances)) {
							if in := m.instances[id]; in.State == protocol.Running && random.IntN(2) == 0 {
								c.crash(m, in, 1, "")
							}
						}
					}
					c.pass(time.Duration(random.IntN(20)) * time.Second)
				}
				c.lose = nil
				c.SetRules(Rules{})
				c.each(func(m *model) { m.cutOff = false })
				c.pass(5 * time.Minute)

				slots := map[string]int{}
				for _, g := range wanted.Groups {
					for index := range g.Count {
						slots[fmt.Sprint(g.Version, index)] = 1
					}
				}
				c.expectRunning(func(_ *model, in *modelled) string { return fmt.Sprint(parseVersion(in.Version), in.Index) }, slots)
				equal(t, c.Report(theApp).Status, Status{Wanted: len(slots), Healthy: len(slots)})
				c.want(Plan{})
				c.pass(drainTime + shortestInterval)
				c.each(func(m *model) { equal(t, len(m.instances), 0) })
				equal(t, len(c.apps), 0)
				for _, n := range c.Nodes() {
					equal(t, []int{n.Instances, n.Starting, n.Stopping}, []int{0, 0, 0})
				}
			})
		})
	}
}
