package router

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	parts "dea/internal/metrics"
)

type metrics struct {
	*parts.Set
	requests *prometheus.CounterVec
	byStatus [1000]atomic.Value // of prometheus.Counter: looking a label up would cost each request a hash and a lock
	errors   *prometheus.CounterVec
	duration prometheus.Histogram

	received, sent, retries, messages prometheus.Counter
}

func newMetrics(rt *Router) *metrics {
	set := parts.NewSet("router")
	set.Gauge("routes", "Routes in the table.", func() int { routes, _ := rt.table.Size(); return routes })
	set.Gauge("endpoints", "Endpoints, counted once for each route.", func() int { _, endpoints := rt.table.Size(); return endpoints })
	set.Gauge("requests_in_flight", "Requests and tunnels under way.", func() int { return int(rt.inFlight.Load()) })
	set.Flag("nats_connected", "1 while NATS is connected.", func() bool { return rt.cfg.Bus.IsConnected() })
	return &metrics{
		Set:      set,
		requests: set.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "Requests, by status."}, []string{"code"}),
		errors:   set.NewCounterVec(prometheus.CounterOpts{Name: "errors_total", Help: "Requests that the router refused or cut, by X-Cf-RouterError."}, []string{"error"}),
		duration: set.NewHistogram(prometheus.HistogramOpts{
			Name: "request_duration_seconds", Help: "From a request's head to the end of its response.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}),
		received: set.Counter("received_bytes_total", "Bytes of request bodies."),
		sent:     set.Counter("sent_bytes_total", "Bytes of response bodies."),
		retries:  set.Counter("retries_total", "Failed attempts after which another endpoint was sought."),
		messages: set.Counter("registry_messages_total", "NATS messages handled."),
	}
}

func (m *metrics) observe(req *request, took time.Duration) {
	requests, ok := m.byStatus[req.status].Load().(prometheus.Counter)
	if !ok {
		requests = m.requests.WithLabelValues(strconv.Itoa(req.status))
		m.byStatus[req.status].Store(requests)
	}
	requests.Inc()
	m.duration.Observe(took.Seconds())
	m.received.Add(float64(req.exchange.Received()))
	m.sent.Add(float64(req.sent + req.exchange.Sent))
	if req.routerError != "" {
		kind, _, _ := strings.Cut(req.routerError, " ")
		m.errors.WithLabelValues(kind).Inc()
	}
}
