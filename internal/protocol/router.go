package protocol

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
)

// Subjects that routers serve or send.
const (
	SubjectRouterStart = "router.start"
	SubjectRouterGreet = "router.greet"
	SubjectRegister    = "router.register"
	SubjectUnregister  = "router.unregister"
	SubjectExpect      = "router.expect" // ours
	SubjectForget      = "router.forget" // ours
	SubjectDoubt       = "router.doubt"  // ours
)

// RouterStart asks registrants to register everything now, and says how often to repeat it.
type RouterStart struct {
	ID               string   `json:"id"`
	Hosts            []string `json:"hosts"`
	RegisterInterval float64  `json:"minimumRegisterIntervalInSeconds,omitempty"`
	PruneThreshold   float64  `json:"pruneThresholdInSeconds,omitempty"`
	// Listeners is ours: where the router takes requests, for agents to open to apps. Without it, ports 80 and 443.
	Listeners []netip.AddrPort `json:"listeners,omitempty"`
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

// Validate refuses what no router could serve, and what ours leaves out.
func (r *Registration) Validate() error {
	switch {
	case r.TLSPort != 0:
		return fmt.Errorf("%.200q: tls_port is not supported; register the plain port alone", r.firstURI())
	case r.RouteServiceURL != "":
		return fmt.Errorf("%.200q: route services are not supported; unbind the route service", r.firstURI())
	case r.Host == "" || r.Port == 0:
		return fmt.Errorf("%.200q: a host and a port are needed", r.firstURI())
	case r.Protocol != "" && r.Protocol != HTTP1 && r.Protocol != HTTP2:
		return fmt.Errorf("%.200q: the protocol must be %s or %s", r.firstURI(), HTTP1, HTTP2)
	}
	// These become headers.
	for _, text := range []string{r.Host, string(r.App), r.InstanceID, r.InstanceIndex} {
		if strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("%.200q: the host or an id holds a control character", r.firstURI())
		}
	}
	return validateRoutes(r.URIs)
}

func (r *Registration) firstURI() string {
	if len(r.URIs) == 0 {
		return ""
	}
	return r.URIs[0]
}

// MaxURILength bounds a route: its host and path together.
const MaxURILength = 2048

func validateRoutes(uris []string) error {
	for _, uri := range uris {
		switch {
		case len(uri) > MaxURILength:
			return fmt.Errorf("a URI is longer than %d bytes", MaxURILength)
		case uri == "" || uri[0] == '/' || uri[0] == '?':
			return errors.New("a URI must begin with a host")
		}
	}
	return nil
}

// How a route's requests are shared out. The default is RoundRobin.
const (
	RoundRobin      = "round-robin"
	LeastConnection = "least-connection"
)

// RouteOptions apply to a whole route.
type RouteOptions struct {
	LoadBalancing string `json:"loadbalancing,omitempty"`
}

// Doubt names hosts whose node is taken for dead. Apps' endpoints there are the last resort until they register again.
type Doubt struct {
	Hosts []string `json:"hosts"`
}

// Expectation is the body of router.expect and router.forget. An expected route answers 503, not 404, while it
// has no endpoint. Like a registration it must be repeated.
type Expectation struct {
	App  AppID    `json:"app"`
	URIs []string `json:"uris"`
	Sleep
}

// Validate refuses a URI that no request could match.
func (e *Expectation) Validate() error { return validateRoutes(e.URIs) }
