package api

import (
	"context"
	"net/http"
	"net/url"
)

// Egress lets one app's instances call the addresses at which another's are listed.
type Egress struct {
	From string `json:"from"`
	App  string `json:"app"`
}

func (e Egress) path() string {
	return "/v1/apps/" + url.PathEscape(e.From) + "/egress/" + url.PathEscape(e.App)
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
