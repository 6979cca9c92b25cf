package testbed

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

// loadInterval is between two requests to one router, whether or not the last was answered.
const loadInterval = 40 * time.Millisecond

// Load asks every machine's router for an app's page, over and over, and judges the failures by the faults.
type Load struct {
	t       testing.TB
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	served   int
	failures []failure
	outages  []*outage
}

type failure struct {
	router       *Machine
	began, ended time.Time
	cause        string
}

// outage lasts from a fault until the machine serves again. The fault itself took from began until struck.
type outage struct {
	machine              *Machine
	began, struck, ended time.Time
}

// StartLoad runs until Finish, or the end of the test.
func (c *Cluster) StartLoad(app string) *Load {
	ctx, stop := context.WithCancel(c.t.Context())
	l := &Load{t: c.t, stop: stop}
	for _, router := range c.Machines {
		l.running.Go(func() {
			for ticks := time.Tick(loadInterval); ctx.Err() == nil; <-ticks {
				l.running.Go(func() { l.ask(router, app) })
			}
		})
	}
	return l
}

func (l *Load) ask(router *Machine, app string) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(l.t.Context(), Patience/2)
	defer cancel()
	if l.isOut(router) {
		return // as a balancer in front would
	}
	status, page, err := router.Fetch(ctx, app, "")
	l.mu.Lock()
	defer l.mu.Unlock()
	if status == http.StatusOK && err == nil {
		l.served++
	} else {
		l.failures = append(l.failures, failure{router, began, time.Now(), fmt.Sprintf("%d %.100q %v", status, page, err)})
	}
}

func (l *Load) isOut(router *Machine) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.outages, func(o *outage) bool { return o.machine == router && o.ended.IsZero() })
}

// Strike does something to a machine that may fail the requests under way. Its router gets no more until back is called.
func (l *Load) Strike(m *Machine, fault func()) (back func()) {
	o := &outage{machine: m, began: time.Now()}
	l.mu.Lock()
	l.outages = append(l.outages, o)
	l.mu.Unlock()
	fault()
	l.mu.Lock()
	defer l.mu.Unlock()
	o.struck = time.Now()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		o.ended = time.Now()
	}
}

// Finish fails the test for each failed request that was not under way at a fault. It returns the counts.
func (l *Load) Finish() (served, lost int) {
	l.t.Helper()
	l.stop()
	l.running.Wait()
	unexcused := slices.DeleteFunc(slices.Clone(l.failures), func(f failure) bool {
		return slices.ContainsFunc(l.outages, func(o *outage) bool { return f.began.Before(o.struck) && f.ended.After(o.began) })
	})
	for _, f := range unexcused[:min(len(unexcused), 10)] {
		l.t.Errorf("one of %d failed requests, to %s at %s, after %s: %s", len(unexcused), f.router.Name, f.began.Format(time.StampMilli), f.ended.Sub(f.began), f.cause)
	}
	if l.served == 0 {
		l.t.Error("no request was served")
	}
	return l.served, len(l.failures)
}
