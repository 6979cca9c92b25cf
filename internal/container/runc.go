package container

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	devices "github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// kernelMounts are the same in every container. The cgroup mount lets a runtime size its heap to the limit.
var kernelMounts = []configs.Mount{
	{Device: "proc", Source: "proc", Destination: "/proc", Flags: inert},
	{Device: "tmpfs", Source: "tmpfs", Destination: "/dev", Flags: unix.MS_NOSUID | unix.MS_NOEXEC, Data: "mode=755,size=64k"},
	{Device: "devpts", Source: "devpts", Destination: "/dev/pts", Flags: unix.MS_NOSUID | unix.MS_NOEXEC, Data: "newinstance,ptmxmode=0666,mode=0620,max=64"},
	{Device: "tmpfs", Source: "shm", Destination: "/dev/shm", Flags: inert, Data: "mode=1777"},
	{Device: "sysfs", Source: "sysfs", Destination: "/sys", Flags: inert | unix.MS_RDONLY},
	{Device: "cgroup", Source: "cgroup", Destination: "/sys/fs/cgroup", Flags: inert | unix.MS_RDONLY},
}

// hostSecrets are files of the kernel's that anyone may read and that describe the host or its other tenants.
// The rest of /proc and /sys is guarded by belonging to a root that is nobody in the container.
var hostSecrets = []string{"/proc/cmdline", "/proc/keys", "/proc/key-users", "/proc/sched_debug", "/proc/fs", "/sys/firmware", "/sys/devices/virtual/block"}

// Devices are bound from the host. None can be made, so there is no device cgroup to set.
var deviceNames = []string{"null", "zero", "full", "random", "urandom", "tty"}

func (c *Container) runcConfig(root *rootFS) *configs.Config {
	ids := []configs.IDMap{{ContainerID: 0, HostID: int64(c.runtime.firstUID(c.index)), Size: uidsEach}}
	config := &configs.Config{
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
		Networks:        []*configs.Network{{Type: "loopback"}},
		Cgroups:         &cgroups.Cgroup{Path: c.runtime.cgroups.pathOf(c.name()), Resources: &cgroups.Resources{}},
		MaskPaths:       slices.Concat(hostSecrets, root.masked),
		// The kernel also charges queued signals, message queues and inotify to the user who made the namespace,
		// which is the host's root. So each container gets only a part of root's allowance.
		Rlimits: []configs.Rlimit{{Type: unix.RLIMIT_CORE}, shareOf(unix.RLIMIT_SIGPENDING), shareOf(unix.RLIMIT_MSGQUEUE)},
		Sysctl: map[string]string{
			"user.max_inotify_instances": shareOfSysctl("/proc/sys/user/max_inotify_instances"),
			"user.max_inotify_watches":   shareOfSysctl("/proc/sys/user/max_inotify_watches"),
			"kernel.shm_rmid_forced":     "1", // shared memory goes with its last user
		},
	}
	for _, name := range deviceNames {
		config.Devices = append(config.Devices, &devices.Device{Path: "/dev/" + name, FileMode: 0o666, Rule: devices.Rule{Type: devices.CharDevice}})
	}
	for _, mount := range kernelMounts {
		config.Mounts = append(config.Mounts, &mount)
	}
	for _, bind := range slices.Concat(root.binds, []BindMount{
		{Source: filepath.Join(c.runDir(), "hosts"), Destination: "/etc/hosts"},
		{Source: filepath.Join(c.runDir(), "resolv.conf"), Destination: "/etc/resolv.conf"},
	}) {
		attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
		if !bind.Writable {
			attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		config.Mounts = append(config.Mounts, &configs.Mount{
			Device: "bind", Source: bind.Source, Destination: bind.Destination, Flags: unix.MS_BIND | unix.MS_REC, RecAttr: attr,
		})
	}
	return config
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
