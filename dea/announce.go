package dea

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"dea/dea/instance"
	"dea/internal/protocol"
	"dea/internal/version"
	"dea/internal/wait"
)

// announcer says, on timers and after changes, what the node has and runs.
type announcer struct {
	*Agent
	changed chan struct{}      // a heartbeat is due
	freed   chan struct{}      // an advert is due
	routers chan time.Duration // a round of registrations is due, with the interval that a router asked for

	beatSoon, advertiseSoon lagged // changed and freed, for what our own controller is told sooner

	advertising sync.Mutex // so that no advert follows the goodbye
	gone        atomic.Bool
}

// evacuationBeat is the longest wait between heartbeats once the agent has said goodbye.
const evacuationBeat = 5 * time.Second

func newAnnouncer(a *Agent) *announcer {
	n := &announcer{Agent: a, changed: make(chan struct{}, 1), freed: make(chan struct{}, 1), routers: make(chan time.Duration, 16)}
	n.beatSoon.wake, n.advertiseSoon.wake = n.changed, n.freed
	return n
}

// greet is the end of the boot.
func (n *announcer) greet(inbox string) {
	n.config.Bus.SetReconnectHandler(func(*nats.Conn) {
		n.member.greet()
		wait.Nudge(n.changed)
		wait.Nudge(n.freed)
		wait.Nudge(n.endpoints.due)
		n.registerSoon(0)
	})
	n.registerAll()
	if err := n.config.Bus.Ask(protocol.SubjectRouterGreet, inbox, protocol.Empty{}); err != nil {
		n.config.Log.Warn("routers not greeted", "error", err)
	}
	n.config.Bus.Send(protocol.SubjectHello, n.hello())
	n.member.greet()
	n.beat()
	n.advertiseBoth()
}

func (n *announcer) run(ctx context.Context) {
	intervals := n.config.Intervals
	var running sync.WaitGroup
	running.Go(func() { n.endpoints.run(ctx) })
	running.Go(func() { n.member.Run(ctx) })
	running.Go(func() { n.member.machine.Run(ctx) })
	running.Go(func() { repeat(ctx, n.freed, n.advertiseBoth, func() time.Duration { return intervals.Advertise }) })
	running.Go(func() {
		repeat(ctx, n.changed, n.beat, func() time.Duration {
			if n.saidGoodbye() {
				return min(intervals.Heartbeat, evacuationBeat)
			}
			return intervals.Heartbeat
		})
	})
	defer running.Wait()
	for interval := intervals.RouterRegister; ; n.registerAll() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		case asked := <-n.routers:
			if asked > 0 {
				interval = min(intervals.RouterRegister, asked)
			}
		}
	}
}

// repeat sends when woken, and after a quiet interval. It rests twenty times as long as a send took, so a short
// message goes at once, and a burst of changes on a full node is coalesced.
func repeat(ctx context.Context, wake <-chan struct{}, send func(), interval func() time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(interval()):
		}
		began := time.Now()
		send()
		if rest := min(20*time.Since(began), 100*time.Millisecond); rest > 2*time.Millisecond {
			time.Sleep(rest)
		}
	}
}

// offline spares the buffer that holds exits and unregisters while NATS is away. What is skipped goes on its return.
func (n *announcer) offline() bool { return !n.config.Bus.IsConnected() }

func (n *announcer) beat() {
	if n.offline() {
		return
	}
	beat := protocol.Heartbeat{Agent: n.ID(), Prod: n.config.OnlyProductionApps, Instances: []protocol.InstanceStatus{}}
	for _, in := range n.instances.all() {
		// Waiting out a change's hooks keeps a heartbeat from overtaking the routes and the exit that go with it.
		in.Settled(func(record *instance.Record) {
			if record.Live() || record.State == protocol.Crashed {
				beat.Instances = append(beat.Instances, record.Status())
			}
		})
	}
	n.member.sendOriginal(protocol.SubjectHeartbeat, beat)
}

func (n *announcer) roomFreed() {
	n.roomChanged()
	n.beatSoon.nudge(n.member.Lag())
}

func (n *announcer) roomChanged() {
	n.member.Touch()
	n.advertiseSoon.nudge(n.member.Lag())
}

