package listing

import (
	"container/list"
	"iter"
	"math/rand/v2"
	"time"

	"dea/registry/eureka"
)

// The versions__delta of documents that are not deltas.
const fullVersion, vipVersion = 1, -1

// View is a full listing and its delta.
type View struct {
	all, delta List
	version    int64
	changes    list.List // of change, oldest first, one for each key of the delta
	changeOf   map[eureka.Key]*list.Element
}

type change struct {
	item *Item
	at   time.Time
}

// NewView numbers its deltas from a random start. Some clients skip a delta whose number they have just seen, and
// that may have come from another server.
func NewView() *View {
	return &View{version: 1 + rand.Int64N(1<<30), changeOf: map[eureka.Key]*list.Element{}}
}

// Get gives nil if the key is not listed.
func (v *View) Get(key eureka.Key) *Item { return v.all.Get(key) }

// Len is the number of instances.
func (v *View) Len() int { return v.all.Len() }

// All gives the items in order.
func (v *View) All() iter.Seq[*Item] { return v.all.All() }

// Set lists an item under a key, or nothing if it is nil, and returns what was listed before.
func (v *View) Set(key eureka.Key, item *Item) *Item {
	before, now := v.all.Get(key), time.Now()
	if before == item {
		return before
	}
	if item != nil {
		v.all.Put(item)
	} else {
		v.all.Remove(key)
		item = NewItem(new(before.Current()))
		item.Action, item.Updated, item.Lease.Evicted = eureka.Deleted, now.UnixMilli(), now.UnixMilli()
	}
	if earlier := v.changeOf[key]; earlier != nil {
		v.changes.Remove(earlier)
	}
	v.changeOf[key] = v.changes.PushBack(change{item, now})
	v.delta.Put(item)
	v.version++
	return before
}

// Expire takes old changes out of the delta.
func (v *View) Expire() {
	for oldest := v.changes.Front(); oldest != nil && time.Since(oldest.Value.(change).at) > eureka.DeltaWindow; oldest = v.changes.Front() {
		key := v.changes.Remove(oldest).(change).item.Key()
		delete(v.changeOf, key)
		v.delta.Remove(key)
		v.version++
	}
	v.all.Trim()
	v.delta.Trim()
}

// Full is every instance.
func (v *View) Full(shape Shape) Document {
	return Document{shape: shape, pages: v.all.snapshot(shape), version: fullVersion, hash: v.all.counts.Hash()}
}

// Delta is the recent changes, with the hash of the whole.
func (v *View) Delta(shape Shape) Document {
	return Document{shape: shape, pages: v.delta.snapshot(shape), version: v.version, hash: v.all.counts.Hash()}
}

// Index is lists by name. None is empty.
type Index map[string]*List

// Put adds an item to a name's list.
func (x Index) Put(name string, item *Item) {
	if x[name] == nil {
		x[name] = new(List)
	}
	x[name].Put(item)
}

// Remove takes a key out of a name's list.
func (x Index) Remove(name string, key eureka.Key) {
	if l := x[name]; l != nil {
		if l.Remove(key); l.size == 0 {
			delete(x, name)
		}
	}
}

// VIP is a name's list as a document of applications, which may be empty.
func (x Index) VIP(name string, shape Shape) Document {
	document := Document{shape: shape, version: vipVersion}
	if l := x[name]; l != nil {
		document.pages, document.hash = l.snapshot(shape), l.counts.Hash()
	}
	return document
}

// Application is a name's list as a document of one application, if there is such a list.
func (x Index) Application(name string, shape Shape) (Document, bool) {
	l := x[name]
	if l == nil {
		return Document{}, false
	}
	return Document{shape: shape, pages: l.snapshot(shape), single: true}, true
}
