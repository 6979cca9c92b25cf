package dea

import (
	"slices"
	"sync"

	"dea/dea/instance"
	"dea/internal/protocol"
)

// registry holds the node's instances until nothing is left of them. A discarded crash is already in no list.
type registry struct {
	admitting sync.Mutex // makes a check for a duplicate and an add one step

	mu    sync.RWMutex
	byID  map[string]registered
	byApp map[protocol.AppID][]*instance.Instance
}

type registered struct {
	*instance.Instance
	held *reservation
}

func newRegistry() *registry {
	return &registry{byID: map[string]registered{}, byApp: map[protocol.AppID][]*instance.Instance{}}
}

func (r *registry) add(in *instance.Instance, held *reservation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record := in.Record()
	r.byID[record.ID] = registered{in, held}
	r.byApp[record.App] = append(r.byApp[record.App], in)
}

func (r *registry) remove(in *instance.Instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	record := in.Record()
	delete(r.byID, record.ID)
	r.byApp[record.App] = slices.DeleteFunc(r.byApp[record.App], func(other *instance.Instance) bool { return other == in })
	if len(r.byApp[record.App]) == 0 {
		delete(r.byApp, record.App)
	}
}

func (r *registry) count() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.byID)
}

func (r *registry) get(id string) *instance.Instance {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id].Instance
}

func (r *registry) reservationOf(id string) *reservation {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byID[id].held
}

func (r *registry) all() []*instance.Instance {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := make([]*instance.Instance, 0, len(r.byID))
	for _, in := range r.byID {
		if !in.Discarded() {
			all = append(all, in.Instance)
		}
	}
	return all
}

func (r *registry) records() []*instance.Record {
	var records []*instance.Record
	for _, in := range r.all() {
		records = append(records, in.Record())
	}
	return records
}

func (r *registry) matching(filter protocol.Filter) []*instance.Instance {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var found []*instance.Instance
	for _, in := range r.byApp[filter.App] {
		if record := in.Record(); filter.Matches(record.Instance, record.State) && !in.Discarded() {
			found = append(found, in)
		}
	}
	return found
}
