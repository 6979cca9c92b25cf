package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/runc/libcontainer"
	"golang.org/x/sys/unix"

	_ "dea/internal/container/runcinit" // libcontainer sets a container up by running this binary again
	"dea/internal/initproto"
	"dea/internal/metrics"
	"dea/internal/promise"
	"dea/internal/protocol"
	"dea/internal/stack"
)

func init() {
	// libcontainer sends threads into a container's mount namespace and lets them end there. The main thread
	// cannot end, so it would hold that container's disk for ever: keep it for the main goroutine.
	runtime.LockOSThread()
}

// build makes a container that is ready for anything: dea-init is waiting, the veth is up, a port is published.
func (r *Runtime) build(st *stack.Stack) (*Container, error) {
	root, err := r.rootFor(st)
	if err != nil {
		return nil, fmt.Errorf("make a container: %w", err)
	}
	index, err := r.indexes.take(r.network.Lingers)
	if err != nil {
		return nil, err
	}
	c := r.newContainer(index)
	step := func(name string, work func() error) *promise.Promise {
		return promise.New(name, func(context.Context) error { return work() })
	}
	pipeline := promise.Serial(
		step("make folders", c.makeFolders),
		step("start dea-init", func() error { return c.startInit(root) }),
		step("furnish", func() error { return c.furnish(root) }),
		step("connect", c.connect),
		step("seal", c.seal),
	)
	if err := metrics.Resolve(context.Background(), "container", pipeline); err != nil {
		return nil, errors.Join(fmt.Errorf("make a container: %w", err), c.Destroy())
	}
	r.config.Log.Debug("container built", "container", c.name(), "took", pipeline)
	return c, nil
}

func (c *Container) hostname() string { return "dea-" + c.runtime.config.Install.ID + c.name() }

func (c *Container) makeFolders() (err error) {
	hosts := fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n%s %s\n",
		c.Address().Addr(), c.hostname(), c.runtime.network.Gateway(), protocol.HostName)
	// Only the first failure is a cause: the others follow from it.
	if err := cmp.Or(
		os.Mkdir(c.runDir(), 0o700),
		writePublic(filepath.Join(c.runDir(), "hosts"), hosts),
		writePublic(filepath.Join(c.runDir(), "resolv.conf"), c.runtime.network.ResolvConf()),
		os.Mkdir(c.logsDir(), 0o700),
		os.Chown(c.logsDir(), c.Owner(), c.Owner()),
	); err != nil {
		return err
	}
	c.logs, err = os.OpenRoot(c.logsDir())
	return err
}

// writePublic makes a file that a container can read, whatever our umask.
func writePublic(path, text string) error {
	return cmp.Or(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644))
}

func (c *Container) startInit(root *rootFS) error {
	listener, err := listenUnix(c.socket())
	if err != nil {
		return err
	}
	defer listener.Close()
	if c.runc, err = libcontainer.Create(c.runtime.runcDir(), c.name(), c.runcConfig(root)); err != nil {
		return err
	}
	process := &libcontainer.Process{
		Init: true,
		Args: []string{filepath.Join(ToolsDir, initTool)},
		Env:  []string{"GOMAXPROCS=1", "HOME=" + HomeDir},
		UID:  stack.UserID, GID: stack.UserID,
		Cwd:        "/",
		ExtraFiles: []*os.File{listener},
		LogLevel:   "2", // errors only
	}
	if err := c.runc.Start(process); err != nil {
		return err
	}
	c.child = process
	if err := c.readState(); err != nil {
		return err
	}
	return c.runc.Exec()
}

func (c *Container) readState() error {
	state, err := c.runc.State()
	if err != nil {
		return err
	}
	c.handle.Pid, c.handle.Started, c.cgroup = state.InitProcessPid, state.InitProcessStartTime, maps.Clone(state.CgroupPaths) // runc empties its own at a destroy
	return nil
}

func listenUnix(path string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	listener := os.NewFile(uintptr(fd), path)
	if err := cmp.Or(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, 64)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func (c *Container) connect() (err error) {
	if err := c.runtime.network.Connect(c.index, c.handle.Pid); err != nil {
		return err
	}
	c.handle.Port, err = c.runtime.network.Publish(c.index)
	return err
}

// seal gives dea-init its filter and its log folder. The folder goes as a mount of its own, so that ".." leads nowhere.
func (c *Container) seal() error {
	logs, err := cloneMount(c.logsDir(), unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_NODEV})
	if err != nil {
		return err
	}
	defer unix.Close(logs)
	return c.ask(context.Background(), initproto.Request{Setup: &initproto.Setup{Seccomp: c.runtime.seccomp}}, logs)
}
