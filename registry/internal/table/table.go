// Package table is what one registry knows: leases, the platform's instances and remote regions, and which of them is
// listed. It does no I/O, and everything is safe for concurrent use. A write is in every listing when it returns.
// Nothing here survives a crash: package replica stores the records.
package table

import (
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"dea/registry/eureka"
	"dea/registry/internal/listing"
)

// Errors that a caller tells apart.
var (
	ErrUnknown   = errors.New("no such instance")
	ErrForbidden = errors.New("not allowed")
	ErrTooLarge  = errors.New("the instance's record is over the limit of 1 MB")
	// ErrBehind and ErrAhead answer a renewal whose stamp is newer, or older, than the record's. The lease is renewed.
	ErrBehind = errors.New("the stored record is older than the caller's")
	ErrAhead  = errors.New("the stored record is newer than the caller's")
)

// Table is made by New.
type Table struct {
	writer  string
	began   time.Time
	changed func(eureka.Key)

	mu      sync.RWMutex
	clock   int64 // the latest Version.Time seen
	entries map[eureka.Key]*entry
	graves  map[eureka.Key]grave
	platform
	views
	evictor

	sharing  sync.Mutex
	unshared []*entry // renewed here since TakeRenewals
}

// entry is a registration. A write replaces it; only the atomic fields change.
type entry struct {
	listing.Item
	version Version
	origin  Origin

	since    atomic.Int64 // when its lease last began, on the table's own clock
	viaPeer  atomic.Bool  // another registry heard from it last
	unshared atomic.Bool
}

// New makes an empty table. Self-preservation lasts up to preserveFor, and 0 turns it off. Changed hears of each
// record that other registries should get; it is called under the table's lock, so it must not wait.
func New(preserveFor time.Duration, changed func(eureka.Key)) *Table {
	return &Table{
		writer: rand.Text()[:10], began: time.Now(), changed: changed,
		entries: map[eureka.Key]*entry{}, graves: map[eureka.Key]grave{},
		platform: newPlatform(), views: newViews(), evictor: evictor{limit: preserveFor},
	}
}

// now is monotonic, so setting the host's clock expires nothing.
func (t *Table) now() time.Duration { return time.Since(t.began) }

// put makes an entry the key's.
func (t *Table) put(e *entry) {
	key := e.Key()
	before := t.entries[key]
	t.entries[key] = e
	delete(t.graves, key)
	t.reclaim(key, before, e)
}

// bury removes the key's entry, if it has one, and remembers why.
func (t *Table) bury(key eureka.Key, version Version, renewed int64) {
	before := t.entries[key]
	delete(t.entries, key)
	t.graves[key] = grave{version: version, renewed: renewed, dug: t.now()}
	t.reclaim(key, before, nil)
}

// nextVersion follows every version that this table has seen, whatever the clocks say.
func (t *Table) nextVersion() Version {
	t.clock = max(t.clock+1, time.Now().UnixMicro())
	return Version{Time: t.clock, Writer: t.writer}
}
