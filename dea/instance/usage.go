package instance

import (
	"sync"
	"time"

	"dea/internal/protocol"
)

// cpuSampler keeps the share of a core that was used between its last two samples.
type cpuSampler struct {
	mu    sync.Mutex
	at    time.Time
	total time.Duration
	share float64
}

// SampleCPU is to be called every few seconds.
func (in *Instance) SampleCPU() float64 {
	s := &in.sampler
	s.mu.Lock()
	defer s.mu.Unlock()
	const shortest = time.Second // over less, the share is noise
	if box := in.files.Load(); box != nil && time.Since(s.at) >= shortest {
		if total, err := box.CPUTime(); err == nil {
			if !s.at.IsZero() {
				s.share = float64(total-s.total) / float64(time.Since(s.at))
			}
			s.at, s.total = time.Now(), total
		}
	}
	return s.share
}

// Usage is what the instance uses now. A figure that cannot be read, because the instance is ending, is zero.
func (in *Instance) Usage() protocol.Usage {
	usage := protocol.Usage{Time: time.Now().Format(protocol.TimeLayout), CPU: in.SampleCPU()}
	if box := in.files.Load(); box != nil {
		usage.Memory, _ = box.MemoryInUse()
		usage.Disk, _ = box.DiskInUse()
	}
	return usage
}
