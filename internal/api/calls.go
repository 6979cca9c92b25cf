package api

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"unicode/utf8"
)

// Apps lists every app, by name.
func (c *Client) Apps(ctx context.Context) ([]App, error) {
	return call[[]App](ctx, c, http.MethodGet, "/v1/apps", nil)
}

// App answers from the controller's memory, so it is cheap to repeat.
func (c *Client) App(ctx context.Context, app string) (App, error) {
	return call[App](ctx, c, http.MethodGet, appPath(app), nil)
}

// AppWithUsage also asks the nodes what each running instance uses.
func (c *Client) AppWithUsage(ctx context.Context, app string) (App, error) {
	return call[App](ctx, c, http.MethodGet, appPath(app)+"?usage=true", nil)
}

// Start returns when the app's instances run.
func (c *Client) Start(ctx context.Context, app string, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "start"), nil, watch)
}

// Stop returns when the app's instances are out of the router and on their way down.
func (c *Client) Stop(ctx context.Context, app string, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "stop"), nil, watch)
}

// Restart replaces every instance, with no failed request. It starts a stopped app.
func (c *Client) Restart(ctx context.Context, app string, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "restart"), nil, watch)
}

// Scale returns when the instances run, or wait for room: then the App is degraded, and they have a Reason.
func (c *Client) Scale(ctx context.Context, app string, scale Scale, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "scale"), scale, watch)
}

// Rollback rolls out a copy of an earlier release, with no build.
func (c *Client) Rollback(ctx context.Context, app string, to Rollback, watch Watcher) (App, error) {
	return c.stream(ctx, http.MethodPost, appPath(app, "rollback"), to, watch)
}

// Delete removes the app with its instances, routes, releases and files.
func (c *Client) Delete(ctx context.Context, app string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, appPath(app), nil)
	return err
}

// Env gives the app's own variables.
func (c *Client) Env(ctx context.Context, app string) (map[string]string, error) {
	return call[map[string]string](ctx, c, http.MethodGet, appPath(app, "env"), nil)
}

// ChangeEnv makes a release and, unless the app is stopped, rolls it out.
func (c *Client) ChangeEnv(ctx context.Context, app string, change EnvChange, watch Watcher) (App, error) {
	if err := checkText(change.Set); err != nil {
		return App{}, err
	}
	return c.stream(ctx, http.MethodPatch, appPath(app, "env"), change, watch)
}

// checkText refuses what JSON would silently change.
func checkText(env map[string]string) error {
	for name, value := range env {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("environment variable %q is not UTF-8 text; encode it, for example as base64", name)
		}
	}
	return nil
}

// Releases lists the releases that are kept, oldest first.
func (c *Client) Releases(ctx context.Context, app string) ([]Release, error) {
	return call[[]Release](ctx, c, http.MethodGet, appPath(app, "releases"), nil)
}

// Events lists the app's recent events, oldest first.
func (c *Client) Events(ctx context.Context, app string) ([]Event, error) {
	return call[[]Event](ctx, c, http.MethodGet, appPath(app, "events"), nil)
}

// ClearCache makes the app's next build start from an empty cache.
func (c *Client) ClearCache(ctx context.Context, app string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, appPath(app, "cache"), nil)
	return err
}

// FileURL signs a path, from /home/vcap, of an instance from App.Instances or App.Crashes.
// Logs are logs/stdout.log and logs/stderr.log. An instance that is gone is an *Error of status 404.
func (c *Client) FileURL(ctx context.Context, app, instance, path string) (string, error) {
	query := url.Values{"path": {path}}.Encode()
	signed, err := call[FileURL](ctx, c, http.MethodGet, appPath(app, "instances", instance, "url")+"?"+query, nil)
	return signed.URL, err
}

// Nodes lists the live agents, by id.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	return call[[]Node](ctx, c, http.MethodGet, "/v1/nodes", nil)
}

// Routes lists every route, in order.
func (c *Client) Routes(ctx context.Context) ([]Route, error) {
	return call[[]Route](ctx, c, http.MethodGet, "/v1/routes", nil)
}

// AddRoute gives a route to an app or an outside address, and returns it in full.
func (c *Client) AddRoute(ctx context.Context, route Route) (Route, error) {
	return call[Route](ctx, c, http.MethodPost, "/v1/routes", route)
}

// RemoveRoute takes a route away, and returns what it led to.
func (c *Client) RemoveRoute(ctx context.Context, route string) (Route, error) {
	return call[Route](ctx, c, http.MethodDelete, "/v1/routes?"+url.Values{"route": {route}}.Encode(), nil)
}
