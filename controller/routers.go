package controller

import (
	"context"
	"time"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	defaultRouterInterval = 20 * time.Second
	greetLimit            = 3 * time.Second
)

func (r outsideRoute) registration() protocol.Registration {
	return protocol.Registration{URIs: []string{r.Route}, Host: r.Host, Port: r.Port, Tags: map[string]string{}}
}

func (l *leader) apiRoute() outsideRoute {
	return outsideRoute{Route: apiLabel + "." + l.cfg.Domain, Host: l.host, Port: l.port}
}

func (l *leader) tellRouters(subject string, a *app, routes []string) {
	if len(routes) > 0 {
		l.bus.Send(subject, protocol.Expectation{App: a.id, URIs: routes, Sleep: l.stateOf(a).sleep()})
	}
}

func (l *leader) routerStarted(start protocol.RouterStart) {
	l.adoptInterval(start)
	wait.Nudge(l.wakeRouters)
}

func (l *leader) adoptInterval(start protocol.RouterStart) {
	if start.RegisterInterval > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.routerInterval = time.Duration(min(max(start.RegisterInterval, 0.1), 3600) * float64(time.Second))
	}
}

// greetRouters doubles as a barrier: a router answers only after it has taken in what was sent before.
func (l *leader) greetRouters() {
	ctx, cancel := context.WithTimeout(l.ctx, greetLimit)
	defer cancel()
	if start, err := bus.Call[protocol.RouterStart](ctx, l.bus, protocol.SubjectRouterGreet, protocol.Empty{}); err == nil {
		l.adoptInterval(start)
	}
}

// keepRoutersTold repeats what routers would otherwise prune.
func (l *leader) keepRoutersTold() {
	if l.cfg.RouteAPI && l.cfg.Cluster == nil { // in a cluster, the next leader's address is the same
		defer l.bus.Send(protocol.SubjectUnregister, l.apiRoute().registration())
	}
	l.tellRoutersAll()
	l.greetRouters()
	for {
		l.mu.Lock()
		interval := l.routerInterval
		l.mu.Unlock()
		select {
		case <-l.ctx.Done():
			return
		case <-l.wakeRouters:
		case <-time.After(interval):
		}
		l.tellRoutersAll()
	}
}

// tellRoutersAll holds l.writing for each message, so that none brings back a route that was removed meanwhile.
func (l *leader) tellRoutersAll() {
	for _, a := range l.allApps() {
		l.writing.Lock()
		l.tellRouters(protocol.SubjectExpect, a, l.stateOf(a).record.Routes)
		l.writing.Unlock()
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	for _, outside := range l.outside { // changed only under l.writing
		l.bus.Send(protocol.SubjectRegister, outside.registration())
	}
	if l.cfg.RouteAPI {
		l.bus.Send(protocol.SubjectRegister, l.apiRoute().registration())
	}
}

// awaitUpdate follows a dea.update, which has no answer, with a question that has one.
func (l *leader) awaitUpdate(ctx context.Context, a *app) {
	var ids []string
	for _, in := range l.view(a).Instances {
		if in.Process == api.ProcessWeb && in.State == string(protocol.Running) && in.Reason == "" {
			ids = append(ids, in.ID)
		}
	}
	l.find(ctx, protocol.FindDroplet{Filter: protocol.Filter{App: a.id, Instances: ids}}, len(ids))
}
