package table

import "dea/internal/protocol"

// Listing describes an endpoint as gorouter's /routes does, and adds its app and index.
type Listing struct {
	Address       string                   `json:"address"`
	Protocol      protocol.BackendProtocol `json:"protocol"`
	TLS           bool                     `json:"tls"`
	TTL           int                      `json:"ttl"`
	Tags          map[string]string        `json:"tags"`
	App           protocol.AppID           `json:"app,omitempty"`
	InstanceID    string                   `json:"private_instance_id,omitempty"`
	InstanceIndex string                   `json:"private_instance_index,omitempty"`
	LoadBalancing string                   `json:"load_balancing_algorithm,omitempty"`
}

// List returns every route's endpoints. An expected route may have none.
func (t *Table) List() map[string][]Listing {
	t.mu.RLock()
	defer t.mu.RUnlock()
	routes := make(map[string][]Listing, len(t.routes))
	for key, r := range t.routes {
		listings := make([]Listing, len(r.endpoints))
		for i, e := range r.endpoints {
			listings[i] = e.listing()
		}
		routes[key] = listings
	}
	return routes
}

func (e *Endpoint) listing() Listing {
	listing := Listing{
		Address: e.Addr, Protocol: protocol.HTTP1, TTL: int(e.ttl.Seconds()), Tags: make(map[string]string, len(e.tags)),
		App: e.App, InstanceID: e.InstanceID, InstanceIndex: e.Index,
	}
	if e.HTTP2 {
		listing.Protocol = protocol.HTTP2
	}
	if e.route.leastConnection {
		listing.LoadBalancing = protocol.LeastConnection
	}
	for _, tag := range e.tags {
		listing.Tags[tag.name] = tag.value
	}
	return listing
}

// Size counts the routes, and the endpoints under them.
func (t *Table) Size() (routes, endpoints int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.routes), t.endpoints
}
