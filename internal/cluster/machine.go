// Package cluster is one machine's place in a cluster: joining, its credential, TLS between machines, and the growth of
// the store from one replica to three. docs/cluster.md is its manual.
//
// The parts of dea up know little of it. On every machine they find NATS through Connect, and the API and the
// registry on loopback; this package carries that to a controller, over TLS. Who belongs is a Roster, which the leading
// controller keeps in the store and every machine keeps a copy of in its data folder.
//
// A Machine is safe for concurrent use, and may be killed at any point.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"

	"dea/internal/bus"
	"dea/internal/failover"
	"dea/internal/natsd"
)

var usualPorts = Ports{API: 8070, NATS: 4222, Registry: 8761}

func (p Ports) or(other Ports) Ports {
	return Ports{API: cmp.Or(p.API, other.API), NATS: cmp.Or(p.NATS, other.NATS), Registry: cmp.Or(p.Registry, other.Registry)}
}

// Config is what the operator said. A machine that belongs already needs no Advertise and no Token.
type Config struct {
	Dir       string // the data folder, locked
	ID        string // the agent's
	Advertise netip.Addr
	Token     *Token
	Ports     Ports // those that were not chosen are 0

	BusPassword, StorePassword string // of NATS's accounts, for clients on a controller's loopback
	Log                        *slog.Logger
}

// Machine is a member. It serves the others from Open until Close.
type Machine struct {
	cfg    Config
	self   Member
	own    *tls.Config // a controller's certificate
	dialer *failover.Dialer
	door   *natsd.Door
	bus    *bus.Bus

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup
	failed     chan error    // what ends Run
	grown      chan struct{} // closed once this machine serves a replica

	growthAwaited sync.Once

	state atomic.Pointer[state]

	mu       sync.Mutex // held to change the state, and while the watchers hear of it
	watchers []func(Roster)
	conns    []*bus.Bus
}

// Belongs says whether a data folder is a member's, or has begun to join.
func Belongs(dir string) (bool, error) {
	s, err := loadState(dir)
	return s.Secret != "", err
}

// IsWorker says whether a machine would be one, before anything is spent on finding out.
func IsWorker(dir string, token *Token) bool {
	if token != nil {
		return !token.Controller
	}
	s, _ := loadState(dir) // Open reports it
	return s.belongs() && s.Authority.Key == nil
}

// Open founds a cluster, joins one or takes the machine's place again. It returns once it is connected to NATS.
func Open(ctx context.Context, cfg Config) (_ *Machine, err error) {
	s, err := loadState(cfg.Dir)
	if err != nil {
		return nil, err
	}
	if cfg.Ports.NATS > math.MaxUint16-routePortOffset {
		return nil, fmt.Errorf("a cluster also uses the port %d above that of --nats: choose a lower one", routePortOffset)
	}
	if address := cmp.Or(cfg.Advertise, s.Address); address.IsValid() {
		if err := checkOwn(address); err != nil {
			return nil, err
		}
	}
	if s, err = settle(ctx, cfg, s); err != nil {
		return nil, err
	}
	self, _ := s.Roster.Member(s.ID)
	if err := s.save(cfg.Dir); err != nil {
		return nil, err
	}

	m := &Machine{cfg: cfg, self: self, dialer: &failover.Dialer{TLS: s.Authority.trust()}, failed: make(chan error, 1), grown: make(chan struct{})}
	m.state.Store(&s)
	m.life, m.end = context.WithCancel(context.WithoutCancel(ctx))
	m.door = natsd.NewDoor(m.admit, cfg.Log)
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if err := m.listen(); err != nil {
		return nil, err
	}
	if m.IsController() {
		if err := m.openStore(); err != nil {
			return nil, err
		}
	}
	if m.bus, err = m.awaitNATS(ctx); err != nil {
		return nil, err
	}
	return m, m.follow()
}

// Run returns when the context ends, or with the reason why the machine can no longer be a member.
func (m *Machine) Run(ctx context.Context, ready func()) error {
	ready()
	select {
	case <-ctx.Done():
		return nil
	case err := <-m.failed:
		return err
	}
}

func (m *Machine) fail(err error) {
	select {
	case m.failed <- err:
	default: // one reason is enough
	}
}

// Close returns when the store is closed. The parts must have stopped.
func (m *Machine) Close() {
	m.mu.Lock()
	conns := m.conns
	m.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
	m.end()
	m.background.Wait()
}

