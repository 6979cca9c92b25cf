package container

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/cgroups/manager"
	"golang.org/x/sys/unix"

	"dea/internal/install"
)

// cgroupTree is the group that holds an install's containers.
type cgroupTree struct {
	path string   // as libcontainer takes it; on v1 a relative one is beneath our own
	dirs []string // in every hierarchy, also those of earlier agents, which may have run in other groups
}

func openCgroupTree(in *install.Install) (cgroupTree, error) {
	tree := cgroupTree{path: "dea-" + in.ID}
	if CgroupVersion() == 2 {
		parent, err := delegatedGroup()
		if err != nil {
			return tree, fmt.Errorf("use the delegated cgroup: %w", err)
		}
		tree.path = filepath.Join("/", parent, tree.path)
	}
	group, err := manager.New(&cgroups.Cgroup{Path: tree.path, Resources: &cgroups.Resources{}})
	if err != nil {
		return tree, fmt.Errorf("cgroups are not mounted at /sys/fs/cgroup (%w): mount them", err)
	}
	tree.dirs = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(recordedCgroups(in), maps.Values(group.GetPaths())))))
	return tree, renameio.WriteFile(cgroupsFile(in), []byte(strings.Join(tree.dirs, "\n")), 0o600)
}

func cgroupsFile(in *install.Install) string { return filepath.Join(in.RunDir, "cgroups") }

func recordedCgroups(in *install.Install) []string {
	text, _ := os.ReadFile(cgroupsFile(in)) // the first agent finds none
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// agentLeaf is where the processes of a delegated group move, since a v2 group with children can hold none.
const agentLeaf = "agent"

// groupVariable names another delegated group than our own, by its path from ours.
const groupVariable = "DEA_CGROUP"

// delegatedGroup is the v2 group that we were given, made ready for children, or "" if there is none.
func delegatedGroup() (string, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	group := strings.TrimSuffix(own[""], "/"+agentLeaf)
	named := os.Getenv(groupVariable)
	group = filepath.Join(group, named)
	if dir := filepath.Join(fs2.UnifiedMountpoint, group); isDelegated(dir) {
		return group, vacate(dir)
	} else if named != "" {
		return "", fmt.Errorf("%s names %s, which is not there or not delegated: start its unit, with Delegate=yes", groupVariable, dir)
	}
	return "", nil
}

// isDelegated knows systemd's mark, and the top of a cgroup namespace, as in Docker. The true top has no type.
func isDelegated(dir string) bool {
	if dir == fs2.UnifiedMountpoint {
		return unix.Access(filepath.Join(dir, "cgroup.type"), unix.F_OK) == nil
	}
	_, err := unix.Getxattr(dir, "trusted.delegate", nil)
	return err == nil
}

// vacate moves a group's processes to its leaf, again as long as they fork, and hands its controllers down.
// libcontainer would pass over a failure to do so, and turn the group into one that can never limit memory.
func vacate(dir string) error {
	leaf := filepath.Join(dir, agentLeaf)
	if err := os.MkdirAll(leaf, 0o755); err != nil {
		return err
	}
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		pids, err := cgroups.GetPids(dir)
		if err != nil {
			return err
		}
		for _, pid := range pids {
			if err := cgroups.WriteCgroupProc(leaf, pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
		switch err := cgroups.WriteFile(dir, "cgroup.subtree_control", "+memory +pids +cpu"); {
		case errors.Is(err, unix.ENOENT):
			return fmt.Errorf("%s lacks the memory, pids or cpu controller: delegate all three, as systemd's Delegate=yes does", dir)
		case !errors.Is(err, unix.EBUSY):
			return err
		}
	}
	return fmt.Errorf("%s holds processes of another pid namespace: start dea in a group of its own", dir)
}

func (t cgroupTree) pathOf(name string) string { return filepath.Join(t.path, name) }

// sweep kills what is in each container's group, but for those to keep, and removes the group. Every process of a
// container is in its group from before it does anything, so this finds even one whose maker died half way.
func (t cgroupTree) sweep(keep func(name string) bool) error {
	var doomed []string
	for _, dir := range t.dirs {
		entries, _ := os.ReadDir(dir) // it is made with the first container
		for _, entry := range entries {
			if entry.IsDir() && !keep(entry.Name()) {
				doomed = append(doomed, filepath.Join(dir, entry.Name()))
			}
		}
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		doomed = slices.DeleteFunc(doomed, func(dir string) bool {
			pids, _ := cgroups.GetPids(dir)
			for _, pid := range pids {
				if pid > 0 { // 0 stands for one in a pid namespace that we cannot see
					_ = unix.Kill(pid, unix.SIGKILL)
				}
			}
			return removeGroup(dir) == nil
		})
		if len(doomed) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the cgroup %s does not empty", doomed[0])
		}
	}
}

func (t cgroupTree) remove() (err error) {
	for _, dir := range t.dirs {
		err = errors.Join(err, removeGroup(dir))
	}
	return err
}

func removeGroup(dir string) error {
	if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove the cgroup %s: %w", dir, err)
	}
	return nil
}
