package table

import (
	"maps"
	"math/rand/v2"
	"time"

	"dea/registry/eureka"
)

// SweepInterval is how often Sweep is due. A later call means that the server was paused.
const SweepInterval = time.Second

const (
	// lossPercent of the leases may go in one sweep, and more than that falling silent together looks like a partition.
	lossPercent = 15
	// leastPartition keeps one or two deaths in a small fleet from looking like one.
	leastPartition = 3
	// Housekeeping that walks everything is done in one sweep of so many.
	tidyEvery = 30
)

// evictor's times are on the table's clock.
type evictor struct {
	limit  time.Duration
	swept  time.Duration
	sweeps int

	partition trouble // too many instances are silent
	cutOff    trouble // we cannot hear the other registries
}

// trouble is a reason to keep expired leases.
type trouble struct {
	present      bool
	began        time.Duration
	holding      bool          // it is present, and has not lasted too long
	heldUntil    time.Duration // the last sweep at which it held, if it has ended in time
	endedInLimit bool
}

func (tr *trouble) update(present bool, now, limit time.Duration) {
	if present && !tr.present {
		tr.began = now
	}
	if tr.holding {
		tr.heldUntil, tr.endedInLimit = now, !present
	}
	tr.present, tr.holding = present, present && now-tr.began < limit
}

// holds also gives an instance the time for one renewal after the trouble has passed.
func (tr *trouble) holds(e *entry, now time.Duration) bool {
	return tr.holding || tr.endedInLimit && now-tr.heldUntil < e.patience()
}

// patience is the silence after which an instance has missed a renewal.
func (e *entry) patience() time.Duration { return min(e.Lease.Renewal()*3/2, e.Lease.Duration()) }

// silence does not count a pause that the next sweep has yet to allow for.
func (t *Table) silence(e *entry) time.Duration {
	return min(t.now(), t.swept+SweepInterval) - time.Duration(e.since.Load())
}

func (t *Table) expired(e *entry) bool { return t.silence(e) > e.Lease.Duration() }

// doomed says whether a lease has expired with nothing to excuse it.
func (t *Table) doomed(e *entry) bool {
	overdue := t.silence(e) - e.Lease.Duration()
	if overdue <= 0 {
		return false
	}
	excused := t.partition.holds(e, t.swept) || e.viaPeer.Load() && t.cutOff.holds(e, t.swept)
	return !excused || overdue > t.limit
}

// Sweep evicts a batch of expired leases, and says how many, and whether self-preservation is on.
// It is called from one goroutine. CutOff says that other registries' renewals cannot reach us.
func (t *Table) Sweep(cutOff bool) (evicted int, preserving bool) {
	now := t.now()
	silent, expired := t.survey(now)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.swept = now
	size := len(t.entries)
	// Trouble begins only once it would cost a lease.
	t.partition.update(silent >= leastPartition && silent*100 > size*lossPercent && (t.partition.present || len(expired) > 0), now, t.limit)
	t.cutOff.update(cutOff, now, t.limit)

	// A random batch spreads a mistake over the apps.
	rand.Shuffle(len(expired), func(i, j int) { expired[i], expired[j] = expired[j], expired[i] })
	batch := size - size*(100-lossPercent)/100
	for _, e := range expired {
		if evicted < batch && t.entries[e.Key()] == e && t.doomed(e) {
			t.evict(e)
			evicted++
		}
	}

	t.expireDeltas()
	if t.sweeps++; t.sweeps%tidyEvery == 0 {
		maps.DeleteFunc(t.graves, func(_ eureka.Key, g grave) bool { return now-g.dug > GraveLife })
		t.trimIndexes()
	}
	return evicted, t.partition.holding
}

// survey lets renewals through while it walks the leases. It gives back to each the time for which we were paused.
func (t *Table) survey(now time.Duration) (silent int, expired []*entry) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	due := t.swept + SweepInterval
	for _, e := range t.entries {
		since := time.Duration(e.since.Load())
		if paused := now - due; paused > SweepInterval/4 && since < due && e.since.CompareAndSwap(int64(since), int64(since+paused)) {
			since += paused
		}
		if now-since > e.patience() {
			silent++
		}
		if now-since > e.Lease.Duration() {
			expired = append(expired, e)
		}
	}
	return silent, expired
}

func (t *Table) evict(e *entry) {
	version := e.version
	version.Round++
	t.bury(e.Key(), version, e.Renewed.Load())
	t.changed(e.Key())
}
