package container

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/opencontainers/cgroups"

	"dea/internal/protocol"
)

// Resize changes the memory limit and the CPU weight of a container that runs. If it fails, the old ones hold.
func (c *Container) Resize(memoryMB, cpuShares int) error {
	// cgroup v2 would kill to get under the limit.
	if used, err := c.MemoryInUse(); err != nil {
		return err
	} else if used > int64(memoryMB)*protocol.MB {
		return fmt.Errorf("an instance uses %d MB, which is more than %d MB", used/protocol.MB, memoryMB)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	limits := c.handle.Limits
	limits.MemoryMB, limits.CPUShares = memoryMB, cpuShares
	if err := c.cgroup.relimit(limits); err != nil {
		return errors.Join(err, c.cgroup.relimit(c.handle.Limits))
	}
	c.handle.Limits = limits
	return nil
}

// relimit is limit for a group that has one. On v1 the limit on memory may never pass the one that includes swap.
func (g cgroup) relimit(limits Limits) error {
	if CgroupVersion() == 1 {
		if err := cgroups.WriteFile(g["memory"], "memory.memsw.limit_in_bytes", "-1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return g.limit(limits)
}
