package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"dea/controller/dashboard"
	"dea/controller/source"
	"dea/controller/store"
	"dea/internal/api"
)

const maxBodyBytes = 2 << 20

// apiEndpoints is the whole API.
func apiEndpoints() []endpoint {
	return []endpoint{
		{"GET /v1/apps", anyToken, answer((*leader).serveApps), "List the apps"},
		{"GET /v1/apps/{app}", ownApp, aboutApp((*leader).serveApp).query("usage", "true adds what each running instance uses"), "Describe an app"},
		{"DELETE /v1/apps/{app}", ownApp, aboutApp((*leader).serveDelete), "Delete an app"},
		{"GET /v1/apps/{app}/watch", ownApp, lines[api.Progress]((*leader).serveWatch), "Describe an app now and at each change"},
		{"POST /v1/apps/{app}/missing", ownApp, streamed[api.Hashes]((*leader).missing).taking(jsonType, api.Hashes{}), "Say which contents a push must upload"},
		{"POST /v1/apps/{app}/push", ownApp, lines[api.Progress]((*leader).servePush).taking("application/octet-stream", nil), "Upload, build and roll out an app"},

		{"POST /v1/apps/{app}/start", ownApp, change((*operation).start), "Start an app"},
		{"POST /v1/apps/{app}/stop", ownApp, change((*operation).stop), "Stop an app"},
		{"POST /v1/apps/{app}/restart", ownApp, change((*operation).restart), "Replace every instance"},
		{"POST /v1/apps/{app}/scale", ownApp, change((*operation).scale), "Change a process type's count or size"},
		{"POST /v1/apps/{app}/rollback", ownApp, change((*operation).rollback), "Roll out a copy of an earlier release"},
		{"PATCH /v1/apps/{app}/env", ownApp, change((*operation).changeEnv), "Set and unset variables"},

		{"GET /v1/apps/{app}/env", ownApp, aboutApp((*leader).serveEnv), "List an app's variables"},
		{"GET /v1/apps/{app}/releases", ownApp, aboutApp((*leader).serveReleases), "List the releases that are kept"},
		{"GET /v1/apps/{app}/events", ownApp, aboutApp((*leader).serveEvents), "List an app's recent events"},
		{"GET /v1/apps/{app}/logs", ownApp, logsAction(), "Give the lines of all of an app's instances and builds, merged"},
		{"DELETE /v1/apps/{app}/cache", ownApp, aboutApp((*leader).clearCache), "Empty an app's build cache"},
		{"GET /v1/apps/{app}/instances/{instance}/url", ownApp, aboutApp((*leader).serveFileURL).query("path", "from /home/vcap"), "Sign the URL of an instance's file or folder"},

		{"GET /v1/apps/{app}/run", ownApp, socket((*leader).serveRun).query("memory_mb", "the web process's if absent").query("disk_mb", "the web process's if absent"), "Run a command in a new container, over a WebSocket"},
		{"GET /v1/apps/{app}/instances/{instance}/exec", ownApp, socket((*leader).serveExec), "Run a command inside an instance, over a WebSocket"},
		{"POST /v1/apps/{app}/signal", ownApp, accept((*leader).serveSignal), "Signal the main process of an app's instances"},

		{"GET /v1/egress", anyToken, answer((*leader).serveEgress), "List who may call whom"},
		{"PUT /v1/apps/{app}/egress/{to}", ownApp, aboutApp((*leader).changeEgress), "Let an app call another"},
		{"DELETE /v1/apps/{app}/egress/{to}", ownApp, aboutApp((*leader).changeEgress), "Stop an app from calling another"},
		{"PUT /v1/apps/{app}/egress", operatorOnly, addressEgressAction(), "Open an address to an app"},
		{"DELETE /v1/apps/{app}/egress", operatorOnly, addressEgressAction(), "Close an address that was opened to an app"},

		{"GET /v1/services", anyToken, answer((*leader).serveServices), "List the services, without their credentials"},
		{"POST /v1/services/{service}", operatorOnly, accept((*leader).createService), "Store a service's credentials"},
		{"PATCH /v1/services/{service}", operatorOnly, accept((*leader).updateService), "Change a service"},
		{"DELETE /v1/services/{service}", operatorOnly, answer((*leader).deleteService), "Forget a service that no app is bound to"},
		{"POST /v1/apps/{app}/bind", operatorOnly, change((*operation).bind), "Roll out a release that has a service"},
		{"POST /v1/apps/{app}/unbind", operatorOnly, change((*operation).unbind), "Roll out a release that lacks a service"},

		{"POST /v1/join-tokens", operatorOnly, accept((*leader).createJoinToken), "Make a token with which one machine can join the cluster"},
		{"GET /v1/members", operatorOnly, answer((*leader).serveMembers), "List the machines that have joined"},
		{"DELETE /v1/members/{node}", operatorOnly, answer((*leader).revokeMember), "Put a machine out of the cluster"},

		{"GET /v1/nodes", operatorOnly, answer((*leader).serveNodes), "List the nodes"},
		{"GET /v1/nodes/{node}", operatorOnly, answer((*leader).serveNode), "Describe a node, by its name, its id or the start of its id"},
		{"PATCH /v1/nodes/{node}", operatorOnly, accept((*leader).changeNode), "Drain, deny, resize or limit a node"},
		{"POST /v1/nodes/{node}/commands", operatorOnly, accept((*leader).commandNode), "Have a node clean up, rotate its key or shut down"},
		{"GET /v1/node-policy", operatorOnly, answer((*leader).serveNodePolicy), "Say how instances are placed, and which nodes are refused"},
		{"PATCH /v1/node-policy", operatorOnly, accept((*leader).changeNodePolicy), "Change the node policy"},

		{"GET /v1/routes", anyToken, answer((*leader).routes), "List the routes"},
		{"POST /v1/routes", anyToken, accept((*leader).addRoute), "Give a route to an app or an address"},
		{"DELETE /v1/routes", anyToken, answer((*leader).removeRoute).query("route", "host[/path]"), "Remove a route"},

		{"GET /v1/apps/{app}/usage", ownApp, aboutApp((*leader).serveUsage), "Give the last hour's CPU and memory, by process type"},
		{"GET /v1/apps/{app}/instances/{instance}/preview", ownApp, aboutApp((*leader).servePreview).query("path", "from /home/vcap"), "Give the beginning of an instance's file or folder"},
		{"GET /v1/registry", operatorOnly, answer((*leader).serveRegistry).query("app", "lists this application's instances instead"), "List the service registry's applications"},
		{"GET /v1/openapi.json", anyToken, raw(jsonType, (*leader).serveDocument), "Describe this API"},

		{metricsPattern, operatorOnly, raw("text/plain", (*leader).serveMetrics), "Give the Prometheus metrics of the controller's process"},
		{"GET /v1/nodes/{node}/metrics", operatorOnly, raw("text/plain", (*leader).serveNodeMetrics), "Give the Prometheus metrics of a node's process, by its id"},
		{"GET /v1/scrape-targets", operatorOnly, answer((*leader).serveScrapeTargets), "List the nodes for Prometheus's HTTP service discovery"},

		{"GET /v1/tokens", operatorOnly, answer((*leader).serveTokens), "List the tokens"},
		{"POST /v1/tokens", operatorOnly, accept((*leader).createToken), "Make a token"},
		{"DELETE /v1/tokens/{name}", operatorOnly, answer((*leader).revokeToken), "Revoke a token"},
		{"GET /v1/caller", anyToken, answer((*leader).serveCaller), "Describe the caller's token"},
		{"POST /v1/tickets", anyToken, answer((*leader).createTicket), "Make a ticket, which can be exchanged once for a session"},
		{sessionsPattern, anyToken, answer((*leader).createSession), "Exchange a token or a ticket for a session that can only read"},
	}
}

