package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"dea/internal/container"
	"dea/internal/install"
)

func checkKernel(e *exam) string {
	e.noteError(Failed, container.CheckKernel())
	for _, name := range []string{"overlay", "ext4"} {
		if fd, err := unix.Fsopen(name, unix.FSOPEN_CLOEXEC); err == nil {
			unix.Close(fd)
		} else {
			e.note(Failed, "run as root with every capability, and load the module with modprobe "+name, "the %s filesystem cannot be used (%v)", name, err)
		}
	}
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease") // only for show
	return fmt.Sprintf("Linux %s, with user namespaces, overlay and ext4", strings.TrimSpace(string(release)))
}

const cgroupRoot = "/sys/fs/cgroup"

func checkCgroups(e *exam) string {
	mounted := func(dir string, kind int64) bool {
		var info unix.Statfs_t
		if unix.Statfs(dir, &info) != nil || info.Type != kind {
			return false
		}
		if info.Flags&unix.ST_RDONLY != 0 {
			e.note(Failed, "run mount -o remount,bind,rw "+dir+"; a container that runs dea must be privileged", "%s is read-only", dir)
		}
		return true
	}
	version, missing := "v2", []string{"memory", "pids", "cpu"}
	if mounted(cgroupRoot, unix.CGROUP2_SUPER_MAGIC) {
		enabled, _ := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers")) // unread, it lists none
		missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(strings.Fields(string(enabled)), name) })
	} else {
		version = "v1"
		missing = slices.DeleteFunc(append(missing, "cpuacct", "devices"), func(name string) bool {
			return mounted(filepath.Join(cgroupRoot, name), unix.CGROUP_SUPER_MAGIC)
		})
	}
	if len(missing) > 0 {
		e.note(Failed, "mount cgroup2 there, and take cgroup_disable off the kernel's command line; a Raspberry Pi needs cgroup_enable=memory on it",
			"%s lacks these controllers: %s", cgroupRoot, strings.Join(missing, ", "))
	}
	return version + ", with the memory, pids and cpu controllers"
}

func checkLoops(e *exam) string {
	err := container.CheckLoops()
	if e.noteError(Failed, err); err == nil && mountOf("/dev").FSType != "devtmpfs" {
		e.note(Failed, "mount devtmpfs on /dev; give a container that runs dea the host's /dev", "new loop devices will not appear in /dev")
	}
	return "loop devices can be had, for disk quotas"
}

// mountOf is the mount that holds a path which exists and has no links in it. Its fields are empty if that is unknown.
func mountOf(path string) mountinfo.Info {
	var found mountinfo.Info
	mounts, _ := mountinfo.GetMounts(nil)
	for _, mount := range mounts { // of two at one point, the later is on top
		if strings.HasPrefix(path+"/", strings.TrimSuffix(mount.Mountpoint, "/")+"/") && len(mount.Mountpoint) >= len(found.Mountpoint) {
			found = *mount
		}
	}
	return found
}

func checkTools(e *exam) string {
	e.noteError(Failed, container.CheckTools(e.ToolsDir))
	e.noteError(Warning, container.CheckStaticServer(e.ToolsDir))
	for _, tool := range []struct {
		status    Status
		pack, use string
		names     []string
	}{
		{Failed, "e2fsprogs", "makes the containers' disks", []string{"mkfs.ext4", "/sbin/mkfs.ext4"}},
		// Containers see these, and of the host they see only /usr and the links into it.
		{Failed, "bash", "runs buildpacks", []string{"/bin/bash"}},
		{Warning, "git", "fetches buildpacks from git URLs", []string{"/usr/bin/git", "/usr/local/bin/git"}},
	} {
		if !slices.ContainsFunc(tool.names, func(name string) bool { _, err := exec.LookPath(name); return err == nil }) {
			e.note(tool.status, "install the package "+tool.pack, "%s is missing, which %s", filepath.Base(tool.names[0]), tool.use)
		}
	}
	return "dea-init, dea-static, mkfs.ext4, bash and git"
}

// With less than leastFree a small app may not build. A build of a usual one can fill ampleFree.
const leastFree, ampleFree = 512 << 20, 5 << 30

func checkDisk(e *exam) string {
	dir := e.Install.Dir
	if err := install.CheckOwner(dir); !errors.Is(err, fs.ErrNotExist) {
		e.noteError(Failed, err)
	}
	var info unix.Statfs_t
	for unix.Statfs(dir, &info) != nil && dir != "/" {
		dir = filepath.Dir(dir)
	}
	const elsewhere = "choose another folder with --data"
	kind := mountOf(dir).FSType
	if !slices.Contains([]string{"ext4", "xfs", "btrfs"}, kind) {
		e.note(Failed, elsewhere, "%s is on %s, and containers' disks need ext4, XFS or Btrfs", e.Install.Dir, kind)
	}
	if info.Flags&(unix.ST_RDONLY|unix.ST_NOEXEC) != 0 {
		e.note(Failed, "mount it with rw and exec, or "+elsewhere, "%s is read-only, or programs cannot run from it", e.Install.Dir)
	}
	free := float64(info.Bavail) * float64(info.Bsize)
	summary := fmt.Sprintf("%s has %s free", e.Install.Dir, units.BytesSize(free))
	if free < ampleFree {
		status := Warning
		if free < leastFree {
			status = Failed
		}
		e.note(status, "free some space, or "+elsewhere, "%s, and builds and apps' disks should have %s", summary, units.BytesSize(ampleFree))
	}
	return summary + ", on " + kind
}
