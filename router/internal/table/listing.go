package table

import (
	"maps"
	"slices"
	"strings"

	"dea/internal/protocol"
)

// Listing describes an endpoint as gorouter's /routes does, and adds its app and index.
type Listing struct {
	Address       string                   `json:"address"`
	Protocol      protocol.BackendProtocol `json:"protocol"`
	TLS           bool                     `json:"tls"`
	TTL           int                      `json:"ttl"`
	Tags          map[string]string        `json:"tags"`
	App           string                   `json:"app,omitempty"`
	InstanceID    string                   `json:"private_instance_id,omitempty"`
	InstanceIndex string                   `json:"private_instance_index,omitempty"`
	LoadBalancing string                   `json:"load_balancing_algorithm,omitempty"`
}

// List returns every route's endpoints, by address. An expected route may have none.
func (t *Table) List() map[string][]Listing {
	t.mu.Lock() // requests wait only for the copy
	routes, snapshot := maps.Clone(t.routes), endpoints{all: slices.Clone(t.endpoints.all)}
	t.mu.Unlock()
	all := make(map[string][]Listing, len(routes))
	for _, r := range routes {
		listings := []Listing{}
		for e := range snapshot.ofRoute(r.turn) {
			listings = append(listings, e.listing(r))
		}
		slices.SortFunc(listings, func(a, b Listing) int { return strings.Compare(a.Address, b.Address) })
		all[strings.ToLower(r.uri)] = listings
	}
	return all
}

func (e *endpoint) listing(r route) Listing {
	id := e.identity()
	listing := Listing{
		Address: id.addr, Protocol: protocol.HTTP1, TTL: int(e.ttl.Seconds()), Tags: maps.Collect(id.allTags),
		App: id.app, InstanceID: id.instance, InstanceIndex: id.index,
	}
	if e.http2 {
		listing.Protocol = protocol.HTTP2
	}
	if r.leastConnection {
		listing.LoadBalancing = protocol.LeastConnection
	}
	return listing
}

// Size counts the routes, and the endpoints under them.
func (t *Table) Size() (routes, endpoints int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.routes), len(t.byPlace)
}