func (c *Controller) handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, serve serveFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, serve) })
	}
	for _, e := range apiEndpoints() {
		handle(e.pattern, guarded(e.scope, e.action.serve))
	}
	handle("POST "+api.JoinPath, accept((*leader).admitMachine).serve)
	dashboard.Register(mux)
	handle("/", guarded(anyToken, unknownEndpoint))
	for pattern, serve := range map[string]serveFunc{
		"GET /blobs/stored/{id}/{size}":     (*leader).serveBlob,
		"GET /blobs/builds/{task}/package":  (*leader).servePackage,
		"POST /blobs/builds/{task}/droplet": (*leader).receiveDroplet,
		"POST /blobs/caches/{id}/{stack}":   (*leader).receiveCache,
	} {
		handle(pattern, signed(serve))
	}
	return mux
}

func (c *Controller) serve(w http.ResponseWriter, r *http.Request, serve serveFunc) {
	if c.serveOwnMetrics(w, r) {
		return
	}
	l := c.leaderFor(w, r)
	if l == nil {
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	var refusal *api.Error
	if err := serve(l, w, r); err != nil {
		refusal = l.explain(err)
		writeError(w, refusal)
	}
	c.metrics.answered(r, refusal)
}

func signed(serve serveFunc) serveFunc {
	return func(l *leader, w http.ResponseWriter, r *http.Request) error {
		if err := l.verify(r); err != nil {
			return err
		}
		return serve(l, w, r)
	}
}

func (l *leader) operate(w http.ResponseWriter, r *http.Request, a *app, isPush bool, do func(*operation) error) {
	out := newStream(w, r)
	defer out.close()
	op := l.begin(callerOf(r), a, out, isPush)
	defer op.end()
	began := time.Now()
	err := do(op)
	if l.metrics.operated(r, began, err); err != nil {
		out.send(api.Progress{Error: l.explain(err)})
	} else {
		out.send(api.Progress{App: new(l.view(a))})
	}
}

func (l *leader) serveDelete(a *app, r *http.Request) (struct{}, error) {
	op := l.begin(callerOf(r), a, nil, false)
	defer op.end()
	return struct{}{}, op.delete()
}

func (l *leader) serveEnv(a *app, _ *http.Request) (map[string]string, error) {
	return cloneMap(l.stateOf(a).base().Env), nil
}

func (l *leader) serveEvents(a *app, _ *http.Request) ([]api.Event, error) { return l.eventsOf(a), nil }

func unknownEndpoint(_ *leader, _ http.ResponseWriter, r *http.Request) error {
	return refusef(http.StatusNotFound, "the API has no %s %.200q; the platform may be older than the client", r.Method, r.URL.Path)
}

// decode takes an empty body for the zero value. An unknown field is refused, since ignoring it would do less than was asked.
func decode[T any](w http.ResponseWriter, r *http.Request, limit int64) (T, error) {
	var request T
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, limit))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return request, refusef(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MB", limit>>20)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return request, invalidf("the request is not understood: %.200s", err)
	}
	return request, nil
}

