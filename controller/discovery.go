package controller

import (
	"context"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/internal/api"
	"dea/internal/endpoints"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// The variables with which an app asks for the registry, and chooses its name there.
const (
	registryVariable     = "DEA_REGISTRY"
	registryNameVariable = "DEA_REGISTRY_NAME"
)

// peersInterval is how soon a lost message is made up for.
const peersInterval = 10 * time.Second

// addressBook is where the apps' instances are. Its lock is taken last.
type addressBook struct {
	wake    chan struct{}
	settled chan struct{} // closed once the agents have answered; peers sent before that would be too few

	mu    sync.Mutex
	apps  map[protocol.AppID]map[string]protocol.Endpoint
	moved map[protocol.AppID]bool
}

func newAddressBook() *addressBook {
	return &addressBook{
		wake: make(chan struct{}, 1), settled: make(chan struct{}),
		apps: map[protocol.AppID]map[string]protocol.Endpoint{}, moved: map[protocol.AppID]bool{},
	}
}

// callable includes an instance that is starting, so that the way is open by the time that it is listed.
func callable(e *protocol.Endpoint) bool {
	return e != nil && !e.Ending && (e.Web || e.PasswordDigest != "")
}

func (b *addressBook) note(before, after *protocol.Endpoint) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := after
	if e == nil {
		e = before
		if delete(b.apps[e.App], e.ID); len(b.apps[e.App]) == 0 {
			delete(b.apps, e.App)
		}
	} else {
		if b.apps[e.App] == nil {
			b.apps[e.App] = map[string]protocol.Endpoint{}
		}
		b.apps[e.App][e.ID] = *e
	}
	if callable(before) != callable(after) {
		b.moved[e.App] = true
		wait.Nudge(b.wake)
	}
}

func (b *addressBook) of(app protocol.AppID) []protocol.Endpoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.apps[app]))
}

func (b *addressBook) takeMoved() (moved map[protocol.AppID]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	moved, b.moved = b.moved, map[protocol.AppID]bool{}
	return moved
}

func (l *leader) followEndpoints() {
	if err := endpoints.Follow(l.ctx, l.bus, l.addresses.note, func() { close(l.addresses.settled) }); err != nil {
		l.log.Error("instances' addresses are not followed, so apps cannot call each other", "error", err)
	}
}

// keepPeersOpen tells an app's nodes whenever an app that it may call gains or loses an instance, and now and then anyway.
func (l *leader) keepPeersOpen() {
	if l.awaitAddresses(l.ctx) != nil {
		return
	}
	rounds := time.NewTicker(peersInterval)
	defer rounds.Stop()
	for round := true; ; {
		moved := l.addresses.takeMoved()
		began := time.Now()
		touched := l.appsWhere(func(a *app) bool {
			return round || slices.ContainsFunc(a.record.Calls, func(id protocol.AppID) bool { return moved[id] })
		})
		// Resting in proportion keeps the looks through many apps to a small part of the time.
		rest := min(50*time.Since(began), time.Second)
		for _, a := range touched {
			if len(l.stateOf(a).record.Calls)+len(l.liveEgress(a)) > 0 || slices.ContainsFunc(l.addresses.of(a.id), func(e protocol.Endpoint) bool { return e.Calls }) {
				l.sendPeers(a)
			}
		}
		wait.Sleep(l.ctx, rest)
		select {
		case <-l.ctx.Done():
			return
		case <-l.addresses.wake:
			round = false
		case <-rounds.C:
			round = true
		}
	}
}

