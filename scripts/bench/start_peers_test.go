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
	"golang.org/x/sync/errgroup"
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
}

func (p *processes) onReset(end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ends = append(p.ends, end)
}

func (p *processes) reset() {
	if len(p.ends) == 0 {
		return
	}
	var ending errgroup.Group
	ending.SetLimit(8)
	for _, end := range p.ends {
		ending.Go(func() error { end(); return nil })
	}
	_ = ending.Wait() // none fails
	p.ends = nil
	time.Sleep(settling)
}

// settling is for the kernel, which frees network namespaces in its own time.
const settling = 700 * time.Millisecond

// forkExec is the floor: the app as a plain process.
type forkExec struct {
	processes
	app string
}

func (f *forkExec) start(poll time.Duration) error {
	port := 10000 + peerNumbers.Add(1)
	cmd := exec.Command(f.app)
	cmd.Env = []string{fmt.Sprint("PORT=", port)}
	if err := cmd.Start(); err != nil {
		return err
	}
	f.onReset(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return first200(fmt.Sprint("127.0.0.1:", port), poll)
}

// peerCgroup makes a group for a peer's containers, and returns its path. On cgroup v1 it is beneath our own.
func peerCgroup(t *testing.T) string {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	testbed.Must(t, err)
	group, hierarchies := fmt.Sprint("/dea-bench-", time.Now().UnixNano()), []string{"/sys/fs/cgroup/cgroup.procs"}
	if !cgroups.IsCgroup2UnifiedMode() {
		// crun takes one path for all hierarchies, and refuses a hybrid with a controller on v2.
		group = filepath.Join(own["memory"], group)
		_ = unix.Unmount("/sys/fs/cgroup/unified", 0)
		hierarchies, _ = filepath.Glob("/sys/fs/cgroup/*/tasks")
	}
	for _, file := range hierarchies {
		dir := filepath.Dir(file)
		for name := range strings.SplitSeq(group[1:], "/") {
			parent, made := dir, filepath.Join(dir, name)
			if dir = made; os.Mkdir(made, 0o755) != nil {
				continue // it is there already
			}
			t.Cleanup(func() { _ = unix.Rmdir(made) })                       // another run may have come to share it
			for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} { // no process can join without them
				if value, err := cgroups.ReadFile(parent, setting); err == nil {
					testbed.Must(t, cgroups.WriteFile(made, setting, value))
				}
			}
		}
		t.Cleanup(func() {
			testbed.Eventually(t, func() error {
				pids, _ := cgroups.GetAllPids(dir)
				for _, pid := range pids {
					_ = unix.Kill(pid, unix.SIGKILL)
				}
				return cgroups.RemovePath(dir)
			})
		})
	}
	return group
}

// peerRoot makes a root filesystem with mount points for the host's /usr and the app.
func peerRoot(t *testing.T) string {
	root := publicDir(t)
	testbed.Shell(t, `cd "$1"; mkdir usr app proc dev etc; ln -s usr/bin usr/lib usr/lib64 .; echo 127.0.0.1 localhost >etc/hosts`, root)
	return root
}

// ociPeer is crun run or runc run with our seven namespaces, a veth, and memory and process limits. It is spared the
// overlay, the disk quota, seccomp and a published port. Its veth is made here by netlink, which is quicker than any plug-in.
type ociPeer struct {
	processes
	t                         *testing.T
	program                   string
	dir, root, appDir, cgroup string
	args                      []string
}

// newCrun runs the command with the folder at /app.
func newCrun(t *testing.T, appDir string, args ...string) *ociPeer {
	return newOCIPeer(t, "crun", appDir, args...)
}

func newOCIPeer(t *testing.T, program, appDir string, args ...string) *ociPeer {
	c := &ociPeer{t: t, program: program, dir: publicDir(t), root: peerRoot(t), appDir: appDir, args: args, cgroup: peerCgroup(t)}
	t.Cleanup(c.reset)
	return c
}

// peerNumbers are never used twice, since an interface's name may outlast its container.
var peerNumbers atomic.Int32

func (c *ociPeer) start(poll time.Duration) error {
	n := int(peerNumbers.Add(1))
	name, address := fmt.Sprint("c", n), net.IPv4(10, 99, byte(n>>7), byte(2+n&127))
	namespace, err := routedNamespace(name, address)
	if err != nil {
		return err
	}
	defer namespace.Close()
	ids := []specs.LinuxIDMapping{{HostID: uint32(1_000_000 + n*4096), Size: 4096}}
	bundle, err := json.Marshal(specs.Spec{
		Version:  "1.0.2",
		Hostname: "localhost", // Python's server looks its own name up
		Root:     &specs.Root{Path: c.root, Readonly: true},
		Process: &specs.Process{
			Args: c.args, Env: []string{"PORT=8080", "PATH=/usr/local/bin:/usr/bin"}, Cwd: "/app", User: specs.User{UID: 2000, GID: 2000}, NoNewPrivileges: true,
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
	cmd := exec.Command(c.program, "run", "--bundle", dir, name)
	cmd.Stderr = &output
	if err := cmd.Start(); err != nil {
		return err
	}
	err = first200(address.String()+":8080", poll)
	c.onReset(func() {
		if _, _ = exec.Command(c.program, "kill", name, "KILL").Run(), cmd.Wait(); err != nil {
			c.t.Logf("%s said: %s", c.program, &output)
		}
	})
	return err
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
