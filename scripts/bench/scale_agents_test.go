//go:build bench

package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/membership"
	"dea/internal/protocol"
	"dea/internal/testbed"
	"dea/internal/version"
)

// simulatedStart is about what a tiny app takes.
const simulatedStart = 5 * time.Millisecond

var simulatedRoom = protocol.Room{MemoryMB: 300 * scaleMemoryMB, DiskMB: 300 * 1024}

// simulatedAgent runs nothing. It has a connection of its own and the agent's own session, and on the agent's
// timers it sends all else that a controller receives: both adverts, whole heartbeats and endpoints.
type simulatedAgent struct {
	id      string
	bus     *bus.Bus
	session *membership.Session
	fleet   *fleet
	lagging atomic.Bool

	mu        sync.Mutex
	free      protocol.Room
	instances []protocol.InstanceStatus
	endpoints []protocol.Endpoint
	// Each entry is encoded once, so that a thousand agents leave the controller a core.
	encodedInstances, encodedEndpoints [][]byte
	counts                             map[protocol.AppID]int
}

// fleet counts for all the simulated agents.
type fleet struct{ running, stops atomic.Int64 }

func (f *fleet) add(t *testing.T, url string, number int) {
	log := slog.New(slog.DiscardHandler)
	conn, err := bus.Connect([]string{url}, "agent", log)
	testbed.Must(t, err)
	t.Cleanup(conn.Close)
	a := &simulatedAgent{id: uuid.NewString(), bus: conn, fleet: f, free: simulatedRoom, counts: map[protocol.AppID]int{}}
	a.session = membership.New(membership.Config{
		ID: a.id, Status: a.status, Apply: func(protocol.NodeLimits) {}, Send: conn.Send, Log: log,
		Facts: protocol.NodeFacts{Name: fmt.Sprint("node-", number), IP: "127.0.0.1", Version: version.Current, Zone: fmt.Sprint("zone-", number%3)},
	})
	for subject, handle := range map[string]nats.MsgHandler{
		protocol.SubjectStart(a.id):      bus.Handler(conn, a.start),
		protocol.SubjectNodeAnswer(a.id): bus.Handler(conn, func(answer protocol.NodeAnswer, _ string) { a.session.Answer(answer) }),
		protocol.SubjectNodeStop(a.id):   func(*nats.Msg) { f.stops.Add(1) },
		protocol.SubjectLocate:           func(*nats.Msg) { a.session.Greet(); a.advertise(protocol.SubjectAdvertise) },
		protocol.SubjectStagingLocate:    func(*nats.Msg) { a.advertise(protocol.SubjectStagingAdvertise) },
		protocol.SubjectHealthManager:    func(*nats.Msg) { a.heartbeat() },
		protocol.SubjectEndpointsLocate:  func(m *nats.Msg) { a.listEndpoints(); conn.Send(m.Reply, protocol.Empty{}) },
	} {
		_, err := conn.Subscribe(subject, handle)
		testbed.Must(t, err)
	}
	go a.session.Run(t.Context())
	go every(t.Context(), 5*time.Second, func() { a.advertise(protocol.SubjectAdvertise, protocol.SubjectStagingAdvertise) })
	go every(t.Context(), 10*time.Second, func() { a.heartbeat(); a.listEndpoints() })
}

// every begins at a random moment, as machines that booted at different times would.
func every(ctx context.Context, interval time.Duration, do func()) {
	for pause := mathrand.N(interval); ; pause = interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			do()
		}
	}
}

func (a *simulatedAgent) status() protocol.NodeStatus {
	a.mu.Lock()
	defer a.mu.Unlock()
	return protocol.NodeStatus{Total: simulatedRoom, Free: a.free, Stacks: []string{protocol.DefaultStack}, Usage: &protocol.NodeUsage{Cores: 16}}
}

// simulatedOrder is as much of a start message as is needed.
type simulatedOrder struct {
	protocol.Instance
	Name   string          `json:"name"`
	Limits protocol.Limits `json:"limits"`
}

func (a *simulatedAgent) start(order simulatedOrder, _ string) {
	id := make([]byte, 16)
	rand.Read(id)
	name := order.Instance
	name.ID = hex.EncodeToString(id)
	a.mu.Lock()
	at := len(a.instances)
	a.free.MemoryMB, a.free.DiskMB = a.free.MemoryMB-order.Limits.MemoryMB, a.free.DiskMB-order.Limits.DiskMB
	a.instances = append(a.instances, protocol.InstanceStatus{Instance: name})
	a.endpoints = append(a.endpoints, protocol.Endpoint{
		ID: name.ID, App: order.App, Name: order.Name, Index: name.Index, Web: true,
		Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(61001+at)),
	})
	a.encodedInstances, a.encodedEndpoints = append(a.encodedInstances, nil), append(a.encodedEndpoints, nil)
	a.counts[order.App]++
	a.moveLocked(at, protocol.Starting)
	a.mu.Unlock()
	time.AfterFunc(simulatedStart, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.fleet.running.Add(1)
		a.moveLocked(at, protocol.Running)
	})
}

func (a *simulatedAgent) moveLocked(at int, state protocol.State) {
	a.instances[at].State, a.instances[at].Since, a.endpoints[at].Routed = state, protocol.At(time.Now()), state == protocol.Running
	a.encodedInstances[at], a.encodedEndpoints[at] = encoded(a.instances[at]), encoded(a.endpoints[at])
	a.sendEndpoints(false, a.encodedEndpoints[at])
	a.session.Note(a.instances[at])
	if a.lagging.CompareAndSwap(false, true) {
		time.AfterFunc(a.session.Lag(), func() { a.lagging.Store(false); a.heartbeat() })
	}
}

func encoded(message any) []byte {
	text, _ := json.Marshal(message) // plain data
	return text
}

func (a *simulatedAgent) send(subject string, header nats.Header, body []byte) {
	_ = a.bus.PublishMsg(&nats.Msg{Subject: subject, Data: body, Header: header}) // the run may be over
}

func (a *simulatedAgent) advertise(subjects ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	advert := encoded(protocol.Advert{
		ID: a.id, IP: "127.0.0.1", Stacks: []string{protocol.DefaultStack}, AppCounts: a.counts,
		MemoryMB: float64(a.free.MemoryMB), DiskMB: new(float64(a.free.DiskMB)),
	})
	for _, subject := range subjects {
		a.send(subject, a.session.Header(), advert)
	}
}

func (a *simulatedAgent) heartbeat() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send(protocol.SubjectHeartbeat, a.session.Header(), fmt.Appendf(nil, `{"dea":%q,"droplets":[%s]}`, a.id, bytes.Join(a.encodedInstances, []byte(","))))
}

func (a *simulatedAgent) listEndpoints() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sendEndpoints(true, bytes.Join(a.encodedEndpoints, []byte(",")))
}

func (a *simulatedAgent) sendEndpoints(whole bool, list []byte) {
	a.send(protocol.SubjectEndpoints, nil, fmt.Appendf(nil, `{"dea":%q,"whole":%t,"endpoints":[%s],"stale_seconds":30}`, a.id, whole, list))
}
