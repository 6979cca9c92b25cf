package container

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// MountHome gives the container its /home/vcap and /tmp, both on its own disk. The layer, if any, is a folder owned
// by stack.UserID that becomes the home's content and is never changed. It is called once, before any process runs.
func (c *Container) MountHome(layer string) error {
	c.mu.Lock()
	disk := c.disk
	c.disk = nil
	c.mu.Unlock()
	if disk == nil {
		return errors.New("the container already has its home, or is destroyed")
	}
	defer disk.close()
	c.runtime.demand.noteHome()

	// Before Linux 6.15, overlayfs takes only layers that are attached to paths, so they are attached in the
	// container's own namespace, and go when it does.
	const diskDir, layerDir = layersDir + "/disk", layersDir + "/droplet"
	mountHome := func() error { return unix.Mount(diskDir+"/"+upperDir, HomeDir, "", unix.MS_BIND, "") }
	if layer != "" {
		lower, err := c.mapLayer(layer)
		if err != nil {
			return err
		}
		defer unix.Close(lower)
		mountHome = func() error {
			// redirect_dir lets an app rename a folder of its droplet; volatile spares a doomed disk its syncs.
			const options = "lowerdir=" + layerDir + ",upperdir=" + diskDir + "/" + upperDir + ",workdir=" + diskDir + "/" + workDir +
				",redirect_dir=on,index=off,metacopy=off,volatile"
			if err := cmp.Or(attach(lower, layerDir), unix.Mount("overlay", HomeDir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)); err != nil {
				return fmt.Errorf("is the kernel's overlay module there? %w", err)
			}
			return nil
		}
	}
	err := c.inMountNamespace(func() error {
		return cmp.Or(attach(disk.mount, diskDir), mountHome(), unix.Mount(diskDir+"/"+tmpDir, "/tmp", "", unix.MS_BIND, ""))
	})
	if err != nil {
		return fmt.Errorf("mount %s: %w", HomeDir, err)
	}
	return c.openHome()
}

func (c *Container) openHome() error {
	home, err := os.OpenRoot(c.procPath("root" + HomeDir))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.home = home
	return err
}

// mapLayer makes a view of a shared layer in which its files belong to this container's user.
func (c *Container) mapLayer(layer string) (int, error) {
	userns, err := unix.Open(c.procPath("ns/user"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(userns)
	mount, err := cloneMount(layer, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NODEV, Userns_fd: uint64(userns)})
	if errors.Is(err, unix.EINVAL) {
		return 0, fmt.Errorf("the filesystem of %s has no idmapped mounts: put the data folder on ext4, XFS or Btrfs", layer)
	}
	return mount, err
}

// cloneMount makes a file or a folder, with all that is mounted beneath it, into a mount that is attached nowhere.
// What the host mounts there later does not follow, since it would not have the attributes.
func cloneMount(dir string, attr unix.MountAttr) (int, error) {
	mount, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return 0, fmt.Errorf("clone the mount of %s: %w", dir, err)
	}
	attr.Attr_set |= unix.MOUNT_ATTR_NOSUID
	attr.Propagation = unix.MS_PRIVATE
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return 0, errors.Join(fmt.Errorf("set up the mount of %s: %w", dir, err), unix.Close(mount))
	}
	return mount, nil
}

func attach(mount int, path string) error {
	return unix.MoveMount(mount, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// inMountNamespace takes the calling thread there and back, which is quicker than waking or making another.
func (c *Container) inMountNamespace(work func() error) error {
	var places [3]int
	for i, path := range []string{c.procPath("ns/mnt"), "/proc/self/ns/mnt", "."} {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		places[i] = fd
	}
	theirs, ours, workingDir := places[0], places[1], places[2]
	runtime.LockOSThread()
	// Joining a mount namespace changes the root and working folder, so the thread must have its own.
	if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(theirs, unix.CLONE_NEWNS)); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	err := work()
	if err := errors.Join(unix.Setns(ours, unix.CLONE_NEWNS), unix.Fchdir(workingDir)); err != nil {
		panic(fmt.Errorf("a thread is stuck in a container's mount namespace: %w", err)) // its paths now mean other files
	}
	runtime.UnlockOSThread()
	return err
}
