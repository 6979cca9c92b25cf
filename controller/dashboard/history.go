package dashboard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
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

// Add notes the usage of an app's instances. A process type that has ceased to run uses nothing.
func (h *History) Add(app api.App) {
	now := time.Now().UTC()
	totals, running := map[string]api.UsageSample{}, map[string]bool{}
	for _, in := range app.Instances {
		running[in.Process] = running[in.Process] || in.State == string(protocol.Running)
		if in.Usage != nil {
			total := totals[in.Process]
			totals[in.Process] = api.UsageSample{Time: now, CPU: total.CPU + in.Usage.CPU, Memory: total.Memory + in.Usage.Memory}
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for process := range h.apps[app.ID] {
		if !running[process] {
			totals[process] = api.UsageSample{Time: now}
		}
	}
	if h.apps == nil {
		h.apps = map[string]map[string][]api.UsageSample{}
	}
	for process, total := range totals {
		if h.apps[app.ID] == nil {
			h.apps[app.ID] = map[string][]api.UsageSample{}
		}
		h.apps[app.ID][process] = extend(h.apps[app.ID][process], total)
	}
}

// extend replaces the last sample if that came too soon to stay, or lies within a stretch of nothing.
func extend(samples []api.UsageSample, next api.UsageSample) []api.UsageSample {
	if n := len(samples); n >= 2 {
		before, last := samples[n-2], samples[n-1]
		if last.Time.Sub(before.Time) < step || !used(before) && !used(last) && !used(next) {
			samples = samples[:n-1]
		}
	}
	return append(samples, next)
}

func used(sample api.UsageSample) bool { return sample.Memory > 0 || sample.CPU > 0 }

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

// Expire forgets what is older than an hour, and so in time the apps that are gone or do not run.
func (h *History) Expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, processes := range h.apps {
		for process, samples := range processes {
			samples = slices.DeleteFunc(samples, func(s api.UsageSample) bool { return time.Since(s.Time) > kept })
			if processes[process] = samples; !slices.ContainsFunc(samples, used) {
				delete(processes, process)
			}
		}
		if len(processes) == 0 {
			delete(h.apps, id)
		}
	}
}
