package table

import (
	"maps"
	"math"
	"slices"
	"time"
)

// Due reports whether Prune might remove anything, and the table's time to give it.
func (t *Table) Due() (now time.Duration, due bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	now = t.now()
	return now, now >= t.nextDue
}

// Prune removes what had expired by the given time, and returns how many endpoints that was.
func (t *Table) Prune(now time.Duration) int {
	var retired []*Server
	defer func() { retire(retired) }()
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.endpoints
	t.nextDue = math.MaxInt64
	for _, r := range t.routes {
		if r.expectedUntil > now {
			t.nextDue = min(t.nextDue, r.expectedUntil)
		} else if r.expectedUntil != 0 {
			r.expectedBy, r.expectedUntil = "", 0
			t.dropIfEmpty(r)
		}
		for _, e := range slices.Backward(r.endpoints) {
			if e.expires > now {
				t.nextDue = min(t.nextDue, e.expires)
			} else {
				retired = t.remove(e, retired)
			}
		}
	}
	return before - t.endpoints
}

// Renew gives everything its full time again. It is for when registrants could not be heard.
func (t *Table) Renew() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for _, r := range t.routes {
		if r.expectedUntil != 0 {
			r.expectedUntil = now + t.ttl
		}
		for _, e := range r.endpoints {
			e.expires = now + e.ttl
		}
	}
}

// SweepConnections closes the idle connections that are of no more use.
func (t *Table) SweepConnections() {
	for _, server := range t.allServers() {
		server.Sweep()
	}
}

// Close closes every connection.
func (t *Table) Close() { retire(t.allServers()) }

func (t *Table) allServers() []*Server {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]*Server, 0, len(t.servers)), maps.Values(t.servers))
}
