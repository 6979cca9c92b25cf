// Package endpoints follows the agents' news of their instances' addresses, for the registry and the controller.
// It keeps nothing on disk: a new follower asks the agents.
package endpoints

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/protocol"
)

const (
	inboxSize = 1 << 14
	tick      = time.Second
	// The roll call is over when no agent has answered for a while: nobody knows how many there are.
	firstAnswerWait, nextAnswerWait, rollCallLimit = time.Second, 50 * time.Millisecond, 5 * time.Second
)

// Handler hears of each change. Before is nil for a new endpoint, and after for one that is gone.
type Handler func(before, after *protocol.Endpoint)

type node struct {
	endpoints map[string]*protocol.Endpoint
	digest    uint64 // of its last message
	stale     time.Duration
	silence   time.Duration // counted in ticks while we could have heard it
}

type follower struct {
	handle Handler
	nodes  map[string]*node
	owners map[string]*node // by instance
	// latest has each node under its digest. Most messages repeat the one before, and so change nothing.
	latest map[uint64]*node
	seed   maphash.Seed
}

func newFollower(handle Handler) *follower {
	return &follower{handle: handle, nodes: map[string]*node{}, owners: map[string]*node{}, latest: map[uint64]*node{}, seed: maphash.MakeSeed()}
}

func (f *follower) receive(b *bus.Bus, msg *nats.Msg) {
	digest := maphash.Bytes(f.seed, msg.Data)
	if n := f.latest[digest]; n != nil {
		n.silence = 0
		return
	}
	bus.Handler(b, func(news protocol.Endpoints, reply string) {
		f.apply(news, reply)
		n := f.nodes[news.Agent]
		delete(f.latest, n.digest)
		n.digest, f.latest[digest] = digest, n
	})(msg)
}

// Follow calls handle, from its own goroutine alone, until the context ends. It calls settled once the agents that
// were there at the start have answered. While NATS is lost, what is known stands.
func Follow(ctx context.Context, b *bus.Bus, handle Handler, settled func()) error {
	inbox, replies := make(chan *nats.Msg, inboxSize), b.NewInbox()
	intake, stop := b.Feed(inbox)
	defer stop()
	for _, subject := range []string{protocol.SubjectEndpoints, replies} {
		sub, err := b.ChanSubscribe(subject, intake)
		if err != nil {
			return fmt.Errorf("subscribe to %s: %w", subject, err)
		}
		defer sub.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	}
	if err := b.Ask(protocol.SubjectEndpointsLocate, replies, protocol.Empty{}); err != nil {
		return fmt.Errorf("ask the agents for their instances: %w", err)
	}
	f := newFollower(handle)
	began, reconnects := time.Now(), b.Stats().Reconnects
	rollCall, ticks := time.After(firstAnswerWait), time.NewTicker(tick)
	defer ticks.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case msg := <-inbox:
			if msg.Subject != replies {
				f.receive(b, msg)
			} else if rollCall != nil && msg.Header.Get("Status") != "" { // NATS says that there is no agent
				rollCall = time.After(0)
			} else if rollCall != nil && time.Since(began) < rollCallLimit {
				rollCall = time.After(nextAnswerWait)
			}
		case <-rollCall:
			if rollCall = time.After(nextAnswerWait); len(inbox) == 0 || time.Since(began) > rollCallLimit {
				rollCall = nil
				settled()
			}
		case <-ticks.C:
			if now := b.Stats().Reconnects; now != reconnects {
				reconnects = now
				f.forgiveSilence()
				b.Send(protocol.SubjectEndpointsLocate, protocol.Empty{})
			} else if len(inbox) == 0 && b.FlushTimeout(tick) == nil {
				f.countSilence()
			}
		}
	}
}

func (f *follower) apply(news protocol.Endpoints, _ string) {
	n := f.nodes[news.Agent]
	if n == nil {
		n = &node{endpoints: map[string]*protocol.Endpoint{}}
		f.nodes[news.Agent] = n
	}
	n.stale, n.silence = time.Duration(news.StaleSeconds*float64(time.Second)), 0
	named := make(map[string]bool, len(news.Endpoints))
	for _, endpoint := range news.Endpoints {
		named[endpoint.ID] = true
		if n.endpoints[endpoint.ID] == nil {
			f.takeOver(n, endpoint.ID)
		}
		if before := n.endpoints[endpoint.ID]; before == nil || *before != endpoint {
			after := new(endpoint) // only what has changed goes on the heap
			n.endpoints[endpoint.ID] = after
			f.handle(before, after)
		}
	}
	for _, id := range news.Gone {
		f.remove(n, id)
	}
	if news.Whole {
		for id := range n.endpoints {
			if !named[id] {
				f.remove(n, id)
			}
		}
	}
}

// takeOver is for an agent that restarted under a new id. The instances that it adopted must not expire with the old one.
func (f *follower) takeOver(n *node, id string) {
	if other := f.owners[id]; other != nil {
		n.endpoints[id] = other.endpoints[id]
		delete(other.endpoints, id)
		delete(f.latest, other.digest)
	}
	f.owners[id] = n
}

func (f *follower) remove(n *node, id string) {
	if before := n.endpoints[id]; before != nil {
		delete(n.endpoints, id)
		delete(f.owners, id)
		f.handle(before, nil)
	}
}

func (f *follower) forgiveSilence() {
	for _, n := range f.nodes {
		n.silence = 0
	}
}

func (f *follower) countSilence() {
	for agent, n := range f.nodes {
		if n.silence += tick; n.silence > n.stale+tick {
			for id := range n.endpoints {
				f.remove(n, id)
			}
			delete(f.nodes, agent)
			delete(f.latest, n.digest)
		}
	}
}
