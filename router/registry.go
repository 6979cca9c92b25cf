package router

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/segmentio/encoding/json"

	"dea/internal/bus"
	"dea/internal/protocol"
)

const (
	// One subscription keeps all subjects in their order of arrival, so the answer to a greeting also says that all
	// that came before it has been applied.
	routerSubjects = "router.*"
	pendingBytes   = 256 << 20
	// The faster decoder has no limit on nesting.
	maxQuickMessage = 16 << 10

	pruneInterval = 250 * time.Millisecond
	sweepInterval = 10 * time.Second
	natsPatience  = 5 * time.Second
)

// registry keeps the table as NATS says it should be.
type registry struct {
	*Router
	bus         *bus.Bus
	start       protocol.RouterStart
	sub         *nats.Subscription
	reconnected chan nats.Status
}

func subscribe(rt *Router) (*registry, error) {
	b := rt.cfg.Bus
	g := &registry{Router: rt, bus: b, start: protocol.RouterStart{
		ID:    "0-" + uuid.NewString(),
		Hosts: []string{rt.ownIP()},
		// Whole seconds, since some registrants read integers.
		RegisterInterval: max(rt.cfg.StaleAfter/6, time.Second).Truncate(time.Second).Seconds(),
		PruneThreshold:   rt.cfg.StaleAfter.Truncate(time.Second).Seconds(),
	}}
	for _, addr := range []*net.TCPAddr{rt.HTTPAddr(), rt.HTTPSAddr()} {
		if addr != nil {
			g.start.Listeners = append(g.start.Listeners, addr.AddrPort())
		}
	}
	handlers := map[string]nats.MsgHandler{
		protocol.SubjectRegister:    registrationHandler(b, rt.table.Register),
		protocol.SubjectUnregister:  registrationHandler(b, rt.table.Unregister),
		protocol.SubjectExpect:      bus.Handler(b, func(m protocol.Expectation, _ string) { rt.table.Expect(&m) }),
		protocol.SubjectForget:      bus.Handler(b, func(m protocol.Expectation, _ string) { rt.table.Forget(&m) }),
		protocol.SubjectDoubt:       bus.Handler(b, func(m protocol.Doubt, _ string) { rt.table.Doubt(m.Hosts) }),
		protocol.SubjectActivity:    bus.Handler(b, g.reportActivity),
		protocol.SubjectRouterGreet: func(m *nats.Msg) { b.Send(m.Reply, g.start) },
	}
	var err error
	g.sub, err = b.Subscribe(routerSubjects, func(m *nats.Msg) {
		if handle := handlers[m.Subject]; handle != nil {
			handle(m)
			rt.metrics.messages.Inc()
		}
	})
	if err == nil {
		err = g.sub.SetPendingLimits(-1, pendingBytes)
	}
	if err == nil {
		g.reconnected = b.StatusChanged(nats.CONNECTED)
		b.Send(protocol.SubjectRouterStart, g.start)
		err = b.Flush()
	}
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", routerSubjects, err)
	}
	return g, nil
}

// registrationHandler decodes with a faster library than package bus does, since every endpoint repeats its message
// for ever. What that refuses goes to bus, which logs the cause. apply must not keep the message, its list or its map.
func registrationHandler(b *bus.Bus, apply func(*protocol.Registration)) nats.MsgHandler {
	standard := bus.Handler(b, func(m protocol.Registration, _ string) { apply(&m) })
	var m protocol.Registration
	return func(msg *nats.Msg) {
		clear(m.Tags)
		clear(m.URIs)
		m = protocol.Registration{Tags: m.Tags, URIs: m.URIs[:0]}
		if len(msg.Data) <= maxQuickMessage && json.Unmarshal(msg.Data, &m) == nil && m.Validate() == nil {
			apply(&m)
		} else {
			standard(msg)
		}
	}
}

// ownIP is the configured address, else the one that the router listens on or, if that is every address, the one that NATS sees.
func (rt *Router) ownIP() string {
	if rt.cfg.Host.IsValid() {
		return rt.cfg.Host.String()
	}
	addr := rt.HTTPAddr()
	if addr == nil {
		addr = rt.HTTPSAddr()
	}
	if seen, err := rt.cfg.Bus.GetClientIP(); err == nil && addr.IP.IsUnspecified() {
		return seen.String()
	}
	return addr.IP.String()
}

func (g *registry) run(ctx context.Context) {
	defer g.sub.Unsubscribe() //nolint:errcheck // fails only if the connection has been closed
	defer g.bus.RemoveStatusListener(g.reconnected)
	prune, sweep := time.NewTicker(pruneInterval), time.NewTicker(sweepInterval)
	defer prune.Stop()
	defer sweep.Stop()
	reconnects, wasDeaf := g.bus.Stats().Reconnects, false
	for {
		select {
		case <-ctx.Done():
			return
		case <-sweep.C:
			g.table.SweepConnections()
		case <-g.reconnected:
		case <-prune.C:
		}
		asOf, due := g.table.Due()
		if (due || wasDeaf) && !g.caughtUp(ctx) {
			wasDeaf = true
			continue
		}
		if now := g.bus.Stats().Reconnects; wasDeaf || now != reconnects {
			reconnects, wasDeaf = now, false
			g.table.Renew()
			g.bus.Send(protocol.SubjectRouterStart, g.start)
		} else if due {
			if pruned := g.table.Prune(asOf); pruned > 0 {
				g.log.Warn("pruned endpoints that were not registered again in time", "count", pruned)
			}
		}
	}
}

// caughtUp proves that NATS is there and that all it has sent is applied. Only then does silence mean that an
// endpoint is gone.
func (g *registry) caughtUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	applied := make(chan struct{})
	if !g.bus.IsConnected() || g.bus.FlushWithContext(ctx) != nil || g.bus.Barrier(func() { close(applied) }) != nil {
		return false
	}
	select {
	case <-applied:
		return true
	case <-ctx.Done():
		return false
	}
}
