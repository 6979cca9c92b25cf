// Package config owns dea.yml: its keys from both eras of the original DEA and ours, their defaults and their checks,
// the capacity that follows from them, and the logger. A Config is plain data, safe to share once it is loaded.
package config

import (
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"dea/internal/protocol"
	"dea/internal/stack"
)

// Config is an agent's settings. Its paths are absolute.
type Config struct {
	BaseDir     string
	NATSServers []string   // nats_servers and nats_uri; they may hold passwords
	LocalIP     netip.Addr // the zero value means that the agent finds its address
	Domain      string
	Name        string // empty means the host's
	Zone        string
	Labels      protocol.Labels
	Index       int
	PIDFilename string // empty means no pid file
	PoolSize    int

	Logging         Logging
	Health          Health
	Status          Status
	DirectoryServer DirectoryServer
	Resources       Resources
	Intervals       Intervals
	Instance        Instance
	Staging         Staging
	Stacks          []stack.Spec
	BindMounts      []BindMount
	Hooks           Hooks

	OnlyProductionApps        bool
	DefaultHealthCheckTimeout time.Duration
	// EvacuationTimeout is evacuation_bail_out_time_in_seconds, or else 2013's evacuation_delay_secs.
	EvacuationTimeout time.Duration

	CrashLifetime time.Duration
	// Crashes are reaped early while the data folder's filesystem is fuller than these, from 0 to 1.
	CrashBlockUsageRatioThreshold, CrashInodeUsageRatioThreshold float64
}

// Status is the server of /varz and /healthz. The agent picks what is zero at random.
type Status struct {
	Port           int
	User, Password string
}

// DirectoryServer serves instances' files.
type DirectoryServer struct {
	V1Port, V2Port   int    // 0 picks a free one
	RouterPort       int    // of signed URLs under the domain; 0 is the protocol's own
	Protocol         string // of signed URLs: http, or https where the router has TLS
	StreamingTimeout time.Duration
	Logging          *Logging // nil means the agent's logger
}

// Intervals are the periods of the agent's announcements.
type Intervals struct {
	Heartbeat, Advertise, RouterRegister time.Duration
}

// Instance holds the limits that a start message does not give.
type Instance struct {
	MemoryToCPUShareRatio, MinCPUShares, MaxCPUShares int
	Processes, Inodes                                 int
}

// CPUShares is the weight of an instance with this much memory.
func (i Instance) CPUShares(memoryMB int) int {
	return min(max(memoryMB/i.MemoryToCPUShareRatio, i.MinCPUShares), i.MaxCPUShares)
}

// Staging is what every staging gets.
type Staging struct {
	Enabled           bool
	Timeout           time.Duration
	MemoryMB, DiskMB  int // the least that a staging gets
	Inodes, CPUShares int
	Environment       []string // NAME=value, by name; it may hold secrets
	Certificates      []byte   // PEM, to trust beside the stack's own
	Egress            []protocol.EgressRule
}

// BindMount puts a host path in every container.
type BindMount struct {
	Source, Destination string
	Writable            bool
}

// Hooks are shell text, to run in an instance's container. Load reads the four scripts' files.
type Hooks struct {
	BeforeStart, AfterStart, BeforeStop, AfterStop string
	PostSetup                                      string // runs in the app's own shell, after .profile.d
}

// Default is the settings of an empty file.
func Default() Config {
	return Config{
		Zone:            "default",
		PoolSize:        50,
		Logging:         Logging{Level: slog.LevelInfo},
		Health:          Health{Interval: 30 * time.Second, Timeout: 30 * time.Second},
		DirectoryServer: DirectoryServer{Protocol: "http", StreamingTimeout: time.Minute},
		Intervals:       Intervals{Heartbeat: 10 * time.Second, Advertise: 5 * time.Second, RouterRegister: 20 * time.Second},
		Instance:        Instance{MemoryToCPUShareRatio: 8, MinCPUShares: 1, MaxCPUShares: 256, Processes: 512, Inodes: 200_000},
		Staging:         Staging{Enabled: true, Timeout: 15 * time.Minute, MemoryMB: 1024, DiskMB: 2048, Inodes: 200_000, CPUShares: 512},

		DefaultHealthCheckTimeout:     time.Minute,
		EvacuationTimeout:             10 * time.Minute,
		CrashLifetime:                 time.Hour,
		CrashBlockUsageRatioThreshold: 0.8,
		CrashInodeUsageRatioThreshold: 0.8,
	}
}

// CheckStandalone says what an agent lacks that runs alone, where no flag stands in for a key.
func (c Config) CheckStandalone() error {
	var missing []error
	if c.BaseDir == "" {
		missing = append(missing, errors.New("base_dir is missing: add a line such as base_dir: /var/lib/dea"))
	}
	if len(c.NATSServers) == 0 {
		missing = append(missing, errors.New(`nats_servers is missing: add a line such as nats_servers: ["nats://127.0.0.1:4222"]`))
	}
	return errors.Join(missing...)
}
