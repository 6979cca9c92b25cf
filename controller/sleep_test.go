package controller

import (
	"testing"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAnIdleAppStaysAwakeWhileNoNodeWouldStartItAgain(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	router := testbed.Connect(t, p.nats.URL(natsd.Bus))
	must(bus.Subscribe(router, protocol.SubjectActivity, func(question protocol.Activity, reply string) {
		router.Send(reply, protocol.Activity{Round: question.Round, Router: "idle"})
	}))(t)
	rounds := testbed.Listen[protocol.Activity](t, router, protocol.SubjectActivity)
	p.push("shop", procfile("web: serve"))
	must(p.ChangeNode(ctx, "n1", api.NodeChange{Drained: new(true)}))(t)
	must(p.Scale(ctx, "shop", api.Scale{SleepAfterSeconds: new(1)}, nil))(t)
	began := rounds.Next().Round
	rounds.Await(func(question protocol.Activity) bool { return question.Round > began+12 }) // six seconds
	equal(t, p.agent.holds(), []string{"serve RUNNING"})

	must(p.ChangeNode(ctx, "n1", api.NodeChange{Drained: new(false)}))(t)
	eventuallyEqual(t, func() api.AppState { return must(p.App(ctx, "shop"))(t).State }, api.AppSleeping)
}