// refusal is an error whose text is meant for the user.
type refusal struct {
	status  int
	message string
	log     string
}

func (r *refusal) Error() string { return r.message }

func refusef(status int, format string, args ...any) *refusal {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error {
	return refusef(http.StatusBadRequest, format, args...)
}

// explain is where errors become statuses. One that is the platform's own is also logged.
func (l *leader) explain(err error) *api.Error {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return &api.Error{Status: refused.status, Message: refused.message, Log: refused.log}
	}
	_, invalid := errors.AsType[source.InvalidError](err)
	switch {
	case invalid:
		return &api.Error{Status: http.StatusBadRequest, Message: err.Error()}
	case errors.Is(err, source.ErrMissing):
		return &api.Error{Status: http.StatusPreconditionFailed, Message: err.Error()}
	case errors.Is(err, store.ErrFull):
		return &api.Error{Status: http.StatusInsufficientStorage, Message: store.ErrFull.Error()}
	case l.ctx.Err() != nil:
		message := fmt.Sprintf("the controller no longer leads (%s); dea app shows how things stand", context.Cause(l.ctx))
		if errors.Is(context.Cause(l.ctx), errStopping) {
			message = errStopping.message
		}
		return &api.Error{Status: http.StatusServiceUnavailable, Message: message}
	}
	l.log.Error("request failed", "error", err)
	return &api.Error{Status: http.StatusInternalServerError, Message: "the platform failed: " + err.Error()}
}

func writeError(w http.ResponseWriter, err *api.Error) { writeJSON(w, err.Status, err) }

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has left
}
