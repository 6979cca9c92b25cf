package testbed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// The machines' addresses are from a range that is kept for documentation, which a firewall takes for public.
const clusterNet = "203.0.113."

// Outside is the test's own address on the machines' network. It is no member of their cluster.
const Outside = clusterNet + "254"

// Cluster is machines on one bridge, each with network, mount and host name namespaces of its own. It needs Isolated.
type Cluster struct {
	Machines []*Machine
	t        testing.TB
	settings string
}

// Machine runs the built dea up, with its router on port 8080 of all its addresses.
type Machine struct {
	*Daemon                       // nil until it has been booted
	Name, IP, DataDir, ConfigFile string

	t      testing.TB
	holder string // the pid of the process that keeps the namespaces
}

// NewCluster has no machine yet. The settings are further lines of each one's dea.yml.
func NewCluster(t testing.TB, settings string) *Cluster {
	t.Helper()
	if !strings.Contains(settings, "pool_size") {
		settings += "\npool_size: 1\n"
	}
	Shell(t, `ip link add machines type bridge; ip address add "$1/24" dev machines; ip link set machines up; mkdir -p /run/dea`, Outside)
	return &Cluster{t: t, settings: settings}
}

// StartCluster returns once the controllers, one or three, and then the workers have joined.
func StartCluster(t testing.TB, settings string, controllers, workers int) *Cluster {
	t.Helper()
	c := NewCluster(t, settings)
	first := c.Add()
	first.Boot()
	for i := 1; i < controllers+workers; i++ {
		c.Add().Boot("--join", first.JoinToken(i < controllers))
	}
	return c
}

// Add plugs in a machine on which nothing runs yet.
func (c *Cluster) Add() *Machine {
	t, number := c.t, strconv.Itoa(len(c.Machines)+1)
	t.Helper()
	m := &Machine{t: t, Name: "machine" + number, IP: clusterNet + number, DataDir: t.TempDir(), ConfigFile: filepath.Join(t.TempDir(), "dea.yml")}
	Must(t, os.WriteFile(m.ConfigFile, []byte(c.settings), 0o600))
	holder := exec.Command("unshare", "--net", "--mount", "--uts", "sh", "-ec",
		`mount -t tmpfs -o mode=711 dea /run/dea; echo "$0" >/proc/sys/kernel/hostname; echo; exec sleep infinity`, m.Name)
	settled, err := holder.StdoutPipe()
	Must(t, err)
	Must(t, holder.Start())
	t.Cleanup(func() {
		m.killContainers()
		Shell(t, `find /sys/fs/cgroup -depth -path "*/dea-$1*" -type d -exec rmdir {} + 2>/dev/null || true`, m.installID())
		_ = holder.Process.Kill()
		_ = holder.Wait() // it was killed
	})
	_, err = settled.Read(make([]byte, 1))
	Must(t, err)
	m.holder = strconv.Itoa(holder.Process.Pid)
	Shell(t, `ip link add "$1" master machines up type veth peer eth0 netns "$2"
		nsenter --net --target "$2" sh -ec "ip link set lo up; ip address add $3/24 dev eth0; ip link set eth0 up"`, m.Name, m.holder, m.IP)
	c.Machines = append(c.Machines, m)
	return m
}

// Program is any command on the machine, not yet started. The client finds the machine's own client.json.
func (m *Machine) Program(name string, args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net", "--mount", "--uts", "--wd=.", "--target", m.holder, name}, args...)...)
	cmd.Env = append(os.Environ(), "DEA_CONFIG="+filepath.Join(m.DataDir, "client.json"), "XDG_CONFIG_HOME="+filepath.Dir(m.ConfigFile), "SUDO_UID=")
	return cmd
}

// Up is dea up with the machine's address and further flags, not yet started.
func (m *Machine) Up(flags ...string) *exec.Cmd {
	return m.Command(append([]string{"up", "--data", m.DataDir, "--config", m.ConfigFile, "--http", ":8080", "--advertise", m.IP}, flags...)...)
}

// Boot runs dea up until it is ready, or runs it again after it has ended.
func (m *Machine) Boot(flags ...string) {
	m.t.Helper()
	m.Daemon = StartCommand(m.t, m.Up(flags...))
}

// Command is a dea command, not yet started. Only a controller has credentials for the client's.
func (m *Machine) Command(args ...string) *exec.Cmd { return m.Program(Binary(m.t, "dea"), args...) }

// Try runs a client command, which may fail.
func (m *Machine) Try(args ...string) Outcome {
	m.t.Helper()
	return Finish(m.t, m.Command(args...))
}

// Dea runs a client command that must succeed, and returns its standard output.
func (m *Machine) Dea(args ...string) string {
	m.t.Helper()
	outcome := m.Try(args...)
	if outcome.Status != 0 {
		m.t.Fatalf("on %s, dea %s exited with %d:\n%s%s", m.Name, strings.Join(args, " "), outcome.Status, outcome.Stdout, outcome.Stderr)
	}
	return outcome.Stdout
}

// JoinToken has this machine, a controller, make one.
func (m *Machine) JoinToken(controller bool) string {
	m.t.Helper()
	return strings.TrimSpace(m.Dea("token", "create", "--join", "--controller="+strconv.FormatBool(controller)))
}

// Fetch asks the machine's router for an app's page, from Outside, as the package's Fetch does.
func (m *Machine) Fetch(ctx context.Context, app, body string) (int, string, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s:8080/", m.IP), strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Host = app + ".localhost"
	response, err := Browser.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}

// Cut drops all packets to and from the machine, which is not told.
func (m *Machine) Cut() { Shell(m.t, `ip link set "$1" nomaster`, m.Name) }

// Mend undoes Cut. Neighbours that have given the machine up look for it again at once.
func (m *Machine) Mend() {
	Shell(m.t, `ip link set "$1" master machines; ip neighbour flush dev machines`, m.Name)
}

// Crash kills dea up and every container, as a power cut would. The machine stays silent until Mend.
func (m *Machine) Crash() {
	m.t.Helper()
	m.Cut()
	m.End(syscall.SIGKILL)
	m.killContainers()
}

func (m *Machine) installID() string {
	return Shell(m.t, `printf %s "$(realpath "$1")" | sha256sum | cut -c-8`, m.DataDir)
}

// killContainers finds their processes by the cgroups of this machine's own install.
func (m *Machine) killContainers() {
	Shell(m.t, `while pids=$(grep -ls "/dea-$1/" /proc/[0-9]*/cgroup | cut -d/ -f3 | xargs -r -I{} grep -Ls '^State:.Z' /proc/{}/status | cut -d/ -f3); [ -n "$pids" ]; do
		kill -KILL $pids 2>/dev/null || true; sleep 0.05
	done`, m.installID())
}
