// Package dea is the agent: it serves the DEA's NATS subjects, accounts for the node's capacity, and runs instances
// and stagings. It needs no controller of ours. docs/protocol.md is its contract.
//
// Instances survive the agent's death, and the next agent adopts them; stagings do not.
package dea

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/dea/config"
	"dea/dea/instance"
	"dea/directory"
	"dea/internal/bus"
	"dea/internal/container"
	"dea/internal/droplet"
	"dea/internal/install"
	"dea/internal/network"
	"dea/internal/protocol"
	"dea/internal/stack"
	"dea/stager"
)

// Config is an agent's settings, and its place among the other parts.
type Config struct {
	config.Config
	Install  *install.Install
	ToolsDir string           // where dea-init is installed
	Closed   []netip.AddrPort // the platform's other listeners, which no egress rule opens
	Guarded  []netip.AddrPort // the registry's, which only an app that asks for it reaches
	Bus      *bus.Bus
	Log      *slog.Logger

	DirectoryLog *slog.Logger
}

// Agent is one node's.
type Agent struct {
	config    Config
	identity  identity
	began     time.Time
	logCounts logCounts

	node      *instance.Node
	stager    *stager.Stager
	directory *directory.Server
	status    *statusServer
	saved     *savedState
	resumable []resumable

	instances *registry
	stagings  *stagings
	capacity  *ledger
	announcer *announcer
	endpoints *endpointList
	member    *member
	collector *collector
	metrics   agentMetrics

	work       context.Context // ends when the agent lets go of its instances
	working    sync.WaitGroup
	evacuation chan struct{}
	shutdown   chan struct{}
}

type resumable struct {
	record instance.Record
	box    *container.Container
}

// New opens the node and adopts its containers. Run must follow, since it is what closes them.
func New(cfg Config) (_ *Agent, err error) {
	a := &Agent{config: cfg, began: time.Now(), instances: newRegistry(), stagings: newStagings(), evacuation: make(chan struct{}, 1)}
	cfg.Log = slog.New(countingHandler{cfg.Log.Handler(), &a.logCounts})
	a.config.Log = cfg.Log
	if err := a.findLocalIP(); err != nil {
		return nil, err
	}
	dir := cfg.Install.Dir
	if a.identity, err = loadIdentity(cfg.Install.Work, cfg.Log); err != nil {
		return nil, err
	}
	capacity, err := cfg.Resources.Capacity(dir)
	if err != nil {
		return nil, err
	}
	a.capacity, a.announcer = newLedger(capacity), newAnnouncer(a)
	a.endpoints, a.member, a.shutdown = newEndpointList(a), newMember(a), make(chan struct{}, 1)
	if a.collector, err = newCollector(a); err != nil {
		return nil, err
	}
	a.node = &instance.Node{
		IP: a.config.LocalIP, Limits: cfg.Instance, Scripts: cfg.Hooks, HealthTimeout: cfg.DefaultHealthCheckTimeout,
		Hooks: a.hooks(), Collect: a.collector.addInstance, Log: cfg.Log,
	}
	if err := a.listen(); err != nil {
		return nil, err
	}
	if a.node.Stacks, err = stack.Open(dir, cfg.Stacks); err != nil {
		return nil, err
	}
	if a.node.Droplets, err = droplet.Open(droplet.Config{
		Dir: filepath.Join(cfg.Install.Work, "droplets"), BlockThreshold: cfg.CrashBlockUsageRatioThreshold, InodeThreshold: cfg.CrashInodeUsageRatioThreshold,
	}); err != nil {
		return nil, err
	}
	if err := a.openContainers(); err != nil {
		return nil, err
	}
	if a.stager, err = stager.New(stager.Config{
		Containers: a.node.Containers, Stacks: a.node.Stacks, Droplets: a.node.Droplets, Dir: filepath.Join(cfg.Install.Work, "staging"), Logger: cfg.Log,
		Timeout: cfg.Staging.Timeout, MemoryMB: cfg.Staging.MemoryMB, DiskMB: cfg.Staging.DiskMB, Inodes: cfg.Staging.Inodes,
		CPUShares: cfg.Staging.CPUShares, Env: cfg.Staging.Environment, Certificates: cfg.Staging.Certificates, Egress: cfg.Staging.Egress,
	}); err != nil {
		return nil, errors.Join(err, a.node.Containers.Leave())
	}
	a.metrics = newAgentMetrics(a)
	return a, nil
}

