package container

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// hostSecrets are files of the kernel's that anyone may read and that describe the host or its other tenants.
// The rest of /proc and /sys is guarded by belonging to a root that is nobody in the container.
var hostSecrets = []string{"/proc/cmdline", "/proc/keys", "/proc/key-users", "/proc/sched_debug", "/proc/fs", "/sys/firmware", "/sys/devices/virtual/block"}

// Devices are bound from the host. None can be made, so there is no device cgroup to set.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// A runtime reads its cgroups to size its heap and its pools. Java wants all five of v1's, or heeds none.
const cgroupDir = "/sys/fs/cgroup"

var shownControllers = []string{"memory", "pids", "cpu", "cpuacct", "cpuset"}

// graft is a mount of the host's on its way into a container.
type graft struct {
	source, destination string
	attributes          uint64
}

// furnish mounts all that a container has beyond runcConfig's, before dea-init can run anything. libcontainer could,
// but it guards each mount against a root filesystem that changes under it, at ten times the cost. Ours cannot change.
func (c *Container) furnish(root *rootFS) error {
	grafts := c.grafts(root)
	mounts := make([]int, len(grafts))
	for i, g := range grafts {
		var err error
		if mounts[i], err = cloneMount(g.source, unix.MountAttr{Attr_set: g.attributes}); err != nil {
			return err
		}
		defer unix.Close(mounts[i])
	}
	return c.inMountNamespace(func() error {
		if err := c.mountOwnFilesystems(); err != nil {
			return err
		}
		for i, g := range grafts {
			if err := attach(mounts[i], g.destination); err != nil {
				return fmt.Errorf("mount %s at %s: %w", g.source, g.destination, err)
			}
		}
		for _, path := range slices.Concat(hostSecrets, root.masked) {
			if err := mask(path); err != nil {
				return fmt.Errorf("hide %s: %w", path, err)
			}
		}
		return nil
	})
}

func (c *Container) grafts(root *rootFS) (grafts []graft) {
	for _, bind := range slices.Concat(root.binds, []BindMount{
		{Source: filepath.Join(c.runDir(), "hosts"), Destination: "/etc/hosts"},
		{Source: filepath.Join(c.runDir(), "resolv.conf"), Destination: "/etc/resolv.conf"},
	}) {
		g := graft{bind.Source, bind.Destination, unix.MOUNT_ATTR_NODEV}
		if !bind.Writable {
			g.attributes |= unix.MOUNT_ATTR_RDONLY
		}
		grafts = append(grafts, g)
	}
	for _, device := range devices {
		grafts = append(grafts, graft{device, device, unix.MOUNT_ATTR_RDONLY})
	}
	for _, controller := range c.cgroup.shown() {
		const attributes = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
		grafts = append(grafts, graft{c.cgroup[controller], filepath.Join(cgroupDir, controller), attributes})
	}
	return grafts
}

// shown are the controllers whose folders the container sees.
func (g cgroup) shown() []string {
	if CgroupVersion() == 2 {
		return []string{""}
	}
	return slices.DeleteFunc(slices.Clone(shownControllers), func(controller string) bool { return g[controller] == "" })
}

// mountOwnFilesystems runs in the container's mount namespace.
func (c *Container) mountOwnFilesystems() error {
	owner := fmt.Sprintf(",uid=%[1]d,gid=%[1]d", c.runtime.firstUID(c.index))
	err := errors.Join(
		unix.Mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=64"),
		unix.Mount("shm", "/dev/shm", "tmpfs", inert, "mode=1777"+owner),
	)
	if CgroupVersion() == 1 {
		err = errors.Join(err, unix.Mount("tmpfs", cgroupDir, "tmpfs", inert, "mode=755"+owner))
		for _, controller := range c.cgroup.shown() {
			err = errors.Join(err, unix.Mkdir(filepath.Join(cgroupDir, controller), 0o755))
		}
	}
	if err != nil {
		return fmt.Errorf("mount /dev/pts, /dev/shm and %s: %w", cgroupDir, err)
	}
	return nil
}

// mask covers a file or a folder, if there is one, with an empty one that cannot be changed.
func mask(path string) error {
	var info unix.Stat_t
	switch err := unix.Stat(path, &info); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	case info.Mode&unix.S_IFMT == unix.S_IFDIR:
		return unix.Mount(emptyDir, path, "", unix.MS_BIND, "")
	}
	return unix.Mount("/dev/null", path, "", unix.MS_BIND, "")
}
