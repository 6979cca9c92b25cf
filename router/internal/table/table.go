// Package table is the route table: which endpoints serve a host and path, and which of them is next.
//
// A Table is safe for concurrent use. It lives in memory; registrants fill it again after a restart.
package table

import (
	"math"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/internal/protocol"
)

// Table holds the routes.
type Table struct {
	ttl   time.Duration
	epoch time.Time

	mu        sync.Mutex
	routes    map[digest]route // by host, or host/path, in lower case
	pathHosts map[digest]int   // how many routes with a path a host has
	endpoints endpoints
	byPlace   map[place]ref
	byAddr    map[digest]ref      // an address belongs to one app, whichever routes lead to it
	servers   map[digest]*Server  // of the addresses that have had a request
	sleepers  map[digest]*sleeper // by route
	retired   []*Server           // to be closed on unlocking
	nextDue   time.Duration       // nothing expires before
}

// New returns an empty table whose entries last for ttl unless they are repeated.
func New(ttl time.Duration) *Table {
	return &Table{
		ttl: ttl, epoch: time.Now(), nextDue: math.MaxInt64,
		routes: map[digest]route{}, pathHosts: map[digest]int{}, endpoints: endpoints{all: make([]endpoint, 1)},
		byPlace: map[place]ref{}, byAddr: map[digest]ref{}, servers: map[digest]*Server{}, sleepers: map[digest]*sleeper{},
	}
}

func (t *Table) now() time.Duration { return time.Since(t.epoch) }

// unlock closes the connections of the addresses that have gone, which is too slow to do under the lock.
func (t *Table) unlock() {
	retired := t.retired
	t.retired = nil
	t.mu.Unlock()
	for _, server := range retired {
		server.Retire()
	}
}

func address(m *protocol.Registration) string {
	return net.JoinHostPort(m.Host, strconv.Itoa(int(m.Port)))
}

// differ reports whether two ids are both known, and not the same.
func differ(a, b string) bool { return a != "" && b != "" && a != b }

// Register adds or refreshes an endpoint. Whatever held its address before, another app or an earlier instance, is
// gone, so it loses all of its routes.
func (t *Table) Register(m *protocol.Registration) {
	hostPort, ttl := address(m), t.ttl
	if m.StaleSeconds > 0 && float64(m.StaleSeconds) < ttl.Seconds() {
		ttl = time.Duration(m.StaleSeconds) * time.Second
	}
	addr, text, expires := digestOf(hostPort), appendText(make([]byte, 0, 512), hostPort, m), t.now()+ttl
	t.mu.Lock()
	defer t.unlock()

	if holder := t.byAddr[addr]; holder != 0 {
		id := t.endpoints.all[holder].identity()
		if id.app != string(m.App) || m.App != "" && differ(id.instance, m.InstanceID) {
			for ; holder != 0; holder = t.byAddr[addr] {
				t.remove(holder)
			}
		}
	}
	t.nextDue = min(t.nextDue, expires)
	shared := ""
	for _, uri := range m.URIs {
		p := place{route: keyOf(uri), addr: addr}
		at := t.byPlace[p]
		if at == 0 {
			at = t.add(p, uri)
		}
		e := &t.endpoints.all[at]
		if e.text != string(text) {
			if shared == "" {
				shared = string(text)
			}
			e.text = shared
		}
		e.ttl, e.expires, e.http2, e.doubted = ttl, expires, m.Protocol == protocol.HTTP2, false
		if choice := m.Options.LoadBalancing; choice == protocol.RoundRobin || choice == protocol.LeastConnection {
			r := t.routes[p.route]
			r.leastConnection = choice == protocol.LeastConnection
			t.routes[p.route] = r
		}
	}
}

