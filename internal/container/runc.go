package container

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// runcConfig has only the mounts that must be made from within, or before dea-init runs. furnish makes the rest.
func (c *Container) runcConfig(root *rootFS) *configs.Config {
	ids := []configs.IDMap{{ContainerID: 0, HostID: int64(c.runtime.firstUID(c.index)), Size: uidsEach}}
	return &configs.Config{
		Rootfs:     root.dir,
		Readonlyfs: true,
		Hostname:   c.hostname(),
		Namespaces: configs.Namespaces{
			{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID}, {Type: configs.NEWNET},
			{Type: configs.NEWIPC}, {Type: configs.NEWUTS}, {Type: configs.NEWCGROUP},
		},
		UIDMappings:     ids,
		GIDMappings:     ids,
		Capabilities:    &configs.Capabilities{},
		NoNewPrivileges: true,
		Cgroups:         &cgroups.Cgroup{Path: c.runtime.cgroups.pathOf(c.name()), Resources: &cgroups.Resources{}},
		Mounts: []*configs.Mount{
			{Device: "proc", Source: "proc", Destination: "/proc", Flags: inert},
			{Device: "sysfs", Source: "sysfs", Destination: "/sys", Flags: inert | unix.MS_RDONLY},
			readOnlyBind(filepath.Join(root.dir, "dev"), "/dev"), // or libcontainer would fill it
			readOnlyBind(c.runtime.toolsDir(), ToolsDir),
		},
		// The kernel also charges queued signals, message queues and inotify to the user who made the namespace,
		// which is the host's root. So each container gets only a part of root's allowance.
		Rlimits: []configs.Rlimit{{Type: unix.RLIMIT_CORE}, shareOf(unix.RLIMIT_SIGPENDING), shareOf(unix.RLIMIT_MSGQUEUE)},
		Sysctl: map[string]string{
			"user.max_inotify_instances": shareOfSysctl("/proc/sys/user/max_inotify_instances"),
			"user.max_inotify_watches":   shareOfSysctl("/proc/sys/user/max_inotify_watches"),
			"kernel.shm_rmid_forced":     "1", // shared memory goes with its last user
		},
	}
}

func readOnlyBind(source, destination string) *configs.Mount {
	return &configs.Mount{
		Device: "bind", Source: source, Destination: destination, Flags: unix.MS_BIND | unix.MS_REC,
		RecAttr: &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV},
	}
}

const shares = 8

func shareOf(resource int) configs.Rlimit {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return configs.Rlimit{Type: resource, Soft: limit.Cur / shares, Hard: limit.Cur / shares}
}

func shareOfSysctl(path string) string {
	text, _ := os.ReadFile(path) // where it is missing, setting it fails and says so
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return strconv.Itoa(limit / shares)
}
