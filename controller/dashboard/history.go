package dashboard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"dea/internal/api"
)

const (
	// kept is how far back a History goes.
	kept = time.Hour
	// step is the least time between two samples that stay. A sample that comes sooner is only the latest.
	step = 5 * time.Second
)

// History is what each app's process types have used lately. The zero value is empty.
type History struct {
	mu   sync.Mutex
	apps map[string]map[string][]api.UsageSample // by the app's id, then by process type
}

// Add notes the usage of an app's instances.
func (h *History) Add(app api.App) {
	now := time.Now().UTC()
	totals := map[string]api.UsageSample{}
	for _, in := range app.Instances {
		if in.Usage != nil {
			total := totals[in.Process]
			totals[in.Process] = api.UsageSample{Time: now, CPU: total.CPU + in.Usage.CPU, Memory: total.Memory + in.Usage.Memory}
		}
	}
	if len(totals) == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.apps == nil {
		h.apps = map[string]map[string][]api.UsageSample{}
	}
	if h.apps[app.ID] == nil {
		h.apps[app.ID] = map[string][]api.UsageSample{}
	}
	for process, total := range totals {
		samples := h.apps[app.ID][process]
		if n := len(samples); n >= 2 && samples[n-1].Time.Sub(samples[n-2].Time) < step {
			samples = samples[:n-1]
		}
		h.apps[app.ID][process] = append(samples, total)
	}
}

// Of gives an app's samples, by the name of the process type.
func (h *History) Of(appID string) []api.UsageSeries {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := []api.UsageSeries{}
	for _, process := range slices.Sorted(maps.Keys(h.apps[appID])) {
		all = append(all, api.UsageSeries{Process: process, Samples: slices.Clone(h.apps[appID][process])})
	}
	return all
}

// Expire forgets what is older than an hour, and so in time the apps that are gone.
func (h *History) Expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, processes := range h.apps {
		for process, samples := range processes {
			if first := slices.IndexFunc(samples, func(s api.UsageSample) bool { return time.Since(s.Time) <= kept }); first < 0 {
				delete(processes, process)
			} else {
				processes[process] = samples[first:]
			}
		}
		if len(processes) == 0 {
			delete(h.apps, id)
		}
	}
}
