// Package metrics gathers the Prometheus metrics of every part that runs in this process, so that each part's endpoint
// serves them all, however the parts are put together. It is safe for concurrent use, and stores nothing.
//
// No label's values come from apps or users: the number of series does not grow with the platform.
package metrics

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"dea/internal/promise"
)

var (
	mu    sync.Mutex
	parts = map[string]prometheus.Gatherer{}
)

// Set is one part's metrics, whose names begin with dea_<part>_.
type Set struct {
	promauto.Factory
	part     string
	registry *prometheus.Registry
}

// NewSet takes the place of an earlier set of that part.
func NewSet(part string) *Set {
	registry := prometheus.NewRegistry()
	mu.Lock()
	defer mu.Unlock()
	parts[part] = registry
	return &Set{promauto.With(prometheus.WrapRegistererWithPrefix("dea_"+part+"_", registry)), part, registry}
}

// Counter has no label.
func (s *Set) Counter(name, help string) prometheus.Counter {
	return s.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

// Counters have labels.
func (s *Set) Counters(name, help string, labels ...string) *prometheus.CounterVec {
	return s.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// Gauge is read only at a scrape.
func (s *Set) Gauge(name, help string, value func() int) {
	s.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
}

// Flag is a gauge of 1 or 0.
func (s *Set) Flag(name, help string, value func() bool) {
	s.Gauge(name, help, func() int {
		if value() {
			return 1
		}
		return 0
	})
}

// Tally is a gauge for each of a label's known values, read only at a scrape. Any other value is left out.
func Tally[V ~string](s *Set, name, help, label string, known []V, count func(into map[V]int)) {
	desc := prometheus.NewDesc("dea_"+s.part+"_"+name, help, []string{label}, nil)
	s.registry.MustRegister(tally[V]{desc, known, count})
}

type tally[V ~string] struct {
	desc  *prometheus.Desc
	known []V
	count func(map[V]int)
}

func (t tally[V]) Describe(to chan<- *prometheus.Desc) { to <- t.desc }

func (t tally[V]) Collect(to chan<- prometheus.Metric) {
	counts := map[V]int{}
	t.count(counts)
	for _, value := range t.known {
		to <- prometheus.MustNewConstMetric(t.desc, prometheus.GaugeValue, float64(counts[value]), string(value))
	}
}

var process = sync.OnceValue(func() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), steps, pipelines)
	return registry
})

func (s *Set) withTheOthers() prometheus.Gatherer {
	mu.Lock()
	defer mu.Unlock()
	all := maps.Clone(parts)
	all[s.part] = s.registry
	return append(prometheus.Gatherers(slices.Collect(maps.Values(all))), process())
}

// ServeHTTP serves the whole process's metrics. The caller checks the credentials.
func (s *Set) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	promhttp.HandlerFor(s.withTheOthers(), promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// TextType is the media type of what WriteText writes.
const TextType = "text/plain; version=0.0.4; charset=utf-8"

// WriteText writes the whole process's metrics.
func (s *Set) WriteText(to io.Writer) error {
	families, err := s.withTheOthers().Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(to, families[i])
	}
	return err
}

// Durations are the buckets for work that may take a fraction of a millisecond, or a quarter of an hour.
var Durations = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1, 2.5, 10, 30, 120, 900}

var (
	steps = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "dea_pipeline_step_duration_seconds", Help: "Each step of a pipeline.", Buckets: Durations,
	}, []string{"pipeline", "step"})
	pipelines = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "dea_pipeline_duration_seconds", Help: "Whole pipelines.", Buckets: Durations,
	}, []string{"pipeline", "result"})
)

// Resolve resolves a pipeline, whose steps have constant names, and afterwards records its times.
func Resolve(ctx context.Context, name string, pipeline *promise.Promise) error {
	began := time.Now()
	err := pipeline.Resolve(ctx)
	pipelines.WithLabelValues(name, Result(ctx, err)).Observe(time.Since(began).Seconds())
	for _, timing := range pipeline.Timings() {
		steps.WithLabelValues(name, timing.Step).Observe(timing.Took.Seconds())
	}
	return err
}

// Result is the label for how some work ended.
func Result(ctx context.Context, err error) string {
	switch {
	case err == nil:
		return "ok"
	case ctx.Err() != nil:
		return "cancelled"
	}
	return "failed"
}
