package controller

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"dea/controller/source"
	"dea/controller/store"
	"dea/internal/api"
)

const maxBodyBytes = 2 << 20

// endpoint serves a request on the leader. An error that it returns is the whole answer.
type endpoint func(l *leader, w http.ResponseWriter, r *http.Request) error

func (c *Controller) handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]endpoint{
		"GET /v1/apps":                answer((*leader).serveApps),
		"GET /v1/apps/{app}":          aboutApp((*leader).serveApp),
		"DELETE /v1/apps/{app}":       aboutApp((*leader).serveDelete),
		"GET /v1/apps/{app}/watch":    (*leader).serveWatch,
		"POST /v1/apps/{app}/missing": answer((*leader).missing),
		"POST /v1/apps/{app}/push":    (*leader).servePush,

		"POST /v1/apps/{app}/start":    change((*operation).start),
		"POST /v1/apps/{app}/stop":     change((*operation).stop),
		"POST /v1/apps/{app}/restart":  change((*operation).restart),
		"POST /v1/apps/{app}/scale":    change((*operation).scale),
		"POST /v1/apps/{app}/rollback": change((*operation).rollback),
		"PATCH /v1/apps/{app}/env":     change((*operation).changeEnv),

		"GET /v1/apps/{app}/env":                      aboutApp((*leader).serveEnv),
		"GET /v1/apps/{app}/releases":                 aboutApp((*leader).serveReleases),
		"GET /v1/apps/{app}/events":                   aboutApp((*leader).serveEvents),
		"DELETE /v1/apps/{app}/cache":                 aboutApp((*leader).clearCache),
		"GET /v1/apps/{app}/instances/{instance}/url": aboutApp((*leader).serveFileURL),

		"GET /v1/egress":                    answer((*leader).serveEgress),
		"PUT /v1/apps/{app}/egress/{to}":    aboutApp((*leader).changeEgress),
		"DELETE /v1/apps/{app}/egress/{to}": aboutApp((*leader).changeEgress),

		"GET /v1/nodes":     answer((*leader).serveNodes),
		"GET /v1/routes":    answer((*leader).routes),
		"POST /v1/routes":   answer((*leader).addRoute),
		"DELETE /v1/routes": answer((*leader).removeRoute),
		"/":                 unknownEndpoint,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if !c.authorized(r) {
				w.Header().Set("WWW-Authenticate", "Bearer")
				writeError(w, &api.Error{Status: http.StatusUnauthorized, Message: "the platform does not accept this token; use the client.json that dea up wrote in its data folder"})
				return
			}
			c.serve(w, r, serve)
		})
	}
	for pattern, serve := range map[string]endpoint{
		"GET /blobs/stored/{id}/{size}":     (*leader).serveBlob,
		"GET /blobs/builds/{task}/package":  (*leader).servePackage,
		"POST /blobs/builds/{task}/droplet": (*leader).receiveDroplet,
		"POST /blobs/caches/{id}/{stack}":   (*leader).receiveCache,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, signed(serve)) })
	}
	return mux
}

func (c *Controller) authorized(r *http.Request) bool {
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	// Digests are compared so that the time tells nothing of the length either.
	given, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(c.cfg.Token))
	return subtle.ConstantTimeCompare(given[:], want[:]) == 1 && isBearer
}

func (c *Controller) serve(w http.ResponseWriter, r *http.Request, serve endpoint) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	l := c.leading.Load()
	if l == nil {
		writeError(w, &api.Error{Status: http.StatusServiceUnavailable, Message: *c.standby.Load()})
	} else if err := serve(l, w, r); err != nil {
		writeError(w, l.explain(err))
	}
}

func signed(serve endpoint) endpoint {
	return func(l *leader, w http.ResponseWriter, r *http.Request) error {
		if err := l.verify(r); err != nil {
			return err
		}
		return serve(l, w, r)
	}
}

func answer[T any](get func(*leader, http.ResponseWriter, *http.Request) (T, error)) endpoint {
	return func(l *leader, w http.ResponseWriter, r *http.Request) error {
		value, err := get(l, w, r)
		if err == nil {
			writeJSON(w, http.StatusOK, value)
		}
		return err
	}
}

func aboutApp[T any](get func(*leader, *app, *http.Request) (T, error)) endpoint {
	return answer(func(l *leader, _ http.ResponseWriter, r *http.Request) (value T, err error) {
		a, err := l.findApp(r.PathValue("app"))
		if err != nil {
			return value, err
		}
		return get(l, a, r)
	})
}

// change serves an operation, whose answer is a stream.
func change[T any](do func(*operation, T) error) endpoint {
	return func(l *leader, w http.ResponseWriter, r *http.Request) error {
		request, err := decode[T](w, r, maxBodyBytes)
		if err != nil {
			return err
		}
		a, err := l.findApp(r.PathValue("app"))
		if err == nil {
			l.operate(w, a, false, func(op *operation) error { return do(op, request) })
		}
		return err
	}
}

func (l *leader) operate(w http.ResponseWriter, a *app, isPush bool, do func(*operation) error) {
	out := newStream(w)
	defer out.close()
	op := l.begin(a, out, isPush)
	defer op.end()
	if err := do(op); err != nil {
		out.send(api.Progress{Error: l.explain(err)})
	} else {
		out.send(api.Progress{App: new(l.view(a))})
	}
}

func (l *leader) serveDelete(a *app, _ *http.Request) (struct{}, error) {
	op := l.begin(a, nil, false)
	defer op.end()
	return struct{}{}, op.delete()
}

func (l *leader) serveEnv(a *app, _ *http.Request) (map[string]string, error) {
	return cloneMap(l.stateOf(a).base().Env), nil
}

func (l *leader) serveEvents(a *app, _ *http.Request) ([]api.Event, error) { return l.eventsOf(a), nil }

func (l *leader) serveNodes(http.ResponseWriter, *http.Request) ([]api.Node, error) {
	return l.scheduler.Nodes(), nil
}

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
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client has left
}
