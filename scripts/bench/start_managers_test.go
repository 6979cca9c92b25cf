//go:build bench

package bench

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"dea/internal/testbed"
)

// podmanPeer is podman run with crun, its bridge and its seccomp filter. It is spared an image, a user namespace and a
// published port. All its state is in a temporary folder.
type podmanPeer struct {
	t                         *testing.T
	dir, root, appDir, cgroup string
}

func newPodman(t *testing.T, appDir string) *podmanPeer {
	p := &podmanPeer{t: t, dir: publicDir(t), root: peerRoot(t), appDir: appDir, cgroup: peerCgroup(t)}
	program, err := exec.LookPath("podman")
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(filepath.Join(p.dir, "containers.conf"), fmt.Appendf(nil, `
		[containers]
		log_driver = "k8s-file"
		[network]
		network_backend = "netavark"
		firewall_driver = "nftables"
		network_config_dir = "%[1]s/networks"
		[engine]
		cgroup_manager = "cgroupfs"
		events_logger = "none"
		lock_type = "file"
		runtime = "crun"
		image_copy_tmp_dir = "%[1]s"
		helper_binaries_dir = ["%[2]s/../lib/podman", "%[2]s"]`, p.dir, filepath.Dir(program)), 0o600))
	t.Cleanup(p.reset)
	testbed.Must(t, p.start(time.Millisecond)) // makes its database
	return p
}

func (p *podmanPeer) run(args ...string) error {
	cmd := exec.Command("podman", append([]string{
		"--storage-driver", "vfs", "--root", p.dir + "/storage", "--runroot", p.dir + "/run", "--tmpdir", p.dir + "/tmp",
	}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.dir, "CONTAINERS_CONF=" + p.dir + "/containers.conf"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("podman %s: %w: %s", args[0], err, output)
	}
	return nil
}

// start asks only once podman has returned: an unanswered ARP request would be repeated only after a second.
func (p *podmanPeer) start(poll time.Duration) error {
	n := peerNumbers.Add(1)
	address := fmt.Sprintf("10.88.%d.%d", n>>7, 2+n&127)
	if err := p.run("run", "--detach", "--cgroup-parent", p.cgroup, "--memory", "128m", "--ip", address, "--env", "PORT=8080",
		"--volume", p.appDir+":/app:ro", "--rootfs", p.root, "/app/tiny"); err != nil {
		return err
	}
	return first200(address+":8080", poll)
}

func (p *podmanPeer) reset() { testbed.Must(p.t, p.run("rm", "--all", "--force", "--time", "0")) }

// nomadConfig is a server and a client in one agent. It looks for no cloud, Consul, Vault, Docker or update.
const nomadConfig = `
data_dir = "%[1]s/data"
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
	http = "127.0.0.1"
	rpc = "127.0.0.1"
	serf = "127.0.0.1"
}
consul {
	address = "unix://%[1]s/no-consul"
	auto_advertise = false
	server_auto_join = false
	client_auto_join = false
}
vault { enabled = false }
server {
	enabled = true
	bootstrap_expect = 1
}
client {
	enabled = true
	network_interface = "lo"
	cpu_total_compute = 10000
	chroot_env { "%[2]s/tiny" = "/tiny" }
	options {
		"driver.allowlist" = "exec"
		"fingerprint.allowlist" = "arch,cgroup,cpu,host,memory,network,nomad,signal,storage"
		"fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
	}
}`

// Nomad's cgroups are always at the top of each hierarchy, so it is shown our group in their place.
const nomadScript = `set -e
for top in /sys/fs/cgroup/*/ /sys/fs/cgroup; do
	[ -L "${top%/}" ] || [ ! -d "$top/$1" ] || mount --bind "$top/$1" "$top"
done
exec nomad agent -config "$2"`

const nomadAPI = "http://127.0.0.1:4646/v1/"

// nomadPeer runs a job for each instance, with the exec driver. It is spared a network namespace.
type nomadPeer struct {
	processes
	t    *testing.T
	boot time.Duration // until its node could take a job
}

func newNomad(t *testing.T, appDir string) *nomadPeer {
	dir, n := publicDir(t), &nomadPeer{t: t}
	config := filepath.Join(dir, "nomad.hcl")
	testbed.Must(t, os.WriteFile(config, fmt.Appendf(nil, nomadConfig, dir, appDir), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	testbed.Must(t, err)
	defer log.Close()
	cmd := exec.Command("unshare", "--mount", "sh", "-c", nomadScript, "sh", peerCgroup(t), config)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir}, log, log
	began := time.Now()
	testbed.Must(t, cmd.Start())
	t.Cleanup(func() {
		if _, _ = cmd.Process.Signal(syscall.SIGKILL), cmd.Wait(); t.Failed() {
			t.Log(testbed.Shell(t, `tail -40 "$1"`, log.Name()))
		}
	})
	for {
		if _, nodes, _ := testbed.Fetch(nomadAPI+"nodes?stale", ""); strings.Contains(nodes, `"Status":"ready"`) {
			n.boot = time.Since(began)
			return n
		}
		if time.Sleep(10 * time.Millisecond); time.Since(began) > testbed.Patience {
			t.Fatal("Nomad's node did not become ready")
		}
	}
}

func (n *nomadPeer) start(poll time.Duration) error {
	port := 10000 + peerNumbers.Add(1)
	job := func(count int) error {
		status, answer, err := testbed.Fetch(nomadAPI+"jobs", fmt.Sprintf(`{"Job": {"ID": "app%[1]d", "TaskGroups": [{"Name": "app", "Count": %[2]d,
			"Tasks": [{"Name": "app", "Driver": "exec", "Config": {"command": "/tiny"}, "Env": {"PORT": "%[1]d"}, "KillSignal": "SIGKILL",
			"Resources": {"CPU": 20, "MemoryMB": 128}}]}]}}`, port, count))
		if status != http.StatusOK {
			return errors.Join(err, fmt.Errorf("a job for Nomad got %d: %s", status, answer))
		}
		return nil
	}
	n.onReset(func() {
		if err := job(0); err != nil {
			n.t.Error(err)
		}
	})
	if err := job(1); err != nil {
		return err
	}
	return first200(fmt.Sprint("127.0.0.1:", port), max(poll, time.Millisecond)) // or asking would slow it
}
