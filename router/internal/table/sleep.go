package table

import (
	"maps"
	"slices"

	"dea/internal/protocol"
)

// sleeper is what a route has besides, if its app sleeps when idle.
type sleeper struct {
	app     protocol.AppID
	asleep  bool
	changed chan struct{} // nil while nobody waits
}

// AsleepError is from Pick, for a request that should wait for its app.
type AsleepError struct {
	App protocol.AppID
	// Changed is closed when it is worth picking again.
	Changed <-chan struct{}
}

func (*AsleepError) Error() string { return "the app is asleep" }

func (s *sleeper) await() *AsleepError {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return &AsleepError{App: s.app, Changed: s.changed}
}

func (s *sleeper) stir() {
	if s != nil && s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (t *Table) setSleep(key digest, m *protocol.Expectation) {
	t.sleepers[key].stir()
	if m.Sleeps {
		t.sleepers[key] = &sleeper{app: m.App, asleep: m.Asleep}
	} else {
		delete(t.sleepers, key)
	}
}

// Rouse lets requests through to whatever endpoints an app still has.
func (t *Table) Rouse(app protocol.AppID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.sleepers {
		if s.app == app && s.asleep {
			s.asleep = false
			s.stir()
		}
	}
}

// Active lists the apps that sleep when idle, and have had a request open since the last call.
func (t *Table) Active() []protocol.AppID {
	t.mu.Lock()
	defer t.mu.Unlock()
	apps, used := map[protocol.AppID]bool{}, []*Server(nil)
	for key, s := range t.sleepers {
		for e := range t.endpoints.ofRoute(t.routes[key].turn) {
			if server := t.servers[e.addr]; server != nil && server.used {
				apps[s.app], used = true, append(used, server)
			}
		}
	}
	for _, server := range used {
		server.used = server.inFlight.Load() > 0
	}
	return slices.Collect(maps.Keys(apps))
}
