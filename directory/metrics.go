package directory

import (
	"strconv"

	"dea/internal/metrics"
)

// newMetrics gives what counts a request once it is answered, with 0 if it was not refused.
func (s *Server) newMetrics() (answered func(refusal int)) {
	set := metrics.NewSet("directory")
	set.Gauge("open_tails", "Files and logs that are being followed.", func() int { return len(s.tails) })
	requests := set.Counters("requests_total", "Requests by signed URL that have been answered: ok, or the status of the refusal.", "result")
	return func(refusal int) {
		result := "ok"
		if refusal != 0 {
			result = strconv.Itoa(refusal)
		}
		requests.WithLabelValues(result).Inc()
	}
}
