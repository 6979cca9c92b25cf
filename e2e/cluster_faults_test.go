package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

const faultInstances = 3

// faultBed is three controllers under request load, and the changes that they have acknowledged.
type faultBed struct {
	*testbed.Cluster
	t      *testing.T
	load   *testbed.Load
	routes []string
}

func newFaultBed(t *testing.T) *faultBed {
	b := &faultBed{Cluster: testbed.StartCluster(t, "", 3, 0), t: t}
	awaitReady(t, b.Machines[0], 3, 0)
	pushProbe(t, b.Machines[2], "shop", "-i", fmt.Sprint(faultInstances))
	shop := awaitRunning(t, b.Machines[0], "shop", faultInstances)
	for _, m := range b.Machines {
		awaitServedBy(t, m, shop)
	}
	b.load = b.StartLoad("shop")
	return b
}

// change makes one through a machine. Once it is acknowledged it must last.
func (b *faultBed) change(through *testbed.Machine) {
	b.t.Helper()
	route := fmt.Sprintf("change%d.localhost", len(b.routes))
	addRoute(b.t, through, route)
	b.routes = append(b.routes, route)
}

// addRoute asks again when it is refused, as it may be while the leader changes.
func addRoute(t *testing.T, through *testbed.Machine, route string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if outcome := through.Try("route", "add", "shop", route); outcome.Status != 0 {
			return errors.New(outcome.Stderr)
		}
		return nil
	})
}

// settle waits until all machines are back, and the counts are right.
func (b *faultBed) settle() {
	b.t.Helper()
	awaitReady(b.t, b.Machines[0], len(b.Machines), faultInstances)
	for _, m := range b.Machines {
		awaitRunning(b.t, m, "shop", faultInstances)
		testbed.Eventually(b.t, func() error {
			if status, page, err := m.Fetch(b.t.Context(), "shop", ""); status != http.StatusOK {
				return fmt.Errorf("%s answers %d %q (%w)", m.Name, status, page, err)
			}
			return nil
		})
	}
	routes := b.Machines[1].Dea("routes")
	for _, route := range b.routes {
		if !strings.Contains(routes, route) {
			b.t.Errorf("%s was acknowledged, and is lost", route)
		}
	}
}

func (b *faultBed) finish() {
	b.t.Helper()
	served, lost := b.load.Finish()
	b.t.Logf("%d requests were served, and %d failed", served, lost)
}

func TestThreeNodesOutliveTheLeaderAndANode(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		b := newFaultBed(t)
		b.step("the leader's process is killed")
		leader, others := leaderOf(t, b.Cluster, b.Machines[0])
		b.change(leader)
		wantEqual(t, "exec through a standby", others[0].Dea("exec", "shop", "--", "echo", "here"), "here\n")
		back := b.load.Strike(leader, func() { leader.End(syscall.SIGKILL) })
		b.change(leader) // its client turns to the others
		leader.Boot()
		b.settle()
		back()

		b.step("a standby's machine loses power")
		leader, others = leaderOf(t, b.Cluster, others[0])
		dead := others[0]
		back = b.load.Strike(dead, dead.Crash)
		b.change(others[1])
		awaitRunning(t, leader, "shop", faultInstances, dead)
		nodes, err := askJSON[[]api.Node](leader, "nodes")
		if !slices.ContainsFunc(nodes, func(n api.Node) bool { return n.ID == nodeID(t, dead) && n.State == api.NodeSilent }) {
			t.Errorf("the dead machine is not listed as silent: %+v (%v)", nodes, err)
		}
		pushProbe(t, others[1], "shop")
		dead.Mend()
		dead.Boot()
		b.settle()
		back()
		b.finish()
	})
}

func TestThreeNodesOutliveACutAndARestart(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		b := newFaultBed(t)
		b.step("the leader is cut off, and let back after an app was pushed that it has not heard of")
		cut, others := leaderOf(t, b.Cluster, b.Machines[0])
		back := b.load.Strike(cut, cut.Cut)
		b.change(others[0])
		awaitRunning(t, others[1], "shop", faultInstances, cut)
		pushProbe(t, others[1], "cart")
		cart := awaitRunning(t, others[0], "cart", 1)
		cut.Mend()
		awaitReady(t, cut, 3, faultInstances+1)
		wantEqual(t, "cart's instance", awaitRunning(t, cut, "cart", 1).Instances[0].ID, cart.Instances[0].ID)
		cut.Dea("delete", "-f", "cart")
		b.settle()
		back()

		b.step("a node is drained")
		drained := awaitRunning(t, cut, "shop", faultInstances).Instances[0].Node
		cut.Dea("drain", drained)
		for _, in := range awaitRunning(t, cut, "shop", faultInstances).Instances {
			if in.Node == drained {
				t.Errorf("instance %d is still on the node that was drained", in.Index)
			}
		}
		cut.Dea("drain", drained, "--undo")
		b.change(cut)

		b.step("all three NATS servers are killed, with the processes that they are in")
		before := awaitRunning(t, cut, "shop", faultInstances)
		var backs []func()
		for _, m := range b.Machines {
			backs = append(backs, b.load.Strike(m, func() { m.End(syscall.SIGKILL) }))
		}
		for _, m := range b.Machines {
			m.Boot()
		}
		b.settle()
		for _, back := range backs {
			back()
		}
		for i, in := range awaitRunning(t, cut, "shop", faultInstances).Instances {
			wantEqual(t, "an instance after the restart", in.ID, before.Instances[i].ID)
		}
		b.finish()
	})
}

// step dates what follows, to be read beside the machines' logs.
func (b *faultBed) step(what string) {
	b.t.Helper()
	b.t.Log(time.Now().UTC().Format(time.StampMilli), what)
}
