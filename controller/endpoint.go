package controller

import (
	"net/http"
	"reflect"
	"strings"

	"dea/controller/openapi"
	"dea/internal/api"
)

// serveFunc serves a request on the leader. An error that it returns is the whole answer.
type serveFunc func(l *leader, w http.ResponseWriter, r *http.Request) error

// endpoint is a row of the API's table, from which the routing, the checks and the OpenAPI document are all made.
type endpoint struct {
	pattern string
	scope   scope
	action  action
	summary string
}

// action is a serveFunc with the shapes of what it takes and gives.
type action struct {
	serve             serveFunc
	request, response openapi.Body
	parameters        []openapi.Query
}

func shaped(mediaType string, shape reflect.Type) openapi.Body {
	return openapi.Body{MediaType: mediaType, Shape: shape}
}

const (
	jsonType  = "application/json"
	linesType = "application/x-ndjson"
)

func answer[T any](get func(*leader, http.ResponseWriter, *http.Request) (T, error)) action {
	return action{response: shaped(jsonType, reflect.TypeFor[T]()), serve: func(l *leader, w http.ResponseWriter, r *http.Request) error {
		value, err := get(l, w, r)
		if err == nil {
			writeJSON(w, http.StatusOK, value)
		}
		return err
	}}
}

func aboutApp[T any](get func(*leader, *app, *http.Request) (T, error)) action {
	return answer(func(l *leader, _ http.ResponseWriter, r *http.Request) (value T, err error) {
		a, err := l.findApp(r.PathValue("app"))
		if err != nil {
			return value, err
		}
		return get(l, a, r)
	})
}

// accept is answer for a request with a JSON body.
func accept[In, Out any](do func(*leader, *http.Request, In) (Out, error)) action {
	return answer(func(l *leader, w http.ResponseWriter, r *http.Request) (value Out, err error) {
		request, err := decode[In](w, r, maxBodyBytes)
		if err != nil {
			return value, err
		}
		return do(l, r, request)
	}).taking(jsonType, *new(In))
}

// change serves an operation, whose answer is a stream.
func change[T any](do func(*operation, T) error) action {
	return lines[api.Progress](func(l *leader, w http.ResponseWriter, r *http.Request) error {
		request, err := decode[T](w, r, maxBodyBytes)
		if err != nil {
			return err
		}
		a, err := l.findApp(r.PathValue("app"))
		if err == nil {
			l.operate(w, r, a, false, func(op *operation) error { return do(op, request) })
		}
		return err
	}).taking(jsonType, *new(T))
}

// lines is for a handler that answers with a T on each line.
func lines[T any](serve serveFunc) action {
	return action{serve: serve, response: shaped(linesType, reflect.TypeFor[T]())}
}

// streamed is for a handler that writes a T as it goes.
func streamed[T any](serve serveFunc) action {
	return action{serve: serve, response: shaped(jsonType, reflect.TypeFor[T]())}
}

// raw is for a handler that answers with something other than JSON.
func raw(mediaType string, serve serveFunc) action {
	return action{serve: serve, response: shaped(mediaType, nil)}
}

// socket is for a handler that upgrades to a WebSocket. It is not called for a plain GET, which a dashboard session may
// send, and which must therefore reserve and start nothing.
func socket(serve serveFunc) action {
	return raw("application/octet-stream", func(l *leader, w http.ResponseWriter, r *http.Request) error {
		if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
			return refusef(http.StatusUpgradeRequired, "this endpoint is a WebSocket; a proxy on the way must pass the Upgrade header")
		}
		return serve(l, w, r)
	})
}

// taking describes a body that the handler reads itself. A nil example is one that is not JSON.
func (a action) taking(mediaType string, example any) action {
	a.request = shaped(mediaType, reflect.TypeOf(example))
	return a
}

// query describes a parameter that the handler reads.
func (a action) query(name, meaning string) action {
	a.parameters = append(a.parameters, openapi.Query{Name: name, Meaning: meaning})
	return a
}
