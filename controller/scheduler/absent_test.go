package scheduler

import (
	"fmt"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

func (c *cluster) expectListed(want ...string) {
	c.t.Helper()
	var got []string
	for _, n := range c.AllNodes() {
		got = append(got, fmt.Sprint(n.Name, " ", n.IP, " ", n.State, " ", n.Instances))
	}
	equal(c.t, got, want)
}

func TestADeadNodeIsListedAsSilentUntilItReturnsOrADayHasPassed(t *testing.T) {
	inBubble(t, func(c *cluster) {
		c.addMember("a", 1000, protocol.NodeFacts{Name: "stays", IP: "192.0.2.1"})
		dies := c.addMember("b", 1000, protocol.NodeFacts{Name: "dies", IP: "192.0.2.2"})
		c.want(plan(group("web", 1, 2, "serve")))
		leaves := c.addMember("c", 1000, protocol.NodeFacts{})
		leaves.leaving = true
		c.pass(shortestInterval)
		dies.cutOff, leaves.cutOff = true, true
		c.pass(time.Minute)
		c.expectListed("stays 192.0.2.1 ready 2", "dies 192.0.2.2 silent 0")
		equal(t, c.lostIDs, []string{"b"})
		equal(t, len(c.Nodes()), 1)

		c.set("b", api.NodeSettings{Drained: true})
		equal(t, c.FindNodes("dies")[0].Settings.Drained, true)
		dies.cutOff = false
		c.pass(time.Minute)
		c.expectListed("stays 192.0.2.1 ready 2", "dies 192.0.2.2 drained 0")

		dies.cutOff = true
		c.pass(time.Minute)
		c.addMember("d", 1000, protocol.NodeFacts{Name: "dies", IP: "192.0.2.2"})
		equal(t, len(c.FindNodes("dies")), 1)
		c.expectState("dies", api.NodeReady, "")
		time.Sleep(lostFor)
		c.pass(time.Minute)
		c.expectListed("stays 192.0.2.1 ready 2", "dies 192.0.2.2 ready 0")
	})
}

func TestAMemberIsListedByEveryLeaderUntilItIsRevoked(t *testing.T) {
	inBubble(t, func(c *cluster) {
		members := map[string]string{"a": "192.0.2.1", "b": "192.0.2.2"}
		c.Expect(members)
		c.addMember("a", 1000, protocol.NodeFacts{Name: "stays", IP: "192.0.2.1"})
		leaves := c.addMember("b", 1000, protocol.NodeFacts{Name: "leaves", IP: "192.0.2.2"})
		leaves.leaving = true
		c.pass(shortestInterval)
		c.expectListed("stays 192.0.2.1 ready 0", "leaves 192.0.2.2 leaving 0")
		leaves.cutOff = true
		c.pass(time.Minute)
		c.expectListed("stays 192.0.2.1 ready 0", "leaves 192.0.2.2 silent 0")
		c.newLeader(Plan{})
		c.Expect(members)
		c.expectListed("stays 192.0.2.1 ready 0", "b 192.0.2.2 silent 0")
		c.Expect(map[string]string{"a": "192.0.2.1"})
		c.expectListed("stays 192.0.2.1 ready 0")
	})
}
