// Package listing keeps instances in order, in pages whose bytes are cached, plain and compressed. A change costs
// one page, whatever the size of the whole, so no answer ever has to be stale.
//
// The caller guards a List and a View with a read-write lock. A Document is a snapshot, and is sent without it.
package listing

import (
	"iter"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"dea/registry/eureka"
)

// Item is a listed instance. Only Renewed may change once it is in a list.
type Item struct {
	eureka.Instance
	Renewed atomic.Int64 // takes the place of Lease.Renewed
}

// NewItem copies an instance.
func NewItem(in *eureka.Instance) *Item {
	item := &Item{Instance: *in}
	item.Renewed.Store(in.Lease.Renewed)
	return item
}

// Current is the instance with its last renewal.
func (item *Item) Current() eureka.Instance {
	in := item.Instance
	in.Lease.Renewed = item.Renewed.Load()
	return in
}

const (
	pageSize = 128
	// Renewals are too many to rewrite a page for each. Every read brings one page's renewal times up to date, and one
	// more for each refreshPeriod since the last read.
	refreshPeriod = 250 * time.Millisecond
	// keepUnread is how long cached bytes outlast their last reader.
	keepUnread = 2 * time.Minute
)

// List is instances in the order of their keys. The zero value is empty.
type List struct {
	pages  []*page // none is empty
	counts eureka.Counts
	size   int

	lastRead [shapes]atomic.Int64 // Unix nanoseconds; 0 if nothing is cached
	turn     [shapes]atomic.Int64 // the page that was refreshed last
}

// Len is the number of instances.
func (l *List) Len() int { return l.size }

// Counts must not be changed.
func (l *List) Counts() eureka.Counts { return l.counts }

// All gives the items in order.
func (l *List) All() iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		for _, p := range l.pages {
			for _, item := range p.items {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// find gives the place where a key is or belongs. The list must have a page.
func (l *List) find(key eureka.Key) (pageIndex, itemIndex int, found bool) {
	pageIndex = sort.Search(len(l.pages)-1, func(i int) bool { return l.pages[i].last().Key().Compare(key) >= 0 })
	itemIndex, found = slices.BinarySearchFunc(l.pages[pageIndex].items, key, func(item *Item, key eureka.Key) int {
		return item.Key().Compare(key)
	})
	return pageIndex, itemIndex, found
}

// Get gives nil if the key is not there.
func (l *List) Get(key eureka.Key) *Item {
	if l.size > 0 {
		if p, i, found := l.find(key); found {
			return l.pages[p].items[i]
		}
	}
	return nil
}

// Put adds an item, or replaces the one with its key.
func (l *List) Put(item *Item) {
	if l.size == 0 {
		l.pages, l.counts, l.size = []*page{{items: []*Item{item}}}, eureka.Counts{item.Status: 1}, 1
		return
	}
	p, i, found := l.find(item.Key())
	items, rest := l.pages[p].items, i
	if found {
		l.count(items[i], -1)
		rest++
	}
	l.count(item, 1)
	l.replace(p, p+1, slices.Concat(items[:i], []*Item{item}, items[rest:]))
}

// Remove does nothing if the key is not there.
func (l *List) Remove(key eureka.Key) {
	if l.size == 0 {
		return
	}
	p, i, found := l.find(key)
	if !found {
		return
	}
	items, end := l.pages[p].items, p+1
	l.count(items[i], -1)
	var following []*Item
	if len(items) < pageSize/4 && end < len(l.pages) {
		following, end = l.pages[end].items, end+1
	}
	l.replace(p, end, slices.Concat(items[:i], items[i+1:], following))
}

func (l *List) count(item *Item, change int) {
	l.counts[item.Status] += change
	l.size += change
}

// replace makes new pages, since documents that are being sent hold the old ones.
func (l *List) replace(from, to int, items []*Item) {
	var pages []*page
	if half := len(items) / 2; len(items) > pageSize {
		pages = []*page{{items: slices.Clone(items[:half])}, {items: slices.Clone(items[half:])}}
	} else if len(items) > 0 {
		pages = []*page{{items: items}}
	}
	l.pages = slices.Replace(l.pages, from, to, pages...)
}

// snapshot needs only the read lock.
func (l *List) snapshot(shape Shape) []*page {
	if l.size == 0 {
		return nil
	}
	now, count := time.Now().UnixNano(), int64(len(l.pages))
	due := 1 + (now-l.lastRead[shape.index()].Swap(now))/int64(refreshPeriod)
	for range min(due, count) {
		l.pages[l.turn[shape.index()].Add(1)%count].refresh(shape)
	}
	return slices.Clone(l.pages)
}

// Trim frees the bytes that nobody has read for a while. It needs only the read lock.
func (l *List) Trim() {
	for shape := range shapes {
		if read := l.lastRead[shape].Load(); read != 0 && time.Since(time.Unix(0, read)) > keepUnread {
			l.lastRead[shape].Store(0)
			for _, p := range l.pages {
				p.cached[shape].Store(nil)
			}
		}
	}
}
