package dea

import (
	"cmp"
	"sync"

	"dea/dea/config"
)

type resources struct{ memoryMB, diskMB int }

// lacks names what is short, disk first. An exact fit is enough.
func (r resources) lacks(need resources) string {
	switch {
	case need.diskMB > r.diskMB:
		return "disk"
	case need.memoryMB > r.memoryMB:
		return "memory"
	}
	return ""
}

func (r resources) plus(other resources, sign int) resources {
	return resources{r.memoryMB + sign*other.memoryMB, r.diskMB + sign*other.diskMB}
}

// ledger accounts for limits; real use plays no part.
type ledger struct {
	own resources // configured or detected

	mu   sync.Mutex
	all  resources
	left resources // below zero if adopted instances need more than the node now offers
}

// reservation is one holder's share. It is the ledger's to read and write.
type reservation struct{ resources }

func newLedger(capacity config.Capacity) *ledger {
	total := resources{capacity.MemoryMB, capacity.DiskMB}
	return &ledger{own: total, all: total, left: total}
}

func (l *ledger) total() resources {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all
}

// override changes the total. Zero goes back to the node's own figure.
func (l *ledger) override(size resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size = resources{cmp.Or(size.memoryMB, l.own.memoryMB), cmp.Or(size.diskMB, l.own.diskMB)}
	l.all, l.left = size, l.left.plus(size, 1).plus(l.all, -1)
}

func (l *ledger) free() resources {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.left
}

// reserve gives up the replaced reservation, if there is one, and fills an empty one, or names what is short.
func (l *ledger) reserve(held *reservation, need resources, replaced *reservation) (short string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if replaced != nil {
		l.set(replaced, resources{})
	}
	if short = l.left.lacks(need); short == "" {
		l.set(held, need)
	}
	return short
}

// reserveMemory changes a reservation's memory, unless it would grow past what is left.
func (l *ledger) reserveMemory(held *reservation, memoryMB int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	fits := memoryMB-held.memoryMB <= max(l.left.memoryMB, 0)
	if fits {
		l.set(held, resources{memoryMB, held.diskMB})
	}
	return fits
}

// resize never fails.
func (l *ledger) resize(held *reservation, size resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(held, size)
}

func (l *ledger) set(held *reservation, size resources) {
	l.left = l.left.plus(held.resources, 1).plus(size, -1)
	held.resources = size
}