// offered is the free room, and none on an unhealthy node: the original protocol has no other way to turn work away.
func (n *announcer) offered() resources {
	if n.member.machine.Unhealthy() != "" {
		return resources{}
	}
	return n.capacity.free()
}

// advertiseAll returns once controllers of both kinds have been told of the room.
func (n *announcer) advertiseAll() {
	n.member.Beat()
	n.advertiseBoth()
}

func (n *announcer) advertiseBoth() {
	n.advertise(protocol.SubjectAdvertise)
	n.advertise(protocol.SubjectStagingAdvertise)
}

func (n *announcer) advertise(subject string) {
	n.advertising.Lock()
	defer n.advertising.Unlock()
	if n.offline() || n.saidGoodbye() || subject == protocol.SubjectStagingAdvertise && !n.config.Staging.Enabled {
		return
	}
	free := n.offered()
	n.member.sendOriginal(subject, protocol.Advert{
		ID: n.ID(), IP: n.config.LocalIP.String(), Prod: n.config.OnlyProductionApps, Stacks: n.member.readStacks(),
		MemoryMB: float64(max(free.memoryMB, 0)), DiskMB: new(float64(max(free.diskMB, 0))),
		AppCounts: appCounts(n.instances.records()), Placement: protocol.Placement{Zone: n.config.Zone},
	})
}

func (n *announcer) saidGoodbye() bool { return n.gone.Load() }

// goodbye ends the adverts and the taking of work.
func (n *announcer) goodbye() {
	n.instances.admitting.Lock()
	defer n.instances.admitting.Unlock()
	n.advertising.Lock()
	defer n.advertising.Unlock()
	n.gone.Store(true)
	n.member.Beat()
	n.config.Bus.Send(protocol.SubjectShutdown, protocol.Shutdown{
		ID: n.ID(), IP: n.config.LocalIP.String(), Version: version.Current, AppCounts: appCounts(n.instances.records()),
	})
	wait.Nudge(n.changed)
}

// finish sends the last messages, after run has returned.
func (n *announcer) finish() {
	n.member.Beat()
	n.beat()
	n.routeDirectory(protocol.SubjectUnregister)
	if err := n.config.Bus.FlushTimeout(2 * time.Second); err != nil {
		n.config.Log.Warn("the last messages may not have reached NATS", "error", err)
	}
}

// registerSoon also takes the seconds between rounds that a router asks for, or 0.
func (n *announcer) registerSoon(seconds float64) {
	const shortest, longest = 0.1, 3600
	var interval time.Duration
	if seconds > 0 {
		interval = time.Duration(min(max(seconds, shortest), longest) * float64(time.Second))
	}
	select {
	case n.routers <- interval:
	default: // rounds enough are due
	}
}

func (n *announcer) registerAll() {
	if n.offline() {
		return
	}
	for _, in := range n.instances.all() {
		// Sent in step with the instance's changes, a refresh cannot follow its unregister.
		in.Settled(func(record *instance.Record) {
			if record.Routed() && len(record.URIs) > 0 {
				n.config.Bus.Send(protocol.SubjectRegister, n.registration(record, record.URIs))
			}
		})
	}
	n.routeDirectory(protocol.SubjectRegister)
}

func (n *announcer) registration(record *instance.Record, uris []string) protocol.Registration {
	return protocol.Registration{
		Agent: n.ID(), App: record.App, URIs: listed(uris), Host: n.config.LocalIP.String(), Port: record.Port,
		Tags:       map[string]string{"component": fmt.Sprint("dea-", n.config.Index)},
		InstanceID: record.PrivateID, InstanceIndex: strconv.Itoa(record.Index), Protocol: record.RouteProtocol,
	}
}

func (n *announcer) routeDirectory(subject string) {
	if host := n.directoryHost(); host != "" {
		n.config.Bus.Send(subject, protocol.Registration{
			URIs: []string{host}, Host: n.config.LocalIP.String(), Port: n.directory.V2Port(),
			Tags: map[string]string{"component": fmt.Sprint("directory-server-", n.config.Index)},
		})
	}
}
