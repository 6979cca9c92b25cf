package table

import (
	"maps"
	"math"
	"slices"
	"time"
)

// Due reports whether Prune might remove anything, and the table's time to give it.
func (t *Table) Due() (now time.Duration, due bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now = t.now()
	return now, now >= t.nextDue
}

// Prune removes what had expired by the given time, and returns how many endpoints that was.
func (t *Table) Prune(now time.Duration) int {
	t.mu.Lock()
	defer t.unlock()
	before := len(t.byPlace)
	t.nextDue = math.MaxInt64
	for at := range t.endpoints.all {
		if e := &t.endpoints.all[at]; e.expires > now {
			t.nextDue = min(t.nextDue, e.expires)
		} else if e.text != "" {
			t.remove(ref(at))
		}
	}
	for key, r := range t.routes {
		if r.expectedUntil > now {
			t.nextDue = min(t.nextDue, r.expectedUntil)
		} else if r.expectedUntil != 0 {
			r.expectedUntil = 0
			t.store(key, r)
		}
	}
	return before - len(t.byPlace)
}

// Renew gives everything its full time again. It is for when registrants could not be heard.
func (t *Table) Renew() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	for _, at := range t.byPlace {
		t.endpoints.all[at].expires = now + t.endpoints.all[at].ttl
	}
	for key, r := range t.routes {
		if r.expectedUntil != 0 {
			r.expectedUntil = now + t.ttl
			t.store(key, r)
		}
	}
}

// SweepConnections closes the idle connections that are of no more use.
func (t *Table) SweepConnections() {
	t.mu.Lock()
	servers := slices.Collect(maps.Values(t.servers))
	t.mu.Unlock()
	for _, server := range servers {
		server.Sweep()
	}
}

// Close closes every connection.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.unlock()
	t.retired = slices.Collect(maps.Values(t.servers))
}