// Unregister removes an endpoint from the listed routes, unless its address has passed to another app or instance.
func (t *Table) Unregister(m *protocol.Registration) {
	addr := digestOf(address(m))
	t.mu.Lock()
	defer t.unlock()
	for _, uri := range m.URIs {
		if at := t.byPlace[place{route: keyOf(uri), addr: addr}]; at != 0 {
			id := t.endpoints.all[at].identity()
			if (m.App == "" || string(m.App) == id.app) && !differ(id.instance, m.InstanceID) {
				t.remove(at)
			}
		}
	}
}

// Doubt makes apps' endpoints on these hosts the last resort until they are registered again.
func (t *Table) Doubt(hosts []string) {
	doubted := map[string]bool{}
	for _, host := range hosts {
		doubted[host] = true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.endpoints.all {
		e := &t.endpoints.all[i]
		if id := e.identity(); id.app != "" {
			host, _, _ := net.SplitHostPort(id.addr) // address made it
			e.doubted = e.doubted || doubted[host]
		}
	}
}

// Expect keeps routes known while they have no endpoint.
func (t *Table) Expect(m *protocol.Expectation) {
	t.mu.Lock()
	defer t.unlock()
	for _, uri := range m.URIs {
		key := keyOf(uri)
		r := t.open(key, uri)
		r.expectedBy, r.expectedUntil = digestOf(string(m.App)), t.now()+t.ttl
		t.nextDue = min(t.nextDue, r.expectedUntil)
		t.setSleep(key, m)
		t.store(key, r)
	}
}

// Forget undoes Expect, unless the route has passed to another app.
func (t *Table) Forget(m *protocol.Expectation) {
	t.mu.Lock()
	defer t.unlock()
	for _, uri := range m.URIs {
		key := keyOf(uri)
		if r, ok := t.routes[key]; ok && (m.App == "" || r.expectedBy == digestOf(string(m.App))) {
			r.expectedUntil = 0
			t.store(key, r)
		}
	}
}

func trimURI(uri string) string {
	uri, _, _ = strings.Cut(uri, "?")
	return strings.TrimRight(uri, "/")
}

func keyOf(uri string) digest { return digestOf(strings.ToLower(trimURI(uri))) }

// open returns a route, or a new one, to be changed and then stored.
func (t *Table) open(key digest, uri string) route {
	r, ok := t.routes[key]
	if !ok {
		r.uri = trimURI(uri)
		t.countPath(r, +1)
	}
	return r
}

// store drops a route that has no endpoint and is not expected.
func (t *Table) store(key digest, r route) {
	t.sleepers[key].stir()
	if r.expectedUntil == 0 {
		delete(t.sleepers, key)
	}
	r.sleeps = t.sleepers[key] != nil
	if r.turn != 0 || r.expectedUntil != 0 {
		t.routes[key] = r
		return
	}
	delete(t.routes, key)
	t.countPath(r, -1)
}

func (t *Table) countPath(r route, change int) {
	if host, _, hasPath := strings.Cut(r.uri, "/"); hasPath {
		key := keyOf(host)
		if t.pathHosts[key] += change; t.pathHosts[key] == 0 {
			delete(t.pathHosts, key)
		}
	}
}

func (t *Table) add(p place, uri string) ref {
	at, r := t.endpoints.add(p), t.open(p.route, uri)
	r.turn = t.endpoints.join(ofRoute, r.turn, at)
	t.store(p.route, r)
	t.byAddr[p.addr] = t.endpoints.join(ofAddr, t.byAddr[p.addr], at)
	t.byPlace[p] = at
	return at
}

func (t *Table) remove(at ref) {
	p := t.endpoints.all[at].place
	r := t.routes[p.route]
	r.turn = t.endpoints.leave(ofRoute, r.turn, at)
	t.store(p.route, r)
	if t.byAddr[p.addr] = t.endpoints.leave(ofAddr, t.byAddr[p.addr], at); t.byAddr[p.addr] == 0 {
		delete(t.byAddr, p.addr)
		if server := t.servers[p.addr]; server != nil {
			delete(t.servers, p.addr)
			t.retired = append(t.retired, server)
		}
	}
	delete(t.byPlace, p)
	t.endpoints.drop(at)
}
