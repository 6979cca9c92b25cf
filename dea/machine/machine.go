// Package machine watches the host on a timer of its own: whether its disks take writes, what the operator's script
// says of it, and what it really uses. A Watch is safe for concurrent use, and stores nothing.
package machine

import (
	"cmp"
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"dea/dea/config"
	"dea/internal/protocol"
)

// Config is all required.
type Config struct {
	config.Health
	DataDir, RunDir string
	Changed         func() // is called when a timed check has a new finding
	Log             *slog.Logger
}

// Watch holds the last findings.
type Watch struct {
	config               Config
	room, writes, script atomic.Pointer[string] // what is wrong
	usage                atomic.Pointer[protocol.NodeUsage]

	busySeconds float64 // of all cores, at the last sample
	sampled     time.Time
}

// New checks the disks once. A machine with a script is unhealthy until that has first run.
func New(cfg Config) *Watch {
	w := &Watch{config: cfg}
	w.room.Store(new(""))
	w.writes.Store(new(""))
	w.script.Store(new(""))
	if cfg.Script != "" {
		w.script.Store(new("the health script has not yet finished its first run"))
	}
	w.record(&w.writes, w.checkWrites())
	w.sample()
	return w
}

// Unhealthy says why the machine should get no new work, or is empty. It measures the room afresh, which is one
// system call, so that the news of a start or a build that met a full disk also turns the next one away.
func (w *Watch) Unhealthy() string {
	room := checkRoom(w.config.DataDir, w.config.MinFreeDiskMB)
	w.record(&w.room, room)
	disk, script := cmp.Or(room, *w.writes.Load()), *w.script.Load()
	if disk != "" && script != "" {
		return disk + "; " + script
	}
	return disk + script
}

// Usage is the last sample, or nil if there is none.
func (w *Watch) Usage() *protocol.NodeUsage { return w.usage.Load() }

// Run checks until the context ends.
func (w *Watch) Run(ctx context.Context) {
	ticks := time.NewTicker(w.config.Interval)
	defer ticks.Stop()
	for {
		if w.config.Script != "" {
			if fault := w.runScript(ctx); ctx.Err() == nil && w.record(&w.script, fault) {
				w.config.Changed()
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		w.sample()
		// A write to a failing disk may never return.
		stuck := time.AfterFunc(w.config.Timeout, func() { w.recordWrites("a write to the disk does not return") })
		fault := w.checkWrites()
		stuck.Stop()
		w.recordWrites(fault)
	}
}

func (w *Watch) recordWrites(fault string) {
	if w.record(&w.writes, fault) {
		w.config.Changed()
	}
}

func (w *Watch) record(finding *atomic.Pointer[string], fault string) (changed bool) {
	switch before := *finding.Swap(&fault); {
	case before == fault:
		return false
	case fault == "":
		w.config.Log.Info("a health check passes", "was", before)
	default:
		w.config.Log.Warn("the node is unhealthy, and gets no new work", "cause", fault)
	}
	return true
}

// sample keeps the last figures if it cannot read new ones.
func (w *Watch) sample() {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	memory, memoryErr := proc.Meminfo()
	stat, statErr := proc.Stat()
	var disk unix.Statfs_t
	if memoryErr != nil || statErr != nil || memory.MemTotalBytes == nil || memory.MemAvailableBytes == nil || unix.Statfs(w.config.DataDir, &disk) != nil {
		return
	}
	usage := protocol.NodeUsage{
		MemoryMB: int(*memory.MemTotalBytes / protocol.MB), UsedMemoryMB: int((*memory.MemTotalBytes - *memory.MemAvailableBytes) / protocol.MB),
		DiskMB: megabytes(disk.Blocks, &disk), UsedDiskMB: megabytes(disk.Blocks-disk.Bfree, &disk), Cores: runtime.NumCPU(),
	}
	cpu := stat.CPUTotal
	busy := cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ
	if !w.sampled.IsZero() {
		usage.UsedCores = (busy - w.busySeconds) / time.Since(w.sampled).Seconds()
	}
	w.busySeconds, w.sampled = busy, time.Now()
	w.usage.Store(&usage)
}

func megabytes(blocks uint64, disk *unix.Statfs_t) int {
	return int(blocks * uint64(disk.Frsize) / protocol.MB)
}