// ID names the agent in subjects and messages. It is kept across restarts.
func (a *Agent) ID() string { return a.identity.ID }

// findLocalIP takes the address from which we reach NATS, since the routers are wherever that is.
func (a *Agent) findLocalIP() error {
	if !a.config.LocalIP.IsValid() {
		local, _ := netip.ParseAddrPort(a.config.Bus.LocalAddr())
		switch addr := local.Addr().Unmap(); {
		case addr.Is4():
			a.config.LocalIP = addr
		case addr.IsLoopback(), !addr.IsValid(): // ::1, or a server in this process
			a.config.LocalIP = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		default:
			return errors.New("NATS is reached over IPv6, and instances need an IPv4 address: set local_ip")
		}
	}
	return network.CheckLocalIP(a.config.LocalIP)
}

func (a *Agent) localAddr(port int) string {
	return net.JoinHostPort(a.config.LocalIP.String(), strconv.Itoa(port))
}

// directoryHost is the name under which the routers know our directory server, or "" without a domain.
func (a *Agent) directoryHost() string {
	if a.config.Domain == "" {
		return ""
	}
	return strings.ReplaceAll(a.identity.ID, "-", "") + "." + a.config.Domain
}

func (a *Agent) listen() (err error) {
	settings := a.config.DirectoryServer
	var base string
	if host := a.directoryHost(); host != "" {
		base = settings.Protocol + "://" + host
		if settings.RouterPort != 0 {
			base += fmt.Sprintf(":%d", settings.RouterPort)
		}
	}
	if a.directory, err = directory.New(directory.Config{
		V1Addr: a.localAddr(settings.V1Port), V2Addr: a.localAddr(settings.V2Port), BaseURL: base, Key: a.identity.Key, RetiredKeys: a.identity.Retired,
		IdleTimeout: settings.StreamingTimeout, Instance: a.instanceFiles, Task: a.taskFiles, Log: a.config.DirectoryLog,
	}); err != nil {
		return err
	}
	a.status, err = newStatusServer(a)
	return err
}

// The disk that is made ahead is the quota that Cloud Foundry and our controller give by default.
const usualDiskMB, usualMemoryMB = 1024, 1024

func (a *Agent) openContainers() (err error) {
	var records []instance.Record
	if a.saved, records, err = openSavedState(a.config.Install, a.config.Log); err != nil {
		return err
	}
	var handles []container.Handle
	for _, record := range records {
		if record.Container != nil {
			handles = append(handles, *record.Container)
		}
	}
	closed := a.config.Closed
	for _, port := range []uint16{a.directory.V1Port(), a.directory.V2Port(), a.status.port()} {
		closed = append(closed, netip.AddrPortFrom(a.config.LocalIP, port))
	}
	var binds []container.BindMount
	for _, bind := range a.config.BindMounts {
		binds = append(binds, container.BindMount(bind))
	}
	runtime, adopted, err := container.Open(container.Config{
		Install: a.config.Install, Stacks: a.node.Stacks, ToolsDir: a.config.ToolsDir, BindMounts: binds, Log: a.config.Log,
		Network:    network.Config{LocalIP: a.config.LocalIP, Closed: closed, Guarded: a.config.Guarded},
		PoolSize:   a.config.PoolSize,
		PoolLimits: a.node.ContainerLimits(protocol.Limits{MemoryMB: usualMemoryMB, DiskMB: usualDiskMB}),
	}, handles)
	if err != nil {
		return err
	}
	a.node.Containers = runtime
	for _, record := range records {
		saved := resumable{record: record}
		if record.Container != nil {
			saved.box, adopted = adopted[0], adopted[1:]
		}
		a.resumable = append(a.resumable, saved)
	}
	return nil
}
