// Package instance is one app instance: its states, and the pipelines that start, watch and stop it. It knows
// nothing of NATS or of saved state; both hang on its hooks.
//
// Every method is safe for concurrent use and, but for Exec and Signal, returns at once. A move happens in the
// caller's goroutine, so the caller sees it; the work that follows from it happens in the instance's own, which is Run.
package instance

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"dea/dea/config"
	"dea/internal/appenv"
	"dea/internal/container"
	"dea/internal/droplet"
	"dea/internal/protocol"
	"dea/internal/stack"
)

// Node is what all of an agent's instances share.
type Node struct {
	Containers    *container.Runtime
	Droplets      *droplet.Store
	Stacks        *stack.Store
	IP            netip.Addr
	Limits        config.Instance
	Scripts       config.Hooks
	HealthTimeout time.Duration // where a message gives none
	Hooks         []Hook
	Collect       func(*Instance) // is given one whose logs are wanted, once they are complete and while Files has them
	Hurry         atomic.Bool     // once set, no stop waits for connections to end
	Log           *slog.Logger
}

// ContainerLimits adds the operator's limits to a message's.
func (n *Node) ContainerLimits(limits protocol.Limits) container.Limits {
	return container.Limits{
		MemoryMB: limits.MemoryMB, DiskMB: limits.DiskMB, FDs: limits.FDs,
		Processes: n.Limits.Processes, Inodes: n.Limits.Inodes, CPUShares: n.Limits.CPUShares(limits.MemoryMB),
	}
}

// Instance is one run of an app's droplet.
type Instance struct {
	node *Node
	log  *slog.Logger

	changing sync.Mutex
	record   atomic.Pointer[Record]

	told     context.Context // ends when the instance is told to stop, or its crash is discarded
	tell     context.CancelCauseFunc
	files    atomic.Pointer[container.Container] // once its home is mounted
	quiet    chan struct{}                       // closed when it will write no more
	launched chan struct{}                       // closed when guests may come; what they read below no longer changes
	oneOff   bool
	troubles troubles
	sampler  sampler

	// These belong to Run.
	order   *protocol.Start // until the launch
	env     []string
	stack   *stack.Stack
	droplet *droplet.Droplet
	box     *container.Container
	app     *container.App
}

func newInstance(node *Node, record Record) *Instance {
	in := &Instance{node: node, quiet: make(chan struct{}), launched: make(chan struct{})}
	in.log = node.Log.With("app", record.App, "index", record.Index, "instance", record.ID)
	in.told, in.tell = context.WithCancelCause(context.Background())
	record.State = protocol.Born
	in.record.Store(&record)
	return in
}

// New makes a BORN instance from a valid message. Start or Refuse comes next, then Run.
func New(node *Node, order protocol.Start) *Instance {
	in := newInstance(node, Record{
		Instance:  protocol.Instance{Partition: order.Partition, App: order.App, Version: order.Version, ID: randomHex(16), Index: *order.Index},
		PrivateID: randomHex(32), Name: order.Name, Process: appenv.LookUp(order.Env, "CF_PROCESS_TYPE"),
		URIs: order.URIs, RouteProtocol: order.RouteProtocol, SHA1: order.SHA1, Limits: order.Limits, LogTicket: order.LogTicket,
		Discovery: Discovery{Name: order.Discovery.Name, Peers: order.Discovery.Peers, Egress: order.Discovery.Egress}, Egress: order.Egress,
		Since: time.Now(), Began: time.Now(),
	})
	in.order = &order
	return in
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	rand.Read(data)
	return hex.EncodeToString(data)
}

// Record is the instance as it is now. It must not be modified.
func (in *Instance) Record() *Record { return in.record.Load() }

// Start admits a new instance.
func (in *Instance) Start() { _ = in.moveTo(protocol.Starting) } // from BORN it cannot fail

// Refuse crashes a new instance.
func (in *Instance) Refuse(description string) {
	in.log.Warn("start refused", "cause", description)
	in.crash(notExited, description)
}

// Stop ends a live instance. The drain is how long its open connections may take.
func (in *Instance) Stop(reason protocol.ExitReason, drain time.Duration) {
	if in.edit(func(r *Record) error { return r.end(protocol.Stopping, Ending{Reason: reason, Status: notExited}) }) == nil {
		in.tell(stopOrder{drain})
	}
}

type stopOrder struct{ drain time.Duration }

func (stopOrder) Error() string { return "the instance was stopped" }

// Evacuate marks a live instance as one to replace. It serves on.
func (in *Instance) Evacuate() {
	_ = in.edit(func(r *Record) error { // one that is already ending needs no replacing
		return r.end(protocol.Evacuating, Ending{Reason: protocol.ReasonEvacuation, Status: notExited})
	})
}

// Update gives a live instance new routes and, unless it is empty, a new version.
func (in *Instance) Update(uris []string, version string) {
	_ = in.edit(func(r *Record) error {
		if !r.Live() {
			return ErrTransition
		}
		r.URIs = uris
		if version != "" {
			r.Version = version
		}
		return nil
	})
}

// Discard lets a crashed instance and its files go.
func (in *Instance) Discard() {
	if in.Record().State == protocol.Crashed {
		in.tell(errors.New("the crash was discarded"))
	}
}

// Discarded says whether this is a crash that is on its way out.
func (in *Instance) Discarded() bool {
	return in.Record().State == protocol.Crashed && in.told.Err() != nil
}

// Files is the container whose home and logs may be read, or nil, and a channel that closes when the logs are complete.
func (in *Instance) Files() (*container.Container, <-chan struct{}) { return in.files.Load(), in.quiet }

// Run does the instance's work. It returns true once nothing is left of the instance. If the context ends first,
// it returns false and leaves a launched app as it is, for the next agent.
func (in *Instance) Run(ctx context.Context) (gone bool) {
	if in.Record().Live() {
		working, cancel := context.WithCancelCause(ctx)
		unhook := context.AfterFunc(in.told, func() { cancel(context.Cause(in.told)) })
		err := in.live(working)
		if working.Err() == nil && in.Record().Live() {
			in.fail(ctx, err)
		}
		unhook()
		cancel(nil)
	}
	if in.Record().State == protocol.Stopping && ctx.Err() == nil {
		in.stop(ctx)
	}
	if ctx.Err() == nil {
		if in.Record().LogTicket != "" && in.node.Collect != nil {
			in.node.Collect(in)
		}
		close(in.quiet)
		select {
		case <-in.told.Done():
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		if in.app != nil {
			in.app.Forget()
		}
		return false
	}
	in.release()
	_ = in.moveTo(protocol.Stopped) // a crash stays one
	return true
}

// live returns why the instance cannot go on.
func (in *Instance) live(ctx context.Context) error {
	if in.oneOff {
		return in.host(ctx)
	}
	if in.app != nil { // an earlier agent launched it
		close(in.launched)
	}
	if !in.Record().Healthy {
		if err := in.start(ctx); err != nil {
			return err
		}
	}
	return in.watch(ctx)
}

func (in *Instance) release() {
	in.files.Store(nil)
	if in.box != nil {
		if err := in.box.Destroy(); err != nil {
			in.log.Error("container not destroyed", "error", err)
		}
	}
	if in.droplet != nil {
		in.droplet.Release()
	}
}
