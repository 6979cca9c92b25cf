package controller

import (
	"context"
	"crypto/subtle"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"dea/internal/api"
	"dea/internal/metrics"
	"dea/internal/protocol"
)

type controllerMetrics struct {
	*metrics.Set
	requests   *prometheus.CounterVec
	operations *prometheus.HistogramVec
}

// newMetrics' gauges are all 0 on a standby, so they can be summed over the controllers.
func newMetrics(c *Controller) controllerMetrics {
	set := metrics.NewSet("controller")
	eachApp := func(visit func(*leader, *app)) {
		if l := c.leading.Load(); l != nil {
			for _, a := range l.allApps() {
				visit(l, a)
			}
		}
	}
	set.Flag("leading", "1 on the controller that leads.", func() bool { return c.leading.Load() != nil })
	appStates := []api.AppState{api.AppRunning, api.AppDegraded, api.AppDeploying, api.AppSleeping, api.AppStopped}
	metrics.Tally(set, "apps", "Apps, by state.", "state", appStates, func(into map[api.AppState]int) {
		eachApp(func(l *leader, a *app) { into[l.view(a).State]++ })
	})
	instanceStates := []protocol.State{api.Waiting, protocol.Starting, protocol.Running, protocol.Evacuating, protocol.Crashed}
	metrics.Tally(set, "instances", "Instances that are wanted or being replaced, by state.", "state", instanceStates, func(into map[protocol.State]int) {
		eachApp(func(l *leader, a *app) {
			for _, in := range l.scheduler.Report(a.id).Instances {
				into[protocol.State(in.State)]++
			}
		})
	})
	nodeStates := []api.NodeState{api.NodeReady, api.NodeUnhealthy, api.NodeDraining, api.NodeDrained, api.NodeRefused, api.NodeLeaving, api.NodeSilent}
	metrics.Tally(set, "nodes", "Nodes, by state.", "state", nodeStates, func(into map[api.NodeState]int) {
		if l := c.leading.Load(); l != nil {
			for _, node := range l.scheduler.AllNodes() {
				into[node.State]++
			}
		}
	})
	set.Gauge("collected_log_bytes", "Finished logs in the store, compressed.", func() (size int) {
		eachApp(func(l *leader, a *app) {
			l.mu.Lock()
			defer l.mu.Unlock()
			for _, log := range a.logs.collected {
				size += int(log.Size)
			}
		})
		return size
	})
	return controllerMetrics{
		Set:      set,
		requests: set.Counters("requests_total", "Requests that have been answered: ok, or the status of the refusal.", "endpoint", "result"),
		operations: set.NewHistogramVec(prometheus.HistogramOpts{
			Name: "operation_duration_seconds", Help: "Pushes, restarts and the other changes that answer with a stream.", Buckets: metrics.Durations,
		}, []string{"endpoint", "result"}),
	}
}

// answered takes a nil refusal for success. The endpoint is a pattern of ours, never the request's path.
func (m controllerMetrics) answered(r *http.Request, refusal *api.Error) {
	result := "ok"
	if refusal != nil {
		result = strconv.Itoa(refusal.Status)
	}
	m.requests.WithLabelValues(r.Pattern, result).Inc()
}

func (m controllerMetrics) operated(r *http.Request, began time.Time, err error) {
	m.operations.WithLabelValues(r.Pattern, metrics.Result(r.Context(), err)).Observe(time.Since(began).Seconds())
}

const metricsPattern = "GET /metrics"

// serveOwnMetrics keeps a standby from passing a scrape on to the leader. It knows only the token in its Config.
func (c *Controller) serveOwnMetrics(w http.ResponseWriter, r *http.Request) bool {
	own := r.Pattern == metricsPattern && c.leading.Load() == nil &&
		subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.cfg.Token)) == 1
	if own {
		c.metrics.ServeHTTP(w, r)
	}
	return own
}

func (l *leader) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	l.metrics.ServeHTTP(w, r)
	return nil
}

// scrapeTarget is a group in Prometheus's HTTP service discovery.
type scrapeTarget struct {
	Targets []string `json:"targets"`
	Labels  struct {
		Path     string `json:"__metrics_path__"`
		Instance string `json:"instance"`
		Node     string `json:"node"`
		Zone     string `json:"zone"`
	} `json:"labels"`
}

// serveScrapeTargets names this API, as its caller reached it, once for each node of ours.
func (l *leader) serveScrapeTargets(_ http.ResponseWriter, r *http.Request) ([]scrapeTarget, error) {
	targets := []scrapeTarget{}
	for _, node := range l.scheduler.Nodes() {
		if node.Version != "" {
			target := scrapeTarget{Targets: []string{r.Host}}
			labels := &target.Labels
			labels.Path, labels.Instance, labels.Node, labels.Zone = "/v1/nodes/"+node.ID+"/metrics", node.ID, node.Name, node.Zone
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func (l *leader) serveNodeMetrics(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("node")
	if !slices.ContainsFunc(l.scheduler.Nodes(), func(node api.Node) bool { return node.ID == id }) {
		return refusef(http.StatusNotFound, "no node has the id %.64q; dea nodes --json lists them", id)
	}
	ctx, cancel := context.WithTimeout(r.Context(), findLimit)
	defer cancel()
	reply, err := l.bus.RequestWithContext(ctx, protocol.SubjectMetrics(id), nil)
	if err != nil {
		return refusef(http.StatusBadGateway, "node %s does not answer (%s); see its log", id, err)
	}
	w.Header().Set("Content-Type", metrics.TextType)
	_, _ = w.Write(reply.Data) // the client has left
	return nil
}
