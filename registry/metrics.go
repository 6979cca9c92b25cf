package registry

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"dea/internal/metrics"
)

type registryMetrics struct {
	*metrics.Set
	byMethod        map[string]prometheus.Counter // looking a label up would cost each request a hash and a lock
	denied, evicted prometheus.Counter
}

func newMetrics(r *Registry) registryMetrics {
	set := metrics.NewSet("registry")
	set.Gauge("instances", "Instances that are listed.", func() int { return r.table.Summary().Instances })
	set.Gauge("apps", "Apps that are listed.", func() int { return len(r.table.Summary().Apps) })
	set.Flag("self_preservation", "1 while expired leases are kept.", func() bool { return r.table.Summary().Preserving })
	set.Flag("ready", "1 once listings are served.", r.warm.Load)
	m := registryMetrics{
		Set: set, byMethod: map[string]prometheus.Counter{},
		denied:  set.Counter("unauthorized_total", "Requests with wrong credentials."),
		evicted: set.Counter("evictions_total", "Leases that expired."),
	}
	requests := set.Counters("requests_total", "Requests for an operation, by method.", "method")
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodDelete} {
		m.byMethod[method] = requests.WithLabelValues(method)
	}
	return m
}

// serveMetrics takes the password alone: not an app's credentials, and not the lack of any under NoAuth.
func (r *Registry) serveMetrics(w http.ResponseWriter, request *http.Request) {
	if header := request.Header.Get("Authorization"); same(header, r.gate.basic) || same(header, r.gate.bearer) {
		r.metrics.ServeHTTP(w, request)
	} else {
		r.deny(w)
	}
}

func (r *Registry) deny(w http.ResponseWriter) {
	r.metrics.denied.Inc()
	w.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
	w.WriteHeader(http.StatusUnauthorized)
}
