// Package table is the route table: which endpoints serve a host and path, and which of them is next.
//
// A Table is safe for concurrent use. It lives in memory; registrants fill it again after a restart.
package table

import (
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dea/internal/protocol"
	"dea/router/internal/backend"
)

// Table holds the routes.
type Table struct {
	ttl   time.Duration
	epoch time.Time

	mu        sync.RWMutex
	routes    map[string]*route // by host, or host/path, in lower case
	pathHosts map[string]int    // how many routes with a path a host has
	servers   map[string]*Server
	endpoints int
	nextDue   time.Duration // nothing expires before
}

type route struct {
	key             string
	path            string // as it was registered
	endpoints       []*Endpoint
	expectedBy      protocol.AppID
	expectedUntil   time.Duration // zero if it is not expected
	cursor          atomic.Uint32
	leastConnection bool
}

// Server is what listens on one address. It belongs to one app, whichever routes lead to it.
type Server struct {
	backend.Pool
	App protocol.AppID

	endpoints   []*Endpoint
	inFlight    atomic.Int32
	failedUntil atomic.Int64
}

// Endpoint is a server under one route. Its exported fields never change.
type Endpoint struct {
	*Server
	InstanceID string
	Index      string
	HTTP2      bool

	slot    int32 // in its server's endpoints
	route   *route
	tags    []tag
	ttl     time.Duration
	expires time.Duration
}

// A list of tags takes a tenth of the memory of a map.
type tag struct{ name, value string }

// New returns an empty table whose entries last for ttl unless they are repeated.
func New(ttl time.Duration) *Table {
	return &Table{
		ttl: ttl, epoch: time.Now(), nextDue: math.MaxInt64,
		routes: map[string]*route{}, pathHosts: map[string]int{}, servers: map[string]*Server{},
	}
}

func (t *Table) now() time.Duration { return time.Since(t.epoch) }

func address(m *protocol.Registration) string {
	return net.JoinHostPort(m.Host, strconv.Itoa(int(m.Port)))
}

// Register adds or refreshes an endpoint. Whatever held its address before, another app or an earlier instance, is
// gone, so it loses all of its routes.
func (t *Table) Register(m *protocol.Registration) {
	if len(m.URIs) == 0 {
		return
	}
	addr, ttl := address(m), t.ttl
	if m.StaleSeconds > 0 && float64(m.StaleSeconds) < ttl.Seconds() {
		ttl = time.Duration(m.StaleSeconds) * time.Second
	}
	var retired []*Server
	defer func() { retire(retired) }()
	t.mu.Lock()
	defer t.mu.Unlock()

	server := t.servers[addr]
	if server != nil && (server.App != m.App || m.App != "" && differ(server.endpoints[0].InstanceID, m.InstanceID)) {
		for len(server.endpoints) > 0 {
			retired = t.remove(server.endpoints[0], retired)
		}
		server = nil
	}
	if server == nil {
		server = &Server{Pool: backend.Pool{Addr: addr}, App: m.App}
		t.servers[addr] = server
	}
	expires := t.now() + ttl
	t.nextDue = min(t.nextDue, expires)
	for _, uri := range m.URIs {
		r := t.ensureRoute(uri)
		switch m.Options.LoadBalancing {
		case protocol.RoundRobin:
			r.leastConnection = false
		case protocol.LeastConnection:
			r.leastConnection = true
		}
		e := t.put(r, server, m)
		e.ttl, e.expires = ttl, expires
	}
}

// differ reports whether two identities are both known, and not the same.
func differ[T ~string](a, b T) bool { return a != "" && b != "" && a != b }

// put returns the server's endpoint under a route. One that has changed is replaced, since requests read it unlocked.
func (t *Table) put(r *route, server *Server, m *protocol.Registration) *Endpoint {
	at := r.indexOf(server)
	if at >= 0 && r.endpoints[at].describes(m) {
		return r.endpoints[at]
	}
	e := &Endpoint{
		Server: server, InstanceID: m.InstanceID, Index: m.InstanceIndex, HTTP2: m.Protocol == protocol.HTTP2,
		route: r, tags: make([]tag, 0, len(m.Tags)),
	}
	for name, value := range m.Tags {
		e.tags = append(e.tags, tag{name, value})
	}
	if at >= 0 {
		e.slot = r.endpoints[at].slot
		r.endpoints[at], server.endpoints[e.slot] = e, e
		return e
	}
	e.slot = int32(len(server.endpoints))
	r.endpoints, server.endpoints = append(r.endpoints, e), append(server.endpoints, e)
	t.endpoints++
	return e
}

