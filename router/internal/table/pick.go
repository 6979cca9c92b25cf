package table

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"dea/router/internal/backend"
)

const failedFor = 30 * time.Second

// Why there is no endpoint.
var (
	ErrUnknownRoute = errors.New("no such route")
	ErrNoEndpoints  = errors.New("the route has no endpoint")
	ErrNoInstance   = errors.New("the route has no such instance")
)

// Query describes the endpoint that a request wants.
type Query struct {
	Host   string // in lower case, without a port
	Path   string // still escaped, without a query
	Sticky string // an instance id to prefer
	Target Target
	Tried  []*Server
}

// Target names the only endpoints that will do. The zero Target takes all.
type Target struct{ App, Process, Index string }

// Server is the connections to one address, and what they have shown.
type Server struct {
	backend.Pool
	inFlight    atomic.Int32
	failedUntil atomic.Int64
	used        bool // since Active last looked; guarded by the table
}

// Endpoint is where a request goes.
type Endpoint struct {
	Server                       *Server
	Route                        string // a host, or a host and path, as it was registered
	Addr, App, InstanceID, Index string
	HTTP2                        bool
}

// Pick chooses an endpoint, and counts a request against its server until Release.
func (t *Table) Pick(q *Query) (Endpoint, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key, found := t.match(q.Host, q.Path)
	if !found {
		return Endpoint{}, ErrUnknownRoute
	}
	r := t.routes[key]
	if r.sleeps && (r.turn == 0 || t.sleepers[key].asleep) {
		return Endpoint{}, t.sleepers[key].await()
	}
	e := t.sticky(r, q)
	if e == nil {
		if e = t.balance(r, q); e == nil && q.Target != (Target{}) {
			return Endpoint{}, ErrNoInstance
		} else if e == nil {
			return Endpoint{}, ErrNoEndpoints
		}
		if next := e.rings[ofRoute].next; next != r.turn && q.Target.Index == "" {
			r.turn = next
			t.routes[key] = r
		}
	}
	id, server := e.identity(), t.servers[e.addr]
	if server == nil {
		server = &Server{Pool: backend.Pool{Addr: id.addr}}
		t.servers[e.addr] = server
	}
	server.inFlight.Add(1)
	server.used = true
	return Endpoint{Server: server, Route: r.uri, Addr: id.addr, App: id.app, InstanceID: id.instance, Index: id.index, HTTP2: e.http2}, nil
}

// Release ends a request that Pick counted.
func (s *Server) Release() { s.inFlight.Add(-1) }

// MarkFailed makes a server the last resort for a while.
func (t *Table) MarkFailed(s *Server) { s.failedUntil.Store(int64(t.now() + failedFor)) }

// MarkSound undoes MarkFailed.
func (s *Server) MarkSound() {
	if s.failedUntil.Load() != 0 {
		s.failedUntil.Store(0)
	}
}

// Path is the path of the endpoint's route, or "/".
func (e *Endpoint) Path() string {
	_, path, _ := strings.Cut(e.Route, "/")
	return "/" + path
}

func (want Target) takes(e *endpoint) bool {
	if want == (Target{}) {
		return true
	}
	id, process := e.identity(), ""
	for name, value := range id.allTags {
		if name == "process_id" {
			process = value
		}
	}
	return (want.App == "" || want.App == id.app) && (want.Index == "" || want.Index == id.index) &&
		(want.Process == "" || want.Process == process)
}

func (t *Table) sticky(r route, q *Query) *endpoint {
	if q.Sticky != "" {
		for e := range t.endpoints.ofRoute(r.turn) {
			if e.identity().instance == q.Sticky && !e.doubted && q.Target.takes(e) && !slices.Contains(q.Tried, t.servers[e.addr]) {
				return e
			}
		}
	}
	return nil
}

// balance takes the first endpoint in turn, or the first of the least busy. One that has failed, or is doubted, comes last.
func (t *Table) balance(r route, q *Query) (best *endpoint) {
	const failedWeight = 1 << 30
	var least int32
	for e := range t.endpoints.ofRoute(r.turn) {
		server, weight := t.servers[e.addr], int32(0)
		if !q.Target.takes(e) || slices.Contains(q.Tried, server) {
			continue
		}
		suspect := e.doubted
		if server != nil {
			if r.leastConnection {
				weight = server.inFlight.Load()
			}
			until := server.failedUntil.Load()
			suspect = suspect || until != 0 && until > int64(t.now())
		}
		if suspect {
			weight += failedWeight
		}
		if weight == 0 {
			return e
		}
		if best == nil || weight < least {
			best, least = e, weight
		}
	}
	return best
}
