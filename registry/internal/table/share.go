package table

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"dea/registry/eureka"
)

// GraveLife is how long a removal is remembered, so that an older write which arrives late does not undo it.
const GraveLife = time.Hour

// Version orders the states of one key, the same way on every registry.
type Version struct {
	Time   int64  `json:"time"` // Unix microseconds
	Writer string `json:"writer"`
	// Round counts what registries did to that write on their own: odd is evicted, even is in force. So an eviction
	// never beats a client's later write, and a registry that knows better can undo it.
	Round int `json:"round,omitempty"`
}

// Compare is positive if v is the later one.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.Time, other.Time), cmp.Compare(v.Writer, other.Writer), cmp.Compare(v.Round, other.Round))
}

// Record is a key's state, as registries exchange it.
type Record struct {
	Key      eureka.Key       `json:"key"`
	Version  Version          `json:"version"`
	Instance *eureka.Instance `json:"instance,omitempty"` // nil if it was removed
	Origin   Origin           `json:"origin,omitzero"`
	Renewed  int64            `json:"renewed,omitempty"` // of an eviction: the last renewal that the evictor knew of
}

type grave struct {
	version Version
	renewed int64
	dug     time.Duration
}

// Record is false for a key of which nothing is remembered.
func (t *Table) Record(key eureka.Key) (Record, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if e := t.entries[key]; e != nil {
		return Record{Key: key, Version: e.version, Instance: new(e.Current()), Origin: e.origin}, true
	}
	g, found := t.graves[key]
	return Record{Key: key, Version: g.version, Renewed: g.renewed}, found
}

// Keys lists the registrations.
func (t *Table) Keys() []eureka.Key {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.entries))
}

// Merge takes in a stored record. If ours is the later one, it is reported as changed.
func (t *Table) Merge(r Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock = max(t.clock, r.Version.Time)
	e, ours := t.entries[r.Key], t.graves[r.Key].version
	if e != nil {
		ours = e.version
	}
	switch order := r.Version.Compare(ours); {
	case order == 0:
	case order < 0:
		t.changed(r.Key)
	case r.Instance != nil:
		next := t.newEntry(r.Instance, r.Version, r.Origin)
		next.viaPeer.Store(true)
		if e != nil && e.Renewed.Load() > r.Instance.Lease.Renewed { // the write is old news, and no sign of life
			next.Renewed.Store(e.Renewed.Load())
			next.since.Store(e.since.Load())
			next.viaPeer.Store(e.viaPeer.Load())
		}
		t.put(next)
	case e != nil && t.outlives(e, r):
		e.version.Round = r.Version.Round + 1
		t.changed(r.Key)
	default:
		t.bury(r.Key, r.Version, r.Renewed)
	}
}

// outlives says whether a removal is an eviction by a registry that missed renewals which we heard.
func (t *Table) outlives(e *entry, removal Record) bool {
	sameWrite := removal.Version.Time == e.version.Time && removal.Version.Writer == e.version.Writer
	return sameWrite && e.Renewed.Load() > removal.Renewed && !t.expired(e)
}

// Renewal is one that a registry heard.
type Renewal struct {
	eureka.Key
	At int64 `json:"at"` // Unix milliseconds
}

// TakeRenewals gives those heard from clients since the last call, one for each instance.
func (t *Table) TakeRenewals() []Renewal {
	t.sharing.Lock()
	entries := t.unshared
	t.unshared = nil
	t.sharing.Unlock()
	renewals := make([]Renewal, len(entries))
	for i, e := range entries {
		e.unshared.Store(false)
		renewals[i] = Renewal{e.Key(), e.Renewed.Load()}
	}
	return renewals
}

// MergeRenewals takes in another registry's. A lease runs from when we hear of it, so clocks need not agree.
func (t *Table) MergeRenewals(renewals []Renewal) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	now := int64(t.now())
	for _, renewal := range renewals {
		if e := t.entries[renewal.Key]; e != nil {
			e.Renewed.Store(max(renewal.At, e.Renewed.Load()))
			e.since.Store(now)
			e.viaPeer.Store(true)
		}
	}
}
