package dea

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"dea/dea/instance"
	"dea/internal/protocol"
)

type varz struct {
	protocol.Component
	Cores       int              `json:"num_cores"`
	MemoryKB    int              `json:"mem"`
	CPU         float64          `json:"cpu"` // percent of a core, over the agent's life, as ps gives it
	MemoryUsed  uint64           `json:"mem_used_bytes"`
	MemoryFree  uint64           `json:"mem_free_bytes"`
	Load        float64          `json:"cpu_load_avg"`
	LogCounts   map[string]int64 `json:"log_counts"`
	Stacks      []string         `json:"stacks"`
	CanStage    int              `json:"can_stage"`
	Stagers     int              `json:"reservable_stagers"`
	MemoryRatio float64          `json:"available_memory_ratio"`
	DiskRatio   float64          `json:"available_disk_ratio"`
	PoolReady   int              `json:"pool_ready"` // ours

	Instances map[protocol.AppID]map[string]*instance.Record `json:"instance_registry"`
}

func (s *statusServer) varz() varz {
	free, total := s.capacity.free(), s.capacity.total()
	v := varz{
		Component: s.component(), Cores: runtime.NumCPU(), Stacks: s.node.Stacks.Names(), PoolReady: s.node.Containers.Ready(),
		LogCounts:   s.logCounts.snapshot(),
		MemoryRatio: float64(max(free.memoryMB, 0)) / float64(max(total.memoryMB, 1)),
		DiskRatio:   float64(max(free.diskMB, 0)) / float64(max(total.diskMB, 1)),
		Instances:   map[protocol.AppID]map[string]*instance.Record{},
	}
	v.Credentials = nil
	if s.config.Staging.Enabled && !s.announcer.saidGoodbye() {
		need := s.stager.Limits(protocol.StagingRequest{})
		v.Stagers = max(min(free.memoryMB/need.MemoryMB, free.diskMB/need.DiskMB), 0)
		v.CanStage = min(v.Stagers, 1)
	}
	for _, record := range s.instances.records() {
		if v.Instances[record.App] == nil {
			v.Instances[record.App] = map[string]*instance.Record{}
		}
		v.Instances[record.App][record.ID] = record
	}
	v.readProc(time.Since(s.began))
	return v
}

// readProc leaves at zero what it cannot read.
func (v *varz) readProc(uptime time.Duration) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return
	}
	if self, err := proc.Self(); err == nil {
		stat, _ := self.Stat()
		v.MemoryKB, v.CPU = stat.ResidentMemory()>>10, 100*stat.CPUTime()/uptime.Seconds()
	}
	if memory, _ := proc.Meminfo(); memory.MemTotalBytes != nil && memory.MemAvailableBytes != nil {
		v.MemoryUsed, v.MemoryFree = *memory.MemTotalBytes-*memory.MemAvailableBytes, *memory.MemAvailableBytes
	}
	if load, err := proc.LoadAvg(); err == nil {
		v.Load = load.Load1
	}
}

var logLevels = [...]slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError}

// logCounts is how many lines were logged at each of logLevels.
type logCounts [len(logLevels)]atomic.Int64

func (c *logCounts) snapshot() map[string]int64 {
	counts := map[string]int64{}
	for i, level := range logLevels {
		counts[strings.ToLower(level.String())] = c[i].Load()
	}
	return counts
}

type countingHandler struct {
	slog.Handler
	counts *logCounts
}

func (h countingHandler) Handle(ctx context.Context, record slog.Record) error {
	if i := slices.Index(logLevels[:], record.Level); i >= 0 {
		h.counts[i].Add(1)
	}
	return h.Handler.Handle(ctx, record)
}

func (h countingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return countingHandler{h.Handler.WithAttrs(attrs), h.counts}
}
