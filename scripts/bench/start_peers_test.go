//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

// tinyApp builds the app that every start is timed with, as the file "tiny" in a new folder.
func tinyApp(t *testing.T) (dir string) {
	dir = publicDir(t)
	testbed.Shell(t, `gcc -O2 -static -o "$1/tiny" "$2/scripts/bench/testdata/tiny.c"`, dir, testbed.Repo())
	return dir
}

// publicDir is a folder that a container's root can reach.
func publicDir(t *testing.T) string {
	dir := t.TempDir()
	testbed.Must(t, errors.Join(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)))
	return dir
}

// first200 asks until an app answers.
func first200(address string, poll time.Duration) error {
	for deadline := time.Now().Add(testbed.Patience); time.Now().Before(deadline); {
		if conn, err := net.Dial("tcp4", address); err == nil {
			_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: tiny\r\nConnection: close\r\n\r\n")
			status := make([]byte, len("HTTP/1.1 200"))
			_, _ = io.ReadFull(conn, status)
			conn.Close()
			if bytes.HasSuffix(status, []byte(" 200")) {
				return nil
			}
		}
		if poll >= time.Millisecond {
			time.Sleep(poll)
		} else { // Go's timers are too coarse
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(poll))), nil)
		}
	}
	return fmt.Errorf("no 200 from %s", address)
}

// starter is one way of running an app.
type starter interface {
	// start returns once a new instance has answered 200, which it asks for at this interval.
	start(poll time.Duration) error
	// reset ends them all, and returns when the machine is idle again.
	reset()
}

// processes are a peer's, to be ended by reset.
type processes struct {
	mu   sync.Mutex
	ends []func()
	next atomic.Int32
}

func (p *processes) onReset(end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ends = append(p.ends, end)
}

func (p *processes) reset() {
	for _, end := range p.ends {
		end()
	}
	p.ends = nil
	time.Sleep(time.Second) // the kernel frees network namespaces in its own time
}

// forkExec is the floor: the app as a plain process.
type forkExec struct {
	processes
	app string
}

func (f *forkExec) start(poll time.Duration) error {
	port := 10000 + f.next.Add(1)
	cmd := exec.Command(f.app)
	cmd.Env = []string{fmt.Sprint("PORT=", port)}
	if err := cmd.Start(); err != nil {
		return err
	}
	f.onReset(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return first200(fmt.Sprint("127.0.0.1:", port), poll)
}

// crunPeer is crun run with our seven namespaces, a veth, and memory and process limits. It is spared the overlay,
// the disk quota, seccomp and a published port. Its veth is made here by netlink, which is quicker than any plug-in.
type crunPeer struct {
	processes
	t      *testing.T
	dir    string
	appDir string
	args   []string
	cgroup string
}

// newCrun runs the command with the folder at /app.
func newCrun(t *testing.T, appDir string, args ...string) *crunPeer {
	c := &crunPeer{t: t, dir: publicDir(t), appDir: appDir, args: args}
	testbed.Shell(t, `cd "$1"; mkdir -p root/{usr,app,proc,dev}; ln -s usr/bin usr/lib usr/lib64 root/`, c.dir)
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	testbed.Must(t, err)
	c.cgroup = fmt.Sprint("/dea-bench-", time.Now().UnixNano())
	if !cgroups.IsCgroup2UnifiedMode() {
		// crun takes one path for all hierarchies, and refuses a hybrid with a controller on v2.
		c.cgroup = filepath.Join(own["memory"], c.cgroup)
		_ = unix.Unmount("/sys/fs/cgroup/unified", 0)
	}
	hierarchies, _ := filepath.Glob("/sys/fs/cgroup/*/tasks")
	for _, tasks := range append(hierarchies, "/sys/fs/cgroup/tasks") {
		var made []string
		for path := c.cgroup; path != "/"; path = filepath.Dir(path) {
			if dir := filepath.Join(filepath.Dir(tasks), path); errors.Is(unix.Access(dir, unix.F_OK), unix.ENOENT) {
				made = append(made, dir)
			}
		}
		t.Cleanup(func() {
			for _, dir := range made {
				_ = unix.Rmdir(dir)
			}
		})
	}
	t.Cleanup(c.reset)
	return c
}

func (c *crunPeer) start(poll time.Duration) error {
	n := int(c.next.Add(1))
	name, address := fmt.Sprint("c", n), net.IPv4(10, 99, byte(n>>7), byte(2+n&127))
	namespace, err := routedNamespace(name, address)
	if err != nil {
		return err
	}
	defer namespace.Close()
	ids := []specs.LinuxIDMapping{{HostID: uint32(1_000_000 + n*4096), Size: 4096}}
	bundle, err := json.Marshal(specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: filepath.Join(c.dir, "root"), Readonly: true},
		Process: &specs.Process{
			Args: c.args, Env: []string{"PORT=8080", "PATH=/usr/bin"}, Cwd: "/app", User: specs.User{UID: 2000, GID: 2000}, NoNewPrivileges: true,
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/usr", Source: "/usr", Options: []string{"rbind", "ro"}},
			{Destination: "/app", Source: c.appDir, Options: []string{"rbind", "ro"}},
		},
		Linux: &specs.Linux{
			UIDMappings: ids, GIDMappings: ids, CgroupsPath: filepath.Join(c.cgroup, name),
			Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: new(int64(128 << 20))}, Pids: &specs.LinuxPids{Limit: new(int64(512))}},
			Namespaces: []specs.LinuxNamespace{
				{Type: "user"}, {Type: "mount"}, {Type: "pid"}, {Type: "ipc"}, {Type: "uts"}, {Type: "cgroup"},
				{Type: "network", Path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace)},
			},
		},
	})
	dir := filepath.Join(c.dir, name)
	if err := errors.Join(err, os.Mkdir(dir, 0o755), os.WriteFile(filepath.Join(dir, "config.json"), bundle, 0o644)); err != nil {
		return err
	}
	var output strings.Builder
	cmd := exec.Command("crun", "run", "--bundle", dir, name)
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return err
	}
	c.onReset(func() {
		_, _ = exec.Command("crun", "kill", name, "KILL").Run(), cmd.Wait()
		if output.Len() > 0 {
			c.t.Errorf("crun said: %s", &output)
		}
	})
	return first200(address.String()+":8080", poll)
}

func routedNamespace(name string, address net.IP) (netns.NsHandle, error) {
	runtime.LockOSThread()
	host, hostErr := netns.Get()
	namespace, err := netns.New()
	inside, insideErr := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err := errors.Join(hostErr, err, insideErr, netns.Set(host), host.Close()); err != nil {
		return 0, err
	}
	runtime.UnlockOSThread()
	defer inside.Close()
	single := func(ip net.IP) *net.IPNet { return &net.IPNet{IP: ip, Mask: net.CIDRMask(32, 32)} }
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues, attrs.Flags = name, 1, 1, net.FlagUp
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(namespace)
	if err := netlink.LinkAdd(veth); err != nil {
		return 0, err
	}
	peer, err := inside.LinkByName("eth0")
	if err != nil {
		return 0, err
	}
	gateway := net.IPv4(10, 99, 0, 1)
	return namespace, errors.Join(
		netlink.AddrAdd(veth, &netlink.Addr{IPNet: single(gateway)}),
		inside.AddrAdd(peer, &netlink.Addr{IPNet: single(address)}),
		inside.LinkSetUp(peer),
		inside.RouteAdd(&netlink.Route{LinkIndex: peer.Attrs().Index, Gw: gateway, Flags: int(netlink.FLAG_ONLINK)}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Scope: netlink.SCOPE_LINK, Dst: single(address)}),
	)
}
