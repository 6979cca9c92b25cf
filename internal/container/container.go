// Package container runs processes in runc containers, and is the only package that knows runc. It knows nothing
// of apps: a container is claimed, given a home folder, runs processes, and is destroyed.
//
// Everything is safe for concurrent use. A container outlives a killed agent, and the next one adopts it by its
// Handle. Its mounts exist only in its own namespace, and its disk is an unnamed file, so neither can be left behind.
package container

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/opencontainers/runc/libcontainer"
	"golang.org/x/sys/unix"

	"dea/internal/initproto"
	"dea/internal/network"
	"dea/internal/protocol"
	"dea/internal/stack"
)

// Paths inside every container.
const (
	HomeDir  = "/home/vcap"
	AppDir   = HomeDir + "/app"
	ToolsDir = "/run/dea" // holds dea-init and dea-static
)

// Spec is what a container is claimed for.
type Spec struct {
	Stack   *stack.Stack
	Limits  Limits
	Egress  []protocol.EgressRule
	Inbound bool // whether a host port leads to it
}

// Limits are all required.
type Limits struct {
	MemoryMB  int `json:"memory_mb"`
	DiskMB    int `json:"disk_mb"`
	FDs       int `json:"fds"`
	Processes int `json:"processes"` // threads count
	Inodes    int `json:"inodes"`
	CPUShares int `json:"cpu_shares"` // on cgroup v1's scale
}

// Handle is what a later agent needs in order to adopt a container.
type Handle struct {
	network.Link
	Pid     int    `json:"pid"`
	Started uint64 `json:"started"` // the pid's start time, which tells it from a later owner of the number
	Limits  Limits `json:"limits"`

	InitVersion int `json:"init_version"`
}

// Container is one running dea-init with its namespaces, cgroups, veth and disk.
type Container struct {
	runtime *Runtime
	index   int
	runc    *libcontainer.Container
	child   *libcontainer.Process // nil if adopted
	cgroup  cgroup

	mu     sync.Mutex
	handle Handle
	routed bool  // whether its port may have been given to a router
	disk   *disk // until MountHome
	home   *os.Root
	logs   *os.Root

	peersDropped bool

	destroy func() error
}

func (r *Runtime) newContainer(index int) *Container {
	c := &Container{runtime: r, index: index}
	c.handle.Index, c.handle.InitVersion = index, initproto.Version
	c.destroy = sync.OnceValue(c.tearDown)
	return c
}

func containerName(index int) string { return fmt.Sprintf("%03x", index) }

func (c *Container) name() string    { return containerName(c.index) }
func (c *Container) runDir() string  { return filepath.Join(c.runtime.slotsDir(), c.name()) }
func (c *Container) logsDir() string { return filepath.Join(c.runtime.logsDir(), c.name()) }
func (c *Container) socket() string  { return filepath.Join(c.runDir(), "init.sock") }

func (c *Container) procPath(name string) string {
	return fmt.Sprintf("/proc/%d/%s", c.Handle().Pid, name)
}

// Handle describes the container as it is now.
func (c *Container) Handle() Handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.handle
}

// Address is where the host reaches the container's app.
func (c *Container) Address() netip.AddrPort {
	return netip.AddrPortFrom(c.runtime.network.Address(c.index), network.ContainerPort)
}

// Owner is the host's uid and gid for the user inside. Files that the host writes for it should have them.
func (c *Container) Owner() int { return c.runtime.firstUID(c.index) + stack.UserID }

// Home is /home/vcap, or nil before MountHome. It stays the container's. What is in it is hostile.
func (c *Container) Home() *os.Root {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.home
}

// Logs is the folder of the app's output, which the app itself cannot reach. It stays the container's.
func (c *Container) Logs() *os.Root { return c.logs }

// Tmp opens /tmp, after MountHome. The caller closes it.
func (c *Container) Tmp() (*os.Root, error) { return os.OpenRoot(c.procPath("root/tmp")) }

// Remark adds a line of the platform's to the app's error log.
func (c *Container) Remark(line string) error {
	log, err := c.logs.OpenFile(initproto.StderrLog, os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	var times initproto.Stamper
	defer times.Close()
	size, err := log.Seek(0, io.SeekEnd)
	if err := errors.Join(err, times.BeginIn(c.logs, log)); err != nil {
		return err
	}
	line = initproto.RemarkLine(line)
	times.Stamp(size, len(line))
	_, err = log.WriteString(line)
	return err
}

// ClosePort refuses new connections from outside. Open ones go on.
func (c *Container) ClosePort() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle.Port == 0 {
		return nil
	}
	c.handle.Port = 0
	return c.runtime.network.Unpublish(c.index, c.routed)
}

// assign turns a container from the pool into what the spec asks for.
func (c *Container) assign(spec Spec) error {
	c.handle.Limits, c.handle.Egress, c.routed = spec.Limits, spec.Egress, spec.Inbound
	if err := c.cgroup.limit(spec.Limits); err != nil {
		return err
	}
	if err := c.disk.giveTo(c.Owner()); err != nil {
		return err
	}
	if !spec.Inbound {
		if err := c.ClosePort(); err != nil {
			return err
		}
	}
	if len(spec.Egress) == 0 {
		return nil
	}
	return c.runtime.network.SetEgress(c.index, spec.Egress)
}

// Destroy kills the container's processes and frees all that it holds. Repeating it does nothing.
func (c *Container) Destroy() error { return c.destroy() }

// tearDown also serves a container that was only partly built.
func (c *Container) tearDown() error {
	err := errors.Join(c.ClosePort(), c.dropPeers(), c.runtime.network.SetEgress(c.index, nil))
	// With our handles closed first, the disk is gone by the time that dea-init is.
	c.mu.Lock()
	if c.disk != nil {
		c.disk.close()
		c.disk = nil
	}
	for _, root := range []*os.Root{c.home, c.logs} {
		if root != nil {
			root.Close()
		}
	}
	c.mu.Unlock()
	if c.runc != nil {
		err = errors.Join(err, c.killInit(), c.runc.Destroy())
	}
	err = errors.Join(err, os.RemoveAll(c.runDir()), os.RemoveAll(c.logsDir()))
	if err != nil {
		return fmt.Errorf("destroy container %s: %w", c.name(), err) // its index stays taken
	}
	c.runtime.indexes.release(c.index)
	return nil
}
