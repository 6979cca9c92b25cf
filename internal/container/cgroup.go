package container

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"

	"dea/internal/protocol"
)

// cgroup is one container's folders, by controller. On v2 there is one, under "".
type cgroup map[string]string

// initThreads is room for dea-init above the app's own limit on processes.
const initThreads = 16

const maxCPUWeight = 10_000

// CgroupVersion is 1 or 2.
func CgroupVersion() int {
	if cgroups.IsCgroup2UnifiedMode() {
		return 2
	}
	return 1
}

// limit writes the files itself, which is four times quicker than libcontainer's Set.
func (g cgroup) limit(limits Limits) error {
	type setting struct {
		controller, file string
		value            uint64
		swap             bool // absent where the kernel does not count swap
	}
	memory, pids, shares := uint64(limits.MemoryMB)*protocol.MB, uint64(limits.Processes+initThreads), uint64(max(limits.CPUShares, 2))
	settings := []setting{
		{"memory", "memory.limit_in_bytes", memory, false},
		{"memory", "memory.memsw.limit_in_bytes", memory, true},
		{"pids", "pids.max", pids, false},
		{"cpu", "cpu.shares", shares, false},
	}
	if CgroupVersion() == 2 {
		settings = []setting{
			{"", "memory.max", memory, false},
			{"", "memory.swap.max", 0, true},
			{"", "pids.max", pids, false},
			// Containers compete only with each other, and the usual conversion would bend their proportions.
			{"", "cpu.weight", min(shares, maxCPUWeight), false},
		}
	}
	for _, s := range settings {
		switch err := cgroups.WriteFile(g[s.controller], s.file, strconv.FormatUint(s.value, 10)); {
		case err == nil, s.swap && errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, fs.ErrNotExist), g[s.controller] == "":
			return fmt.Errorf("there is no %s: enable the kernel's memory, pids and cpu cgroup controllers", s.file)
		default:
			return fmt.Errorf("set the limit %s to %d: %w", s.file, s.value, err)
		}
	}
	return nil
}

func (g cgroup) oomKills() (uint64, error) {
	if CgroupVersion() == 2 {
		return fscommon.GetValueByKey(g[""], "memory.events", "oom_kill")
	}
	return fscommon.GetValueByKey(g["memory"], "memory.oom_control", "oom_kill")
}

func (g cgroup) cpuTime() (time.Duration, error) {
	if CgroupVersion() == 2 {
		micros, err := fscommon.GetValueByKey(g[""], "cpu.stat", "usage_usec")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := fscommon.GetCgroupParamUint(g["cpuacct"], "cpuacct.usage")
	return time.Duration(nanos), err
}

// memoryInUse leaves out the file cache that the kernel would drop first.
func (g cgroup) memoryInUse() (int64, error) {
	dir, usageFile, inactiveKey := g["memory"], "memory.usage_in_bytes", "total_inactive_file"
	if CgroupVersion() == 2 {
		dir, usageFile, inactiveKey = g[""], "memory.current", "inactive_file"
	}
	usage, usageErr := fscommon.GetCgroupParamUint(dir, usageFile)
	inactive, inactiveErr := fscommon.GetValueByKey(dir, "memory.stat", inactiveKey)
	return max(int64(usage)-int64(inactive), 0), errors.Join(usageErr, inactiveErr)
}