func (r *route) indexOf(server *Server) int {
	return slices.IndexFunc(r.endpoints, func(e *Endpoint) bool { return e.Server == server })
}

func (e *Endpoint) describes(m *protocol.Registration) bool {
	return e.InstanceID == m.InstanceID && e.Index == m.InstanceIndex && e.HTTP2 == (m.Protocol == protocol.HTTP2) &&
		len(e.tags) == len(m.Tags) && !slices.ContainsFunc(e.tags, func(t tag) bool {
		value, ok := m.Tags[t.name]
		return !ok || value != t.value
	})
}

// Unregister removes an endpoint from the listed routes, unless its address has passed to another app or instance.
func (t *Table) Unregister(m *protocol.Registration) {
	var retired []*Server
	defer func() { retire(retired) }()
	t.mu.Lock()
	defer t.mu.Unlock()
	server := t.servers[address(m)]
	if server == nil || m.App != "" && m.App != server.App {
		return
	}
	for _, uri := range m.URIs {
		if r := t.routes[keyOf(uri)]; r != nil {
			if at := r.indexOf(server); at >= 0 && !differ(r.endpoints[at].InstanceID, m.InstanceID) {
				retired = t.remove(r.endpoints[at], retired)
			}
		}
	}
}

// Expect keeps routes known while they have no endpoint.
func (t *Table) Expect(m *protocol.Expectation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, uri := range m.URIs {
		r := t.ensureRoute(uri)
		r.expectedBy, r.expectedUntil = m.App, t.now()+t.ttl
		t.nextDue = min(t.nextDue, r.expectedUntil)
	}
}

// Forget undoes Expect, unless the route has passed to another app.
func (t *Table) Forget(m *protocol.Expectation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, uri := range m.URIs {
		if r := t.routes[keyOf(uri)]; r != nil && !differ(r.expectedBy, m.App) {
			r.expectedBy, r.expectedUntil = "", 0
			t.dropIfEmpty(r)
		}
	}
}

func trimURI(uri string) string {
	uri, _, _ = strings.Cut(uri, "?")
	return strings.TrimRight(uri, "/")
}

func keyOf(uri string) string { return strings.ToLower(trimURI(uri)) }

func (t *Table) ensureRoute(uri string) *route {
	key := keyOf(uri)
	r := t.routes[key]
	if r == nil {
		r = &route{key: key, path: "/"}
		r.cursor.Store(rand.Uint32())
		t.routes[key] = r
		if host, _, hasPath := strings.Cut(key, "/"); hasPath {
			r.path = trimURI(uri)[strings.IndexByte(uri, '/'):]
			t.pathHosts[host]++
		}
	}
	return r
}

func (t *Table) dropIfEmpty(r *route) {
	if len(r.endpoints) > 0 || r.expectedUntil != 0 {
		return
	}
	delete(t.routes, r.key)
	if host, _, hasPath := strings.Cut(r.key, "/"); hasPath {
		if t.pathHosts[host]--; t.pathHosts[host] == 0 {
			delete(t.pathHosts, host)
		}
	}
}

// remove adds the endpoint's server to retired if this was its last route.
func (t *Table) remove(e *Endpoint, retired []*Server) []*Server {
	r, server := e.route, e.Server
	at := r.indexOf(server)
	r.endpoints = slices.Delete(r.endpoints, at, at+1)
	t.dropIfEmpty(r)
	t.endpoints--

	last := len(server.endpoints) - 1
	server.endpoints[e.slot] = server.endpoints[last]
	server.endpoints[e.slot].slot = e.slot
	server.endpoints = slices.Delete(server.endpoints, last, last+1)
	if last > 0 {
		return retired
	}
	delete(t.servers, server.Addr)
	return append(retired, server)
}

// retire closes connections, so it runs after the table is unlocked.
func retire(servers []*Server) {
	for _, server := range servers {
		server.Retire()
	}
}
