package container

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
	"dea/internal/install"
	"dea/internal/network"
	"dea/internal/stack"
)

// Config describes a node's containers.
type Config struct {
	Install    *install.Install
	Stacks     *stack.Store
	ToolsDir   string // where dea-init and dea-static are installed
	Network    network.Config
	BindMounts []BindMount
	PoolSize   int    // containers kept ready on the default stack; the other stacks in use share a second pool
	PoolLimits Limits // the likeliest limits, whose disks are made ahead until claims show otherwise
	Log        *slog.Logger
}

// BindMount shows a host path in every container.
type BindMount struct {
	Source, Destination string
	Writable            bool
}

// Runtime makes and keeps a node's containers.
type Runtime struct {
	config   Config
	network  *network.Network
	cgroups  cgroupTree
	disks    *diskMaker
	indexes  *indexSet
	uidBlock int
	seccomp  []byte

	rootsMu sync.Mutex
	roots   map[string]*rootFS // by stack tree

	demand     *demand
	containers stock[string, *Container] // by stack tree
	readyDisks stock[diskSize, *disk]
	builders   chan struct{} // bounds how many containers are built at once; each spends half its time waiting
	taken      chan struct{} // wakes the refill

	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open adopts the containers that are still alive among those named, and destroys any other that an earlier agent
// left. The result has a container, or nil, for each handle. Open proves that the host can make one.
func Open(config Config, keep []Handle) (_ *Runtime, adopted []*Container, err error) {
	r := &Runtime{
		config:   config,
		indexes:  newIndexSet(),
		roots:    map[string]*rootFS{},
		demand:   newDemand(config),
		builders: make(chan struct{}, 4*runtime.NumCPU()),
		taken:    make(chan struct{}, 1),
		stop:     func() {},
	}
	for _, handle := range keep {
		if handle.InitVersion != initproto.Version {
			return nil, nil, fmt.Errorf("a saved container speaks version %d of dea-init's protocol, and this dea version %d: stop it with the dea that started it", handle.InitVersion, initproto.Version)
		}
	}
	if err := r.prepareHost(); err != nil {
		return nil, nil, err
	}
	adopted, links, recentPorts := r.adopt(keep)
	if err := r.sweep(); err != nil {
		config.Log.Warn("an earlier agent's containers were not all removed", "error", err)
	}
	if r.network, err = network.Open(config.Network, config.Install, links, recentPorts); err != nil {
		return nil, nil, err
	}
	config.Install.Occupied = true
	if err := r.warmUp(); err != nil {
		if len(links) == 0 {
			return nil, nil, errors.Join(err, r.Close())
		}
		// The adopted apps need their agent, all the more if it is they who filled the disk.
		config.Log.Error("no new container can be made", "error", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.background.Go(func() { r.refill(ctx) })
	r.background.Go(func() { r.maintain(ctx) })
	return r, adopted, nil
}

func (r *Runtime) slotsDir() string { return filepath.Join(r.config.Install.RunDir, "slots") }
func (r *Runtime) runcDir() string  { return filepath.Join(r.config.Install.RunDir, "runc") }
func (r *Runtime) logsDir() string  { return filepath.Join(r.config.Install.Work, "logs") }
func (r *Runtime) toolsDir() string { return filepath.Join(r.config.Install.Work, "tools") }

func (r *Runtime) prepareHost() (err error) {
	if err := checkKernel(); err != nil {
		return err
	}
	for _, dir := range []string{r.slotsDir(), r.runcDir(), r.logsDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := copyTools(r.config.ToolsDir, r.toolsDir()); err != nil {
		return err
	}
	if r.seccomp, err = seccompFilter(); err != nil {
		return err
	}
	if r.disks, err = newDiskMaker(r.config.Install); err != nil {
		return err
	}
	if r.cgroups, err = openCgroupTree(r.config.Install); err != nil {
		return err
	}
	// A container's descriptor limit cannot be above ours. Where we may not raise ours, a start that needs more says so.
	const manyFDs = 1 << 20
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: manyFDs, Max: manyFDs})
	r.uidBlock, err = claimUIDBlock(r.config.Install)
	return err
}

func checkKernel() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return err
	}
	release := unix.ByteSliceToString(name.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 6 || major == 6 && minor < 1) {
		return fmt.Errorf("this is Linux %s: upgrade to 6.1 or later", release)
	}
	if limit, err := os.ReadFile("/proc/sys/user/max_user_namespaces"); err != nil || string(limit) == "0\n" {
		return errors.New("user namespaces are off: set the sysctl user.max_user_namespaces to 15000")
	}
	return nil
}

// warmUp takes one container through every step, so that what the host lacks is said at boot and not at a push.
func (r *Runtime) warmUp() error {
	usual, err := r.config.Stacks.Get("")
	if err != nil {
		return err
	}
	c, err := r.Claim(context.Background(), Spec{Stack: usual, Limits: r.config.PoolLimits})
	if err != nil {
		return err
	}
	return errors.Join(c.MountHome(r.toolsDir()), c.Destroy())
}

// AllowRouter opens a router's listeners to every container.
func (r *Runtime) AllowRouter(host netip.Addr, listeners []netip.AddrPort) error {
	return r.network.AllowRouter(host, listeners)
}

const maintenanceInterval = 5 * time.Second

func (r *Runtime) maintain(ctx context.Context) {
	for ticks := time.Tick(maintenanceInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if err := r.network.Mend(); err != nil {
			r.config.Log.Error("the container network could not be checked", "error", err)
		}
	}
}

// emptyPool ends the background work. No Claim may be under way or follow.
func (r *Runtime) emptyPool() error {
	r.stop()
	r.background.Wait()
	return r.trim(nil, nil)
}

// Leave ends the runtime and lets the claimed containers run on, for the next agent. With none, it is Close.
func (r *Runtime) Leave() error {
	err := r.emptyPool()
	if r.indexes.count() == 0 {
		return errors.Join(err, r.Close())
	}
	r.network.Leave()
	return err
}

// Close destroys every container and takes all that was ours off the host.
func (r *Runtime) Close() error {
	err := r.emptyPool()
	r.indexes = newIndexSet()
	err = errors.Join(err, r.sweep(), r.network.Remove(), r.cgroups.remove(), r.disks.loops.remove())
	r.config.Install.Occupied = err != nil
	return err
}
