package client

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"dea/registry/eureka"
)

// deltaReach is how long after a fetch a delta is sure to hold every change since. The hash only counts, so it would
// not show that one instance took another's place while we were away.
const deltaReach = eureka.DeltaWindow - 30*time.Second

// mirror is the local copy.
type mirror struct {
	servers *servers
	query   url.Values
	copied  atomic.Pointer[snapshot]
	fetched chan struct{}
}

// snapshot never changes, so a delta that turns out wrong is never seen.
type snapshot struct {
	apps   map[string]map[string]*eureka.Instance
	server int
	at     time.Time // by the wall clock, which goes on while a machine sleeps
}

func (m *mirror) update(ctx context.Context) error {
	began, last := time.Now().Round(0), m.copied.Load()
	if last != nil && began.Sub(last.at).Abs() < deltaReach {
		answer, err := m.servers.call(ctx, request{
			method: http.MethodGet, path: []string{"apps", "delta"}, query: m.query, expected: []int{http.StatusForbidden, http.StatusNotFound},
		})
		if err != nil {
			return err
		}
		// Another server's delta continues that server's history, not ours.
		if answer.ok() && answer.server == last.server {
			if delta, err := eureka.ReadListing(eureka.JSON, answer.body); err == nil {
				if next := (&snapshot{apply(last.apps, delta, true), answer.server, began}); next.hash() == delta.Hash {
					m.copied.Store(next)
					return nil
				}
			}
		}
	}
	answer, err := m.servers.call(ctx, request{method: http.MethodGet, path: []string{"apps"}, query: m.query})
	if err != nil {
		return err
	}
	full, err := eureka.ReadListing(eureka.JSON, answer.body)
	if err != nil {
		return err
	}
	if m.copied.Store(&snapshot{apply(nil, full, false), answer.server, began}); last == nil {
		close(m.fetched)
	}
	return nil
}

// apply copies only the apps that change.
func apply(before map[string]map[string]*eureka.Instance, listing *eureka.Listing, delta bool) map[string]map[string]*eureka.Instance {
	after := make(map[string]map[string]*eureka.Instance, len(before))
	maps.Copy(after, before)
	copied := map[string]bool{}
	for _, app := range listing.Applications {
		for _, in := range app.Instances {
			if !copied[in.App] {
				copied[in.App], after[in.App] = true, map[string]*eureka.Instance{}
				maps.Copy(after[in.App], before[in.App])
			}
			if delta && in.Action == eureka.Deleted {
				delete(after[in.App], in.ID)
			} else {
				after[in.App][in.ID] = &in
			}
		}
	}
	maps.DeleteFunc(after, func(_ string, instances map[string]*eureka.Instance) bool { return len(instances) == 0 })
	return after
}

func (s *snapshot) hash() string {
	counts := eureka.Counts{}
	for _, instances := range s.apps {
		for _, in := range instances {
			counts[in.Status]++
		}
	}
	return counts.Hash()
}

func (s *snapshot) appendApp(list []eureka.Instance, app string) []eureka.Instance {
	for _, id := range slices.Sorted(maps.Keys(s.apps[app])) {
		list = append(list, *s.apps[app][id])
	}
	return list
}

func (m *mirror) all() (list []eureka.Instance) {
	if s := m.copied.Load(); s != nil {
		for _, app := range slices.Sorted(maps.Keys(s.apps)) {
			list = s.appendApp(list, app)
		}
	}
	return list
}

func (m *mirror) up(app string) []eureka.Instance {
	s := m.copied.Load()
	if s == nil {
		return nil
	}
	return slices.DeleteFunc(s.appendApp(nil, app), func(in eureka.Instance) bool { return in.Status != eureka.Up })
}
