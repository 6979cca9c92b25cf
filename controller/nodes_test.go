package controller

import (
	"net/http"
	"testing"

	"dea/internal/api"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAnOriginalAgentIsDrainedButTakesNoCommand(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", procfile("web: serve"))
	second := startAgent(t, p.nats.URL(natsd.Bus), "n2", 8192)
	eventuallyEqual(t, func() int { return len(must(p.Nodes(ctx))(t)) }, 2)
	refused(t, errOf(p.Node(ctx, "n")), http.StatusConflict, "fits 2 nodes")
	refused(t, errOf(p.CommandNode(ctx, "n1", protocol.NodeClean)), http.StatusConflict, "only the original DEA protocol")
	refused(t, errOf(p.CommandNode(ctx, "n1", "dance")), http.StatusBadRequest, "not one of")
	refused(t, errOf(p.ChangeNode(ctx, "n1", api.NodeChange{MemoryMB: new(4096)})), http.StatusConflict)
	refused(t, errOf(p.ChangeNode(ctx, "n1", api.NodeChange{MaxStarts: new(-1), Drained: new(true)})), http.StatusBadRequest)
	equal(t, must(p.Node(ctx, "n1"))(t).Settings, api.NodeSettings{})

	must(p.ChangeNode(ctx, "n1", api.NodeChange{Drained: new(true)}))(t)
	eventuallyEqual(t, second.holds, []string{"serve RUNNING"})
	p.stop()
	p.startController()
	eventuallyEqual(t, func() api.NodeState {
		n, _ := p.Node(ctx, "n1") // it is unknown until it answers the new leader
		return n.State
	}, api.NodeDrained)
	equal(t, p.agent.holds(), nil)
}

func TestADeadNodeIsListedAndDoubtedByTheRouters(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	conn := testbed.Connect(t, p.nats.URL(natsd.Bus))
	doubts := testbed.Listen[protocol.Doubt](t, conn, protocol.SubjectDoubt)
	conn.Send(protocol.SubjectAdvertise, protocol.Advert{ID: "dies", IP: "192.0.2.7", Stacks: []string{"host"}})
	equal(t, doubts.Next().Hosts, []string{"192.0.2.7"})
	equal(t, must(p.Nodes(ctx))(t)[0].State, api.NodeSilent)
	refused(t, errOf(p.CommandNode(ctx, "dies", protocol.NodeClean)), http.StatusConflict, "is silent")
	equal(t, must(p.ChangeNode(ctx, "dies", api.NodeChange{Denied: new(true)}))(t).Settings.Denied, true)
}

func TestARepeatedPushMakesNoSecondApp(t *testing.T) {
	p := newPlatform(t)
	var pushes []<-chan *outcome
	for range 6 {
		pushes = append(pushes, p.pushInBackground("shop", procfile("web: serve")))
	}
	ids := map[string]bool{}
	for _, done := range pushes {
		if o := <-done; o.err == nil {
			ids[o.app.ID] = true
		} else {
			refused(t, o.err, http.StatusConflict, "a newer push")
		}
	}
	p.stop()
	p.startController()
	ids[p.push("shop", procfile("web: serve")).app.ID] = true
	apps, err := p.Apps(t.Context())
	testbed.Must(t, err)
	equal(t, []int{len(ids), len(apps)}, []int{1, 1})
	eventuallyEqual(t, p.agent.holds, []string{"serve RUNNING"})
}
