package protocol

// Subjects that routers serve or send.
const (
	SubjectRouterStart = "router.start"
	SubjectRouterGreet = "router.greet"
	SubjectRegister    = "router.register"
	SubjectUnregister  = "router.unregister"
	SubjectExpect      = "router.expect" // ours
	SubjectForget      = "router.forget" // ours
)

// RouterStart asks registrants to register everything now, and says how often to repeat it.
type RouterStart struct {
	ID               string   `json:"id"`
	Hosts            []string `json:"hosts"`
	RegisterInterval float64  `json:"minimumRegisterIntervalInSeconds,omitempty"`
	PruneThreshold   float64  `json:"pruneThresholdInSeconds,omitempty"`
}

// BackendProtocol is what the router speaks to an endpoint.
type BackendProtocol string

// The default is HTTP1. HTTP2 is cleartext.
const (
	HTTP1 BackendProtocol = "http1"
	HTTP2 BackendProtocol = "http2"
)

// Registration adds or removes one endpoint under some routes.
type Registration struct {
	Agent           string            `json:"dea,omitempty"`
	App             AppID             `json:"app,omitempty"`
	URIs            []string          `json:"uris"`
	Host            string            `json:"host"`
	Port            uint16            `json:"port"`
	Tags            map[string]string `json:"tags"`
	InstanceID      string            `json:"private_instance_id,omitempty"`
	InstanceIndex   string            `json:"private_instance_index,omitempty"`
	StaleSeconds    int               `json:"stale_threshold_in_seconds,omitempty"`
	Protocol        BackendProtocol   `json:"protocol,omitempty"`
	Options         RouteOptions      `json:"options,omitzero"`
	TLSPort         uint16            `json:"tls_port,omitempty"`
	RouteServiceURL string            `json:"route_service_url,omitempty"`
}

// RouteOptions apply to a whole route.
type RouteOptions struct {
	LoadBalancing string `json:"loadbalancing,omitempty"` // round-robin or least-connection
}

// Expectation is the body of router.expect and router.forget. An expected route answers 503, not 404, while it
// has no endpoint. Like a registration it must be repeated.
type Expectation struct {
	App  AppID    `json:"app"`
	URIs []string `json:"uris"`
}
