package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"time"
)

// ServiceSettings describe something that runs outside the platform, such as a database.
type ServiceSettings struct {
	Credentials json.RawMessage `json:"credentials,omitempty"` // an object; a URL goes under uri
	Tags        []string        `json:"tags,omitzero"`
	Variable    *string         `json:"variable,omitempty"` // one more that holds the uri; "" for none
}

// Service never has the credentials.
type Service struct {
	Name      string    `json:"name"`
	Addresses []string  `json:"addresses"` // what a binding opens
	Tags      []string  `json:"tags"`
	Variable  string    `json:"variable,omitempty"`
	Apps      []string  `json:"apps"` // that are bound to it
	Updated   time.Time `json:"updated"`
	Warnings  []string  `json:"warnings,omitempty"` // only in the answer to a change
}

func servicePath(name string) string { return "/v1/services/" + url.PathEscape(name) }

// Services lists them by name.
func (c *Client) Services(ctx context.Context) ([]Service, error) {
	return call[[]Service](ctx, c, http.MethodGet, "/v1/services", nil)
}

// CreateService fails if the name is taken.
func (c *Client) CreateService(ctx context.Context, name string, settings ServiceSettings) (Service, error) {
	return call[Service](ctx, c, http.MethodPost, servicePath(name), settings)
}

// UpdateService keeps the settings that are left out. Bind each of its apps again to roll the change out.
func (c *Client) UpdateService(ctx context.Context, name string, settings ServiceSettings) (Service, error) {
	return call[Service](ctx, c, http.MethodPatch, servicePath(name), settings)
}

// DeleteService fails while an app is bound to it.
func (c *Client) DeleteService(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, servicePath(name), nil)
	return err
}

// Binding names the service that an app is to gain or lose.
type Binding struct {
	Service string `json:"service"`
}

// Bind rolls out a release that has the service, unless the app's has it as it is now.
func (c *Client) Bind(ctx context.Context, app, service string, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "bind"), Binding{service}, watch)
}

// Unbind rolls out a release that lacks the service.
func (c *Client) Unbind(ctx context.Context, app, service string, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "unbind"), Binding{service}, watch)
}
