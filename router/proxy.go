package router

import (
	"errors"
	"net/http"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"dea/router/internal/backend"
	"dea/router/internal/table"
)

const (
	// maxSends bounds how often apps may see one request, since it may be what kills them. Attempts that no app saw
	// are bounded only by the number of endpoints.
	maxSends = 3
	// warmUp is how long after its start a router waits for a route that it does not know yet.
	warmUp = 500 * time.Millisecond
)

// request is what the router knows of one request.
type request struct {
	*http.Request
	w        http.ResponseWriter
	exchange *backend.Exchange
	began    time.Time
	target   string
	peer     string // the IP address
	id       string
	query    table.Query
	endpoint table.Endpoint // the last one tried

	forwardedFor, forwardedProto string

	status      int
	routerError string
	sent        int64         // of an answer of the router's own
	appTime     time.Duration // from the last attempt's start
}

func (rt *Router) serve(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor == 2 {
		rt.routeOnDeepStack(w, r)
	} else {
		rt.route(w, r)
	}
}

// routeOnDeepStack makes the new goroutine of an HTTP/2 stream copy its stack once, while it is shallow, and not at
// each doubling on the way down. Go starts goroutines with the average stack in use, so under HTTP/2 load the room
// also spares the goroutines that net/http starts for each frame it writes.
//
//go:noinline
func (rt *Router) routeOnDeepStack(w http.ResponseWriter, r *http.Request) byte {
	var room [8 << 10]byte
	rt.route(w, r)
	return room[r.ProtoMinor]
}

func (rt *Router) route(w http.ResponseWriter, r *http.Request) {
	rt.inFlight.Add(1)
	defer rt.inFlight.Add(-1)
	req := request{Request: r, w: w, began: time.Now(), target: originForm(r.RequestURI)}
	req.exchange = backend.Begin(w, r, req.target, backend.Limits{Silence: rt.cfg.Timeout, ClientStall: rt.cfg.ClientTimeout})
	defer req.exchange.End()
	if rt.answeredItself(w, r) {
		return
	}
	defer rt.record(&req)
	defer rt.containPanic(&req)

	rt.setForwarded(&req)
	refused := req.describe(rt.cfg.SessionCookies)
	if refused == nil {
		rt.yieldIfBusy()
		refused = rt.forward(&req)
	}
	if refused != nil {
		req.refuse(refused)
	}
	rt.yieldIfBusy()
}

// yieldIfBusy comes before a request or a short response is written. The other requests that are ready then get as
// far, and all write in one burst: the peer is woken once and not for each, and each stage's code stays in the cache.
func (rt *Router) yieldIfBusy() {
	if rt.inFlight.Load() > rt.busyAbove {
		runtime.Gosched()
	}
}

// answeredItself serves the requests on the traffic port that are for the router.
func (rt *Router) answeredItself(w http.ResponseWriter, r *http.Request) bool {
	if r.ContentLength != 0 {
		return false
	}
	if agent := r.Header["User-Agent"]; len(agent) == 1 && agent[0] == "HTTP-Monitor/1.1" {
		rt.serveHealth(w, r)
		return true
	}
	return rt.certs != nil && rt.certs.ServeChallenge(w, r, hostName(r.Host))
}

// containPanic logs a bug, which net/http would do where nobody looks, and answers if it still can.
func (rt *Router) containPanic(req *request) {
	cause := recover()
	if cause == nil {
		return
	}
	if cause != any(http.ErrAbortHandler) {
		rt.log.Error("panic while routing a request", "panic", cause, "stack", string(debug.Stack()))
	}
	if req.status != 0 {
		panic(http.ErrAbortHandler)
	}
	req.refuse(&refusal{status: http.StatusBadGateway, code: "unknown_failure", text: "The router failed."})
}

// forward tries endpoints until one answers. It looks the route up anew for each, to see one that has just registered.
func (rt *Router) forward(req *request) *refusal {
	var failure *backend.Failure
	for sends, excused := 0, false; ; {
		endpoint, err := rt.pick(req)
		if err == nil && failure != nil && !strings.EqualFold(endpoint.Route, req.endpoint.Route) {
			endpoint.Server.Release() // the route has gone, and what is left is another app's
			err = table.ErrNoEndpoints
		}
		switch {
		case err != nil && failure != nil:
			return rt.failed(req, failure.Err)
		case err != nil:
			return req.unroutable(err)
		}
		latest := rt.attempt(req, endpoint)
		switch {
		case latest == nil:
			return nil
		case errors.Is(latest.Err, backend.ErrRetired):
			req.query.Tried = append(req.query.Tried, endpoint.Server)
			continue
		case latest.Unreachable, !latest.Reused && errors.Is(latest.Err, syscall.ECONNRESET):
			rt.table.MarkFailed(endpoint.Server)
		}
		failure = latest
		if !failure.Unsent {
			if sends++; !failure.Repeatable || sends == maxSends {
				return rt.failed(req, failure.Err)
			}
		}
		// Once, the fault is put down to an idle connection, and the endpoint stays in the running.
		if failure.Reused && !failure.Unreachable && !excused {
			excused = true
		} else {
			req.query.Tried = append(req.query.Tried, endpoint.Server)
		}
		rt.metrics.retries.Inc()
	}
}

func (rt *Router) pick(req *request) (table.Endpoint, error) {
	for {
		endpoint, err := rt.table.Pick(&req.query)
		if asleep, ok := errors.AsType[*table.AsleepError](err); ok {
			return rt.waker.hold(req, asleep)
		}
		if err == nil || req.endpoint.Server != nil || time.Now().After(rt.warmUntil) {
			return endpoint, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// attempt sends the request to one endpoint and, if it answers, relays the response.
func (rt *Router) attempt(req *request, endpoint table.Endpoint) *backend.Failure {
	defer endpoint.Server.Release()
	req.endpoint = endpoint
	if rt.accessLog != nil {
		defer func(began time.Time) { req.appTime = time.Since(began) }(time.Now())
	}
	var fields [3]backend.Field
	if failure := req.exchange.Send(&endpoint.Server.Pool, endpoint.HTTP2, appendIdentity(fields[:0], &endpoint)...); failure != nil {
		return failure
	}
	endpoint.Server.MarkSound()
	req.status = req.exchange.Status
	header := req.w.Header()
	if header[requestIDHeader] == nil {
		header[requestIDHeader] = []string{req.id}
	}
	req.stick(header, rt.cfg.SessionCookies)
	if err := req.exchange.Relay(); err != nil {
		req.routerError = rt.failed(req, err).code
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (rt *Router) record(req *request) {
	took := time.Since(req.began)
	rt.metrics.observe(req, took)
	if rt.accessLog != nil {
		rt.accessLog.add(req, took)
	}
}
