package instance

import (
	"sync"
	"time"

	"dea/internal/container"
	"dea/internal/protocol"
)

// sampler keeps what can only be told by comparing two moments.
type sampler struct {
	mu    sync.Mutex
	at    time.Time
	total time.Duration
	share float64 // of a core, between the last two samples

	memoryKills [2]uint64 // at the sample before last, and at the last
}

// Sample is to be called every few seconds.
func (in *Instance) Sample() {
	in.cpuShare()
	if box := in.files.Load(); box != nil {
		s := &in.sampler
		s.mu.Lock()
		s.memoryKills = [2]uint64{s.memoryKills[1], box.MemoryKills()}
		s.mu.Unlock()
		in.watchLimits(box)
	}
}

// killedForMemoryLately spares a child that the limit killed long ago the blame for the app's exit.
func (in *Instance) killedForMemoryLately() bool {
	in.sampler.mu.Lock()
	defer in.sampler.mu.Unlock()
	box := in.files.Load()
	return box != nil && box.MemoryKills() > in.sampler.memoryKills[0]
}

// excuseMemoryKills is for when a guest has ended. It says whether the limit killed anything since the guest began,
// and spares the app the blame.
func (in *Instance) excuseMemoryKills(box *container.Container, before uint64) bool {
	kills := box.MemoryKills()
	if kills == before {
		return false
	}
	in.sampler.mu.Lock()
	defer in.sampler.mu.Unlock()
	in.sampler.memoryKills = [2]uint64{kills, kills}
	return true
}

func (in *Instance) cpuShare() float64 {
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
	usage := protocol.Usage{Time: time.Now().Format(protocol.TimeLayout), CPU: in.cpuShare()}
	if box := in.files.Load(); box != nil {
		usage.Memory, _ = box.MemoryInUse()
		usage.Disk, _ = box.DiskInUse()
	}
	return usage
}
