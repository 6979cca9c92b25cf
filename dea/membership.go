package dea

import (
	"cmp"
	"encoding/json"
	"os"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"dea/dea/instance"
	"dea/dea/machine"
	"dea/internal/membership"
	"dea/internal/protocol"
	"dea/internal/version"
	"dea/internal/wait"
)

// member is the agent as a controller of ours knows it.
type member struct {
	*membership.Session
	agent   *Agent
	machine *machine.Watch

	stacks             atomic.Pointer[[]string] // as last advertised, which spares each heartbeat a look at the disk
	starting, stopping atomic.Int64
	maxStarts          atomic.Int64
}

func newMember(a *Agent) *member {
	m, cfg := &member{agent: a}, a.config
	m.stacks.Store(new([]string))
	host, _ := os.Hostname() // with no name, a node goes by its id
	m.Session = membership.New(membership.Config{
		ID: a.ID(), Status: m.status, Apply: m.apply, Send: m.send, Log: cfg.Log,
		Facts: protocol.NodeFacts{
			Name: cmp.Or(cfg.Name, host), IP: cfg.LocalIP.String(), Version: version.Current, Zone: cfg.Zone,
			Labels: cfg.Labels, Stages: cfg.Staging.Enabled,
		},
	})
	m.machine = machine.New(machine.Config{
		Health: cfg.Health, DataDir: cfg.Install.Work, RunDir: cfg.Install.RunDir, Changed: a.announcer.roomChanged, Log: cfg.Log,
	})
	return m
}

func (m *member) send(subject string, message any) {
	if !m.agent.announcer.offline() {
		m.agent.config.Bus.Send(subject, message)
	}
}

// greet is for whenever a controller may have come or changed.
func (m *member) greet() {
	m.readStacks()
	m.Greet()
}

func (m *member) readStacks() []string {
	names := m.agent.node.Stacks.Names()
	m.stacks.Store(&names)
	return names
}

func (m *member) status() protocol.NodeStatus {
	total, free := m.agent.capacity.total(), m.agent.capacity.free()
	return protocol.NodeStatus{
		Total: protocol.Room{MemoryMB: total.memoryMB, DiskMB: total.diskMB}, Free: protocol.Room{MemoryMB: free.memoryMB, DiskMB: free.diskMB},
		Stacks: *m.stacks.Load(), Stopping: int(m.stopping.Load()), Leaving: m.agent.announcer.saidGoodbye(),
		Unhealthy: m.machine.Unhealthy(), Usage: m.machine.Usage(),
	}
}

func (m *member) apply(limits protocol.NodeLimits) {
	m.agent.config.Log.Info("the controller sets the node's limits", "memory_mb", limits.MemoryMB, "disk_mb", limits.DiskMB, "max_starts", limits.MaxStarts)
	m.agent.capacity.override(resources{limits.MemoryMB, limits.DiskMB})
	m.maxStarts.Store(int64(limits.MaxStarts))
	wait.Nudge(m.agent.announcer.freed)
}

func (m *member) startsFull() bool {
	limit := m.maxStarts.Load()
	return limit > 0 && m.starting.Load() >= limit
}

func (m *member) noteChange(_ *instance.Instance, change instance.Change) {
	before, after := change.Before, change.After
	if before.State == after.State && before.Version == after.Version {
		return
	}
	m.count(before.State, -1)
	m.count(after.State, 1)
	switch {
	case after.State == protocol.Crashed && (before.State != protocol.Resuming || before.Ending == nil):
		m.NoteCrash(after.Status())
	case after.Live() || after.State == protocol.Crashed:
		m.Note(after.Status())
	default:
		m.Drop(after.ID)
	}
}

func (m *member) count(state protocol.State, by int64) {
	switch state {
	case protocol.Starting:
		m.starting.Add(by)
	case protocol.Stopping:
		m.stopping.Add(by)
	}
}

// sendOriginal sends an advert or a heartbeat of the original protocol.
func (m *member) sendOriginal(subject string, message any) {
	body, _ := json.Marshal(message) // plain data
	if err := m.agent.config.Bus.PublishMsg(&nats.Msg{Subject: subject, Data: body, Header: m.Header()}); err != nil {
		m.agent.config.Log.Error("message not sent", "subject", subject, "error", err)
	}
}

// lagged nudges a channel after a delay, within which further nudges count as one.
type lagged struct {
	wake  chan<- struct{}
	armed atomic.Bool
}

func (l *lagged) nudge(delay time.Duration) {
	if delay == 0 {
		wait.Nudge(l.wake)
	} else if l.armed.CompareAndSwap(false, true) {
		time.AfterFunc(delay, func() {
			l.armed.Store(false)
			wait.Nudge(l.wake)
		})
	}
}
