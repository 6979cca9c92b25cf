package router

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
	"dea/router/internal/backend"
	"dea/router/internal/table"
)

const (
	maxHold        = time.Minute // or Timeout, if that is less
	maxHeldForOne  = 1024
	maxHeld        = 4 * maxHeldForOne
	wakePatience   = time.Second
	wakeInterval   = 250 * time.Millisecond
	appsPerMessage = 5000 // well within NATS's max_payload
)

// Why a request for a sleeping app was not served.
var (
	errTooManyHeld = &refusal{status: http.StatusServiceUnavailable, code: "wake_queue_full", text: "Too many requests wait for a sleeping app to start. Try again shortly."}
	errWakeFailed  = &refusal{status: http.StatusServiceUnavailable, code: "wake_failed", text: "The app could not be started. Its owner can see why with dea app."}
	errWakeSlow    = &refusal{status: http.StatusServiceUnavailable, code: "wake_timeout", text: "The app was asleep, and has not started yet. Try again shortly."}
)

// waker asks for apps to be woken: one question at a time for each, however many requests wait.
type waker struct {
	*Router
	ctx    context.Context
	asking sync.WaitGroup

	mu    sync.Mutex
	byApp map[protocol.AppID]*waking
	held  int
}

type waking struct {
	held   int
	failed chan struct{}
}

// hold waits until the table has something else to say. The request's body stays unread meanwhile.
func (k *waker) hold(req *request, asleep *table.AsleepError) (endpoint table.Endpoint, err error) {
	w := k.join(asleep.App)
	if w == nil {
		return endpoint, errTooManyHeld
	}
	defer k.leave(w)
	limit := time.NewTimer(min(maxHold, k.cfg.Timeout) - time.Since(req.began))
	defer limit.Stop()
	for app, still := asleep.App, true; still; asleep, still = errors.AsType[*table.AsleepError](err) {
		if asleep.App != app {
			return endpoint, table.ErrNoEndpoints // the route has passed to another app
		}
		select {
		case <-asleep.Changed:
		case <-w.failed:
			return endpoint, errWakeFailed
		case <-limit.C:
			return endpoint, errWakeSlow
		case <-req.Context().Done():
			if time.Since(req.began) >= k.cfg.Timeout {
				return endpoint, errWakeSlow
			}
			return endpoint, k.failed(req, backend.ErrClientLeft)
		}
		endpoint, err = k.table.Pick(&req.query)
	}
	return endpoint, err
}

// join returns nil if there is no room.
func (k *waker) join(app protocol.AppID) *waking {
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.byApp[app]
	if k.held == maxHeld || w != nil && w.held == maxHeldForOne {
		return nil
	}
	if w == nil {
		w = &waking{failed: make(chan struct{})}
		k.byApp[app] = w
		k.asking.Go(func() { k.keepAsking(app, w) })
	}
	w.held++
	k.held++
	return w
}

func (k *waker) leave(w *waking) {
	k.mu.Lock()
	defer k.mu.Unlock()
	w.held--
	k.held--
}

// keepAsking repeats the question, so that a controller which starts meanwhile hears it too.
func (k *waker) keepAsking(app protocol.AppID, w *waking) {
	for done := false; !done; {
		answer, err := k.ask(app)
		if err != nil {
			k.table.Rouse(app) // a running app must not depend on a controller that left it half asleep
		} else if answer.Failed {
			close(w.failed)
		}
		wait.Sleep(k.ctx, wakeInterval)
		k.mu.Lock()
		if done = answer.Failed || w.held == 0 || k.ctx.Err() != nil; done {
			delete(k.byApp, app)
		}
		k.mu.Unlock()
	}
}

func (k *waker) ask(app protocol.AppID) (protocol.WakeAnswer, error) {
	ctx, cancel := context.WithTimeout(k.ctx, wakePatience)
	defer cancel()
	return bus.Call[protocol.WakeAnswer](ctx, k.cfg.Bus, protocol.SubjectWake, protocol.Wake{App: app})
}

func (g *registry) reportActivity(question protocol.Activity, reply string) {
	for apps, more := g.table.Active(), true; more; {
		part := apps[:min(len(apps), appsPerMessage)]
		apps = apps[len(part):]
		more = len(apps) > 0
		g.bus.Send(reply, protocol.Activity{Round: question.Round, Router: g.start.ID, Apps: part, More: more})
	}
}
