package container

import (
	"cmp"
	"context"
	"io"
	"net/netip"
	"os"
	"strings"

	"github.com/opencontainers/cgroups/fscommon"
	"golang.org/x/sys/unix"

	"dea/internal/initproto"
	"dea/internal/network"
)

// Refusals lists every container's refused calls, by its Address. It costs no more than asking for one's.
func (r *Runtime) Refusals() (map[netip.Addr][]network.Refusal, error) { return r.network.Refusals() }

// Refusals lists the calls that the egress rules have lately refused it.
func (c *Container) Refusals() []network.Refusal {
	all, _ := c.runtime.Refusals() // without the table, nothing is refused
	return all[c.Address().Addr()]
}

// DiskFull says whether its quota has no room left for bytes, or for files.
func (c *Container) DiskFull() (bytes, files bool) {
	const crumbs = 256 << 10 // ext4 refuses a write before its last block is taken
	var fs unix.Statfs_t
	if unix.Statfs(c.procPath("root/tmp"), &fs) != nil {
		return false, false
	}
	return int64(fs.Bavail)*fs.Bsize < crumbs, fs.Ffree == 0
}

// ReachedProcessLimit says whether it has ever had as many processes and threads as it may.
func (c *Container) ReachedProcessLimit() bool {
	peak, err := fscommon.GetCgroupParamUint(cmp.Or(c.cgroup["pids"], c.cgroup[""]), "pids.peak")
	return err == nil && peak >= uint64(c.Handle().Limits.Processes)
}

// LastWords is the end of both logs.
func (c *Container) LastWords() string {
	const each = 4 << 10
	var words strings.Builder
	for _, name := range []string{initproto.StdoutLog, initproto.StderrLog} {
		if log, err := c.logs.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
			size, _ := log.Seek(0, io.SeekEnd)
			_, _ = io.Copy(&words, io.NewSectionReader(log, max(0, size-each), each)) // a part is better than nothing
			log.Close()
		}
	}
	return words.String()
}

// Interject is Remark for an app that may be writing: dea-init puts the line between the app's own.
func (c *Container) Interject(ctx context.Context, line string) error {
	return c.ask(ctx, initproto.Request{Remark: line})
}
