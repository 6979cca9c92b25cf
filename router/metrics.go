package router

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	byStatus [1000]atomic.Value // of prometheus.Counter: looking a label up would cost each request a hash and a lock
	errors   *prometheus.CounterVec
	duration prometheus.Histogram

	received, sent, retries, messages prometheus.Counter
}

func newMetrics(rt *Router) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("dea_router_", registry))
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string, value func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("routes", "Routes in the table.", func() int { routes, _ := rt.table.Size(); return routes })
	gauge("endpoints", "Endpoints, counted once for each route.", func() int { _, endpoints := rt.table.Size(); return endpoints })
	gauge("requests_in_flight", "Requests and tunnels under way.", func() int { return int(rt.inFlight.Load()) })
	gauge("nats_connected", "1 while NATS is connected.", func() int {
		if rt.cfg.Bus.IsConnected() {
			return 1
		}
		return 0
	})
	return &metrics{
		registry: registry,
		requests: factory.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "Requests, by status."}, []string{"code"}),
		errors:   factory.NewCounterVec(prometheus.CounterOpts{Name: "errors_total", Help: "Requests that the router refused or cut, by X-Cf-RouterError."}, []string{"error"}),
		duration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "request_duration_seconds", Help: "From a request's head to the end of its response.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60},
		}),
		received: counter("received_bytes_total", "Bytes of request bodies."),
		sent:     counter("sent_bytes_total", "Bytes of response bodies."),
		retries:  counter("retries_total", "Failed attempts after which another endpoint was sought."),
		messages: counter("registry_messages_total", "NATS messages handled."),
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