func (l *leader) awaitAddresses(ctx context.Context) error {
	select {
	case <-l.addresses.settled:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// appsWhere holds l.mu while it asks.
func (l *leader) appsWhere(wanted func(*app) bool) (apps []*app) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.apps {
		if wanted(a) {
			apps = append(apps, a)
		}
	}
	return apps
}

// sendPeers takes its turn with the start messages, which carry peers too, so that the last one sent is the latest.
func (l *leader) sendPeers(a *app) {
	l.dispatching.Lock()
	defer l.dispatching.Unlock()
	l.bus.Send(protocol.SubjectPeers, protocol.SetPeers{App: a.id, Peers: l.peersOf(a), Egress: l.liveEgress(a)})
}

// callees leaves out the apps that have been deleted.
func (l *leader) callees(a *app) (apps []*app) {
	for _, id := range l.stateOf(a).record.Calls {
		if callee := l.appByID(id); callee != nil {
			apps = append(apps, callee)
		}
	}
	return apps
}

func (l *leader) peersOf(a *app) protocol.Peers {
	peers := protocol.Peers{}
	for _, callee := range l.callees(a) {
		addresses := []netip.AddrPort{}
		for _, endpoint := range l.addresses.of(callee.id) {
			if callable(&endpoint) {
				addresses = append(addresses, endpoint.Address)
			}
		}
		slices.SortFunc(addresses, netip.AddrPort.Compare)
		peers[callee.id] = addresses
	}
	return peers
}

// discovery completes a start message. The caller holds l.dispatching.
func (l *leader) discovery(start protocol.Start) (d protocol.Discovery) {
	if a := l.appByID(start.App); a != nil {
		d.Peers, d.Egress = l.peersOf(a), l.liveEgress(a)
	}
	for _, pair := range start.Env {
		switch name, value, _ := strings.Cut(pair, "="); name {
		case registryNameVariable:
			d.Name = value
		case registryVariable:
			if wanted, _ := strconv.ParseBool(value); wanted {
				d.Registries = l.cfg.Registries
			}
		}
	}
	return d
}

func (l *leader) checkDiscovery(r *release) error {
	if name, chosen := r.Env[registryNameVariable]; chosen && checkName(name) != nil {
		return invalidf("%s: %s", registryNameVariable, checkName(name))
	}
	if value, chosen := r.Env[registryVariable]; chosen {
		if wanted, err := strconv.ParseBool(value); err != nil {
			return invalidf("%s must be true or false", registryVariable)
		} else if wanted && len(l.cfg.Registries) == 0 {
			return invalidf("%s asks for the registry, and this platform has none: an operator names it with dea controller --registry", registryVariable)
		}
	}
	return nil
}

// checkRegistryUse keeps a limited token from reading every app's addresses in the registry, or taking another's name there.
func (c *caller) checkRegistryUse(before, after *release) error {
	for _, name := range []string{registryVariable, registryNameVariable} {
		if value, set := after.Env[name]; set && value != before.Env[name] {
			return c.checkOperator("set " + name)
		}
	}
	return nil
}

func (l *leader) serveEgress(_ http.ResponseWriter, r *http.Request) ([]api.Egress, error) {
	all := []api.Egress{}
	for _, a := range l.appsOf(callerOf(r)) {
		for _, callee := range l.callees(a) {
			all = append(all, api.Egress{From: a.name, App: callee.name})
		}
		all = append(all, l.addressEgress(a)...)
	}
	return all, nil
}

// changeEgress allows on a PUT and takes back on a DELETE. It answers once the nodes that can be reached have done so.
func (l *leader) changeEgress(from *app, r *http.Request) (api.Egress, error) {
	to, err := l.findAppFor(callerOf(r), r.PathValue("to"))
	if err == nil {
		err = l.awaitAddresses(r.Context())
	}
	if err != nil {
		return api.Egress{}, err
	}
	if err := l.update(from, func(s *state) error {
		if r.Method == http.MethodDelete && !slices.Contains(s.record.Calls, to.id) {
			return refusef(http.StatusNotFound, "%s was not allowed to call %s; dea egress list shows who is", from.name, to.name)
		}
		s.record.Calls = slices.DeleteFunc(slices.Clone(s.record.Calls), func(id protocol.AppID) bool { return id == to.id || l.appByID(id) == nil })
		if r.Method == http.MethodPut {
			s.record.Calls = append(s.record.Calls, to.id)
		}
		return nil
	}); err != nil {
		return api.Egress{}, err
	}
	if r.Method == http.MethodPut {
		l.recordBy(callerOf(r), from, "egress", "it may call %s", to.name)
	} else {
		l.recordBy(callerOf(r), from, "egress", "it may no longer call %s", to.name)
	}
	l.applyEgress(r.Context(), from)
	return api.Egress{From: from.name, App: to.name}, nil
}

// applyEgress returns once the nodes that can be reached have changed what the app may call.
func (l *leader) applyEgress(ctx context.Context, from *app) {
	l.sendPeers(from)
	// An agent takes its messages in order, so an answer to this one follows the change.
	var ids []string
	for _, endpoint := range l.addresses.of(from.id) {
		if !endpoint.Ending {
			ids = append(ids, endpoint.ID)
		}
	}
	l.find(ctx, protocol.FindDroplet{Filter: protocol.Filter{App: from.id, Instances: ids}}, len(ids))
}
