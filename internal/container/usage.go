package container

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"dea/internal/network"
)

// OutOfMemory says whether the memory limit has had a process killed.
func (c *Container) OutOfMemory() bool { return c.MemoryKills() > 0 }

// MemoryKills is how many times it has.
func (c *Container) MemoryKills() uint64 {
	kills, _ := c.cgroup.oomKills() // with the cgroup gone, nothing is known
	return kills
}

// CPUTime is all that its processes have used.
func (c *Container) CPUTime() (time.Duration, error) { return c.cgroup.cpuTime() }

// MemoryInUse is in bytes.
func (c *Container) MemoryInUse() (int64, error) { return c.cgroup.memoryInUse() }

// DiskInUse is the bytes that count against the quota: what was written, not the shared droplet.
func (c *Container) DiskInUse() (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(c.procPath("root/tmp"), &fs)
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize, err
}

// Sockets is what a container's TCP sockets show of its app.
type Sockets struct {
	Listening []netip.AddrPort
	Serving   int // connections from outside that the app's port still has open
}

// Sockets asks the kernel, so it needs nothing of the app.
func (c *Container) Sockets() (Sockets, error) {
	namespace, err := netns.GetFromPid(c.Handle().Pid)
	if err != nil {
		return Sockets{}, err
	}
	defer namespace.Close()
	diag, err := netlink.NewHandleAt(namespace, unix.NETLINK_INET_DIAG)
	if err != nil {
		return Sockets{}, err
	}
	defer diag.Close()
	var found Sockets
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := diag.SocketDiagTCP(family)
		if err != nil && family == unix.AF_INET && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return found, fmt.Errorf("list a container's sockets: %w", err)
		}
		for _, socket := range sockets {
			local, _ := netip.AddrFromSlice(socket.ID.Source)
			switch {
			case socket.State == netlink.TCP_LISTEN:
				found.Listening = append(found.Listening, netip.AddrPortFrom(local.Unmap(), socket.ID.SourcePort))
			case socket.State == netlink.TCP_ESTABLISHED && socket.ID.SourcePort == network.ContainerPort && !local.Unmap().IsLoopback():
				found.Serving++
			}
		}
	}
	return found, nil
}
