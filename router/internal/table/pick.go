package table

import (
	"errors"
	"slices"
	"strings"
	"time"

	"dea/internal/protocol"
)

const (
	maxHostLength = 255
	failedFor     = 30 * time.Second
)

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
type Target struct {
	App     protocol.AppID
	Process string
	Index   string
}

func (want *Target) takes(e *Endpoint) bool {
	return (want.App == "" || want.App == e.App) && (want.Index == "" || want.Index == e.Index) &&
		(want.Process == "" || slices.Contains(e.tags, tag{"process_id", want.Process}))
}

// Pick chooses an endpoint, and counts a request against it until Release.
func (t *Table) Pick(q *Query) (*Endpoint, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r := t.match(q.Host, q.Path)
	if r == nil {
		return nil, ErrUnknownRoute
	}
	e := r.sticky(q)
	if e == nil {
		e = t.balance(r, q, false)
	}
	if e == nil {
		e = t.balance(r, q, true)
	}
	switch {
	case e != nil:
		e.inFlight.Add(1)
		return e, nil
	case q.Target != Target{}:
		return nil, ErrNoInstance
	}
	return nil, ErrNoEndpoints
}

// Release ends a request that Pick counted.
func (s *Server) Release() { s.inFlight.Add(-1) }

// Route is the host, or host and path, that the endpoint is registered under.
func (e *Endpoint) Route() string { return e.route.key }

// Path is the path of the endpoint's route, or "/".
func (e *Endpoint) Path() string { return e.route.path }

// MarkFailed makes a server the last resort for a while.
func (t *Table) MarkFailed(s *Server) { s.failedUntil.Store(int64(t.now() + failedFor)) }

// MarkSound undoes MarkFailed.
func (s *Server) MarkSound() {
	if s.failedUntil.Load() != 0 {
		s.failedUntil.Store(0)
	}
}

// HasHost reports whether a route names exactly this host.
func (t *Table) HasHost(host string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return !strings.ContainsAny(host, "*/") && (t.routes[host] != nil || t.pathHosts[host] > 0)
}

// match tries the host, and then the wildcards above it, nearest first.
func (t *Table) match(host, path string) *route {
	if len(host) > maxHostLength {
		return nil
	}
	r := t.matchPath(host, path)
	for more := true; r == nil; {
		if _, host, more = strings.Cut(host, "."); !more {
			return nil
		}
		r = t.matchPath("*."+host, path)
	}
	return r
}

// matchPath finds the route with the longest run of whole segments.
func (t *Table) matchPath(host, path string) *route {
	if t.pathHosts[host] > 0 && strings.HasPrefix(path, "/") {
		key := host + strings.ToLower(path[:min(len(path), protocol.MaxURILength)])
		for ; len(key) > len(host); key = key[:strings.LastIndexByte(key, '/')] {
			if r := t.routes[key]; r != nil {
				return r
			}
		}
	}
	return t.routes[host]
}

func (q *Query) allows(e *Endpoint) bool {
	return q.Target.takes(e) && !slices.Contains(q.Tried, e.Server)
}

func (r *route) sticky(q *Query) *Endpoint {
	if q.Sticky != "" {
		for _, e := range r.endpoints {
			if e.InstanceID == q.Sticky && q.allows(e) {
				return e
			}
		}
	}
	return nil
}

func (t *Table) balance(r *route, q *Query, evenFailed bool) (best *Endpoint) {
	count, start := uint32(len(r.endpoints)), uint32(0)
	takesTurn := count > 1 && q.Target.Index == ""
	if takesTurn {
		start = r.cursor.Add(1) % count
	}
	for i := range count {
		e := r.endpoints[(start+i)%count]
		if until := e.failedUntil.Load(); !q.allows(e) || !evenFailed && until != 0 && until > int64(t.now()) {
			continue
		}
		if !r.leastConnection {
			if takesTurn && i > 0 {
				r.cursor.Add(i) // or this one would also get the turns of those it stood in for
			}
			return e
		}
		if best == nil || e.inFlight.Load() < best.inFlight.Load() {
			best = e
		}
	}
	return best
}