// ID is the agent's.
func (m *Machine) ID() string { return m.self.ID }

// Address is where the others reach it.
func (m *Machine) Address() netip.Addr { return m.self.Address }

// IsController says whether it is to run a controller and a registry.
func (m *Machine) IsController() bool { return m.self.Seat != 0 }

// Roster is the latest that it has heard of.
func (m *Machine) Roster() Roster { return m.state.Load().Roster }

// Authority has the key on a controller.
func (m *Machine) Authority() Authority { return m.state.Load().Authority }

// APIToken is what a controller that joined must use in place of its own. On any other machine it is empty.
func (m *Machine) APIToken() string { return m.state.Load().APIToken }

// Trust is for a connection to a controller.
func (m *Machine) Trust() *tls.Config { return m.dialer.TLS.Clone() }

// GivenSite is the cluster's. It is false on the founder, which is the one to choose.
func (m *Machine) GivenSite() (Site, bool) { return m.Roster().Site, !m.state.Load().Founder }

// ChooseSite is for the founder. The others hear of it when the founder next leads.
func (m *Machine) ChooseSite(site Site) error { return m.change(func(s *state) { s.Site = site }) }

// Watch calls see with the roster now, and after each change. The calls are in order, and must not change the roster.
func (m *Machine) Watch(see func(Roster)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers = append(m.watchers, see)
	see(m.Roster())
}

// change takes effect only if it is saved.
func (m *Machine) change(edit func(*state)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.state.Load()
	edit(&next)
	if err := next.save(m.cfg.Dir); err != nil {
		return err
	}
	m.state.Store(&next)
	return nil
}

// Adopt takes a roster if it is newer than the machine's own.
func (m *Machine) Adopt(roster Roster) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.state.Load()
	if roster.Pin != next.Roster.Pin || roster.Version <= next.Roster.Version {
		return
	}
	// A full disk must not keep a revoked machine in. After a restart, the leader's next word mends the file.
	next.Roster = roster
	m.state.Store(&next)
	m.door.Recheck()
	if err := next.save(m.cfg.Dir); err != nil {
		m.cfg.Log.Error("list of members not saved", "error", err)
	}
	for _, see := range m.watchers {
		see(roster)
	}
}

// Resume gives a new leader the roster to go on with. The stored one may be none, an older one from a backup, or
// another cluster's.
func (m *Machine) Resume(stored Roster) Roster {
	s := m.state.Load()
	roster := s.Roster
	if stored.Pin == roster.Pin && stored.Version > roster.Version {
		roster = stored
	}
	if s.Founder && roster.Site != s.Site {
		roster = roster.next()
		roster.Site = s.Site
	}
	return roster
}

// CheckRevocable refuses what would leave the cluster without its store.
func (m *Machine) CheckRevocable(member Member) error {
	switch {
	case member.Seat == 1 && !m.state.Load().Grown:
		return refusef("node %s holds the only copy of the store, until three controllers have joined", member.ID)
	case member.ID == m.self.ID:
		return refusef("node %s is the leading controller: stop dea up on it first", member.ID)
	case member.Seat != 0 && m.state.Load().Grown && len(m.Roster().Controllers(0)) < Seats:
		return refusef("the store needs two of its three controllers: first replace the one that was revoked")
	case member.Seat != 0 && m.state.Load().Grown:
		// With one left, no token could be made and nobody could join to mend it.
		for _, other := range m.Roster().Members {
			if other.Seat != 0 && other.ID != member.ID && !m.IsUp(other.ID) {
				return refusef("the store needs two of its three controllers, and node %s does not answer: first start or replace that one", other.ID)
			}
		}
	}
	return nil
}

var errClosed = errors.New("the machine is stopping")

// APIURL is where other machines reach this controller's API.
func (m *Machine) APIURL() string { return m.Roster().apiURL(m.self) }

func (r Roster) apiURL(controller Member) string {
	return "https://" + netip.AddrPortFrom(controller.Address, r.Ports.API).String()
}

// ControllerAt gives the id of the controller that has an APIURL.
func (r Roster) ControllerAt(url string) (id string, known bool) {
	for _, member := range r.Members {
		if r.apiURL(member) == url {
			return member.ID, true
		}
	}
	return "", false
}
