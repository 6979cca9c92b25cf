package router

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"dea/router/internal/backend"
	"dea/router/internal/table"
)

// statusClientLeft is only ever seen in logs and metrics, and by a client that closed just its sending half.
const statusClientLeft = 499

// refusal is an answer of the router's own.
type refusal struct {
	status    int
	code      string // X-Cf-RouterError
	text      string
	cacheable bool
}

func (r *refusal) Error() string { return r.text }

func (req *request) refuse(r *refusal) {
	req.status, req.routerError = r.status, r.code
	header := req.w.Header()
	clear(header)
	header.Set("X-Cf-Routererror", r.code)
	header.Set(requestIDHeader, req.id)
	header.Set("Cache-Control", "no-cache, no-store")
	if r.cacheable {
		header.Set("Cache-Control", "public,max-age=2")
	}
	req.exchange.CloseIfUnread()
	body := strings.TrimSpace(fmt.Sprintf("%d %s", r.status, http.StatusText(r.status))) + ": " + r.text
	http.Error(req.w, body, r.status)
	req.sent = int64(len(body) + len("\n"))
}

// unroutable explains why the table has no endpoint for a request.
func (req *request) unroutable(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	host, target := req.query.Host, req.query.Target
	switch {
	case errors.Is(err, table.ErrNoEndpoints):
		return &refusal{
			status: http.StatusServiceUnavailable, code: "no_endpoints", cacheable: true,
			text: fmt.Sprintf("Requested route ('%s') has no available endpoints.", host),
		}
	case host == "" || strings.Trim(host, "[]") == req.peer:
		return &refusal{status: http.StatusBadRequest, code: "empty_host", cacheable: true, text: "Request had empty Host header, or an address for one. Ask for an app by its host name."}
	case target != table.Target{}:
		return &refusal{
			status: http.StatusBadRequest, code: "unknown_route",
			text: fmt.Sprintf("Requested instance ('%s') with guid ('%s%s') does not exist for route ('%s')", target.Index, target.App, target.Process, host),
		}
	}
	return &refusal{status: http.StatusNotFound, code: "unknown_route", text: fmt.Sprintf("Requested route ('%s') does not exist.", host)}
}

// failed explains an exchange that broke. The client is told the kind of failure, and the log the addresses.
func (rt *Router) failed(req *request, err error) *refusal {
	r := &refusal{status: http.StatusBadGateway, text: "Registered endpoint failed to handle the request."}
	cause, timedOut := err, errors.Is(err, backend.ErrTimeout)
	if network, ok := errors.AsType[*net.OpError](err); ok {
		cause, timedOut = network.Err, network.Timeout()
	}
	switch {
	case errors.Is(err, backend.ErrClientLeft):
		r.status, r.text = statusClientLeft, "The client closed the connection."
	case errors.Is(err, backend.ErrClientSlow):
		r.status, r.text = http.StatusRequestTimeout, "The request's body stopped coming."
	case errors.Is(err, backend.ErrBadBody):
		r.status, r.text = http.StatusBadRequest, "The request's body is malformed or cut."
	case timedOut:
		r.status, r.text = http.StatusGatewayTimeout, "Registered endpoint did not answer in time."
	}
	r.code = fmt.Sprintf("endpoint_failure (%.200s)", cause)
	if r.status >= http.StatusInternalServerError {
		rt.failureLog.Do(func() {
			rt.log.Warn("endpoint failed", "route", req.endpoint.Route, "endpoint", req.endpoint.Addr, "request", req.id, "error", err)
		})
	}
	return r
}
