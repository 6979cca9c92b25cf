package protocol

// SubjectMetrics is where one node is asked for its process's metrics. The reply is Prometheus's text, not JSON.
func SubjectMetrics(node string) string { return "dea." + node + ".metrics" }
