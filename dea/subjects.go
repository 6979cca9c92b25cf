package dea

import (
	"errors"
	"net/netip"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// inboxSize is how many messages may wait. Past it they are dropped, and the log says so.
const inboxSize = 1 << 14

// inbox is all of the agent's subscriptions, in one queue.
type inbox struct {
	messages chan *nats.Msg
	handlers map[*nats.Subscription]nats.MsgHandler
	greeting string             // where routers answer our greeting
	shared   *nats.Subscription // the queue group, whose messages another agent could take
	stop     func()
}

func (a *Agent) subscribe() (*inbox, error) {
	b := a.config.Bus
	in := &inbox{messages: make(chan *nats.Msg, inboxSize), handlers: map[*nats.Subscription]nats.MsgHandler{}, greeting: b.NewInbox()}
	// These subjects' bodies are unused, so they are not even parsed.
	on := func(work func(reply string)) nats.MsgHandler { return func(m *nats.Msg) { work(m.Reply) } }
	subjects := map[string]nats.MsgHandler{
		protocol.SubjectStart(a.ID()):       bus.Handler(b, func(order protocol.Start, _ string) { a.start(order, nil) }),
		protocol.SubjectNodeAnswer(a.ID()):  bus.Handler(b, func(answer protocol.NodeAnswer, _ string) { a.member.Answer(answer) }),
		protocol.SubjectNodeStop(a.ID()):    bus.Handler(b, a.onStop),
		protocol.SubjectNodeUpdate(a.ID()):  bus.Handler(b, a.onUpdate),
		protocol.SubjectNodeCommand(a.ID()): bus.Handler(b, a.onCommand),
		protocol.SubjectResize(a.ID()):      bus.Handler(b, a.onResize),
		protocol.SubjectExec(a.ID()):        bus.Handler(b, a.onExec),
		protocol.SubjectSignal(a.ID()):      bus.Handler(b, a.onSignal),
		protocol.SubjectStop:                bus.Handler(b, a.onStop),
		protocol.SubjectUpdate:              bus.Handler(b, a.onUpdate),
		protocol.SubjectPeers:               bus.Handler(b, a.onPeers),
		protocol.SubjectEndpointsLocate:     on(a.endpoints.onLocate),
		protocol.SubjectFindDroplet:         bus.Handler(b, a.onFindDroplet),
		protocol.SubjectDiscover:            bus.Handler(b, a.onDiscover),
		protocol.SubjectRouterStart:         bus.Handler(b, a.onRouterStart),
		in.greeting:                         bus.Handler(b, a.onRouterStart),
		protocol.SubjectStatus:              on(a.onStatus),
		protocol.SubjectDropletStatus:       on(a.onDropletStatus),
		protocol.SubjectLocate:              on(a.onLocate),
		protocol.SubjectStagingLocate:       on(func(string) { a.announcer.advertise(protocol.SubjectStagingAdvertise) }),
		protocol.SubjectHealthManager:       on(func(string) { wait.Nudge(a.announcer.changed) }),
		protocol.SubjectComponentDiscover:   on(func(reply string) { b.Send(reply, a.status.component()) }),
	}
	var err error
	var intake chan *nats.Msg
	intake, in.stop = b.Feed(in.messages)
	add := func(subject, queue string, handler nats.MsgHandler) *nats.Subscription {
		sub, failure := b.ChanQueueSubscribe(subject, queue, intake)
		if err = errors.Join(err, failure); failure == nil {
			in.handlers[sub] = handler
		}
		return sub
	}
	if a.config.Staging.Enabled {
		subjects[protocol.SubjectStagingStart(a.ID())] = bus.Handler(b, a.onStage)
		subjects[protocol.SubjectStagingStop] = bus.Handler(b, func(stop protocol.StagingStop, _ string) { a.stagings.stopApp(stop.App) })
		in.shared = add(protocol.SubjectStaging, protocol.SubjectStaging, bus.Handler(b, a.onStage))
	}
	for subject, handler := range subjects {
		add(subject, "", handler)
	}
	return in, err
}

// refuseWork leaves the shared stagings to other agents.
func (in *inbox) refuseWork() {
	if in.shared != nil {
		_ = in.shared.Unsubscribe() // fails only on a closed connection
	}
}

func (in *inbox) close() {
	for sub := range in.handlers {
		_ = sub.Unsubscribe()
	}
	in.stop()
}

// onLocate registers first, so that a new controller never takes us for an agent of the original protocol.
func (a *Agent) onLocate(string) {
	a.member.greet()
	a.announcer.advertise(protocol.SubjectAdvertise)
}

func (a *Agent) onStop(stop protocol.Stop, _ string) {
	const longestDrain = 3600
	drain := time.Duration(min(stop.DrainSeconds, longestDrain)) * time.Second
	if stop.WholeApp() {
		a.stagings.stopApp(stop.App)
	}
	for _, in := range a.instances.matching(stop.Filter) {
		if in.Record().State != protocol.Crashed {
			in.Stop(protocol.ReasonStopped, drain)
		} else if stop.States != nil {
			in.Discard()
		}
	}
}

func (a *Agent) onUpdate(update protocol.Update, _ string) {
	for _, in := range a.instances.matching(protocol.Filter{App: update.App, Version: update.OnlyVersion}) {
		in.Update(update.URIs, update.Version)
	}
}

func (a *Agent) onRouterStart(start protocol.RouterStart, _ string) {
	for _, name := range start.Hosts {
		host, _ := netip.ParseAddr(name)
		listeners := start.Listeners
		if listeners == nil {
			listeners = []netip.AddrPort{netip.AddrPortFrom(host, 80), netip.AddrPortFrom(host, 443)}
		}
		if err := a.node.Containers.AllowRouter(host, listeners); err != nil {
			a.config.Log.Error("a router was not opened to apps", "router", host, "error", err)
		}
	}
	a.announcer.registerSoon(start.RegisterInterval)
}
