package api

import (
	"context"
	"net/http"
	"net/url"
)

// Egress lets one app's instances call the addresses at which another's are listed, or some other address.
type Egress struct {
	From     string `json:"from"`
	App      string `json:"app,omitempty"`
	Address  string `json:"address,omitempty"`  // an IPv4 address, block or range, and after a colon its ports
	Protocol string `json:"protocol,omitempty"` // of Address; tcp if empty
	Service  string `json:"service,omitempty"`  // whose binding opens Address; only in a list
}

func (e Egress) path() string {
	if e.App != "" {
		return appPath(e.From, "egress", e.App)
	}
	return appPath(e.From, "egress") + "?" + url.Values{"address": {e.Address}, "protocol": {e.Protocol}}.Encode()
}

// Egress lists who may call whom.
func (c *Client) Egress(ctx context.Context) ([]Egress, error) {
	return call[[]Egress](ctx, c, http.MethodGet, "/v1/egress", nil)
}

// AllowEgress takes effect on running instances, and may be repeated.
func (c *Client) AllowEgress(ctx context.Context, egress Egress) error {
	_, err := call[Egress](ctx, c, http.MethodPut, egress.path(), nil)
	return err
}

// DenyEgress takes an Egress back, and ends the connections that it let through.
func (c *Client) DenyEgress(ctx context.Context, egress Egress) error {
	_, err := call[Egress](ctx, c, http.MethodDelete, egress.path(), nil)
	return err
}
