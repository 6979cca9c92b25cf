package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Resources is what the file says of capacity. Zero means not given.
type Resources struct {
	MemoryMB, DiskMB                             int
	MemoryOvercommitFactor, DiskOvercommitFactor float64
}

// Capacity is what instances and stagings may reserve in all, overcommit included.
type Capacity struct{ MemoryMB, DiskMB int }

const (
	megabyte = 1 << 20

	// A tenth of what is detected stays with the host and the agent, and no less than this.
	minMemoryReserveMB = 256
	minDiskReserveMB   = 512

	// A limit is a ceiling that few apps reach. A small machine offers up to twice its memory, but no more than
	// this, so that an app of the default 1 GB can be staged and replaced while it runs.
	smallMachineMB = 4096
	// A disk is a sparse file, which takes only the room that is written.
	sparseDiskFactor = 2
)

// Capacity gives what is configured, and detects the rest. dataDir must exist.
func (r Resources) Capacity(dataDir string) (Capacity, error) {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return Capacity{}, fmt.Errorf("measure the machine's memory: %w", err)
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dataDir, &disk); err != nil {
		return Capacity{}, fmt.Errorf("measure the free space in %s: %w", dataDir, err)
	}
	memory := min(machine.Totalram*uint64(machine.Unit), cgroupMemoryLimit(os.DirFS("/")))
	return r.capacityOf(int(memory/megabyte), int(disk.Bavail*uint64(disk.Frsize)/megabyte)), nil
}

func (r Resources) capacityOf(memoryMB, freeDiskMB int) Capacity {
	memory, memoryFactor := r.MemoryMB, cmp.Or(r.MemoryOvercommitFactor, 1)
	if memory == 0 {
		memory = lessReserve(memoryMB, minMemoryReserveMB)
		if r.MemoryOvercommitFactor == 0 && memory < smallMachineMB {
			memory = min(2*memory, smallMachineMB)
		}
	}
	disk, diskFactor := r.DiskMB, cmp.Or(r.DiskOvercommitFactor, 1)
	if disk == 0 {
		disk, diskFactor = lessReserve(freeDiskMB, minDiskReserveMB), cmp.Or(r.DiskOvercommitFactor, sparseDiskFactor)
	}
	return Capacity{int(math.Round(float64(memory) * memoryFactor)), int(math.Round(float64(disk) * diskFactor))}
}

func lessReserve(totalMB, minReserveMB int) int {
	return totalMB - min(max(totalMB/10, minReserveMB), totalMB/2)
}

// cgroupMemoryLimit is the lowest limit of this process's group and those above it, in bytes. In a container the
// group's path may name folders that are not mounted, and the limit is then found at the mount's top.
func cgroupMemoryLimit(root fs.FS) uint64 {
	limit := uint64(math.MaxUint64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // with no cgroups there is no limit
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for group = path.Clean("/" + group); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, n)
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}
