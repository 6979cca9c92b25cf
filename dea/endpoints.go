package dea

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"dea/dea/instance"
	"dea/internal/protocol"
)

// missedLists is how many of the periodic lists a follower may miss before it takes the node for lost.
const missedLists = 3

// endpointList tells registries and controllers where the instances are.
type endpointList struct {
	*Agent
	due chan struct{}

	mu        sync.Mutex // held while sending, so that a list never overtakes a change
	endpoints map[string]protocol.Endpoint
}

func newEndpointList(a *Agent) *endpointList {
	return &endpointList{Agent: a, due: make(chan struct{}, 1), endpoints: map[string]protocol.Endpoint{}}
}

func (l *endpointList) run(ctx context.Context) {
	l.sendAll()
	repeat(ctx, l.due, l.sendAll, func() time.Duration { return l.config.Intervals.Heartbeat })
}

func (l *endpointList) noteChange(_ *instance.Instance, change instance.Change) {
	endpoint, exists := change.After.Endpoint()
	l.mu.Lock()
	defer l.mu.Unlock()
	// An instance that an earlier agent announced comes to us RESUMING.
	before, existed := l.endpoints[endpoint.ID]
	switch {
	case exists && endpoint != before:
		l.endpoints[endpoint.ID] = endpoint
		l.send(protocol.Endpoints{Endpoints: []protocol.Endpoint{endpoint}})
	case !exists && (existed || change.Before.State == protocol.Resuming):
		delete(l.endpoints, endpoint.ID)
		l.send(protocol.Endpoints{Gone: []string{endpoint.ID}})
	}
}

func (l *endpointList) sendAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	// In order, an unchanged list is the same bytes, which followers need not read again.
	all := slices.SortedFunc(maps.Values(l.endpoints), func(a, b protocol.Endpoint) int { return strings.Compare(a.ID, b.ID) })
	l.send(protocol.Endpoints{Whole: true, Endpoints: all})
}

func (l *endpointList) send(news protocol.Endpoints) {
	if !l.announcer.offline() {
		news.Agent, news.StaleSeconds = l.ID(), missedLists*l.config.Intervals.Heartbeat.Seconds()
		l.config.Bus.Send(protocol.SubjectEndpoints, news)
	}
}

func (l *endpointList) onLocate(reply string) {
	l.sendAll()
	l.config.Bus.Send(reply, protocol.Empty{})
}

func (a *Agent) onPeers(set protocol.SetPeers, _ string) {
	for _, in := range a.instances.matching(protocol.Filter{App: set.App}) {
		in.SetPeers(set.Peers, set.Egress)
	}
}
