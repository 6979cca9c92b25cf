package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func TestUpSaysInOneSentenceWhatItLacks(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		bin, data := t.TempDir(), t.TempDir()
		testbed.Must(t, os.Chmod(filepath.Dir(bin), 0o755))
		testbed.Must(t, os.Chmod(bin, 0o755))
		testbed.Shell(t, `cp "$2" "$3" "$4" "$1"`, bin, testbed.Binary(t, "dea"), testbed.Binary(t, "dea-init"), testbed.Binary(t, "dea-static"))
		busy, err := net.Listen("tcp", "127.0.0.1:9999")
		testbed.Must(t, err)
		defer busy.Close()
		before := testbed.Footprint(t, data)
		// Each runs in a mount namespace of its own, where the script may hide things.
		for script, want := range map[string]string{
			`setpriv --reuid 65534 $UP`:                                                   "containers need root: run this command with sudo",
			`$UP --http 127.0.0.1:9999`:                                                   "127.0.0.1:9999 is in use: stop what listens there, or choose another address with --http",
			`$UP --api 127.0.0.1:9999`:                                                    "choose another address with --api",
			`$UP --nats 127.0.0.1:9999`:                                                   "choose another address with --nats",
			`chmod o+w "$DATA"; $UP || { chmod o-w "$DATA"; exit 1; }`:                    "others could tamper with the data folder",
			`echo 'pid_filename: /dev/null/pid' >/run/dea.yml; $UP --config /run/dea.yml`: "write pid_filename",
			`flock "$DATA/lock" $UP`:                                                      "another dea is using " + data,
			`mount --bind /dev/null /dev/loop-control; $UP`:                               "load the kernel's loop module",
			`mount -t tmpfs none /sys/fs/cgroup; $UP`:                                     "cgroup",
			`echo 0 >/run/0; mount --bind /run/0 /proc/sys/user/max_user_namespaces; $UP`: "set the sysctl user.max_user_namespaces",
			`mount --bind /dev/null "$(readlink -f /sbin/mkfs.ext4)"; $UP`:                "install e2fsprogs",
			`mount --bind /dev/null "$BIN/dea-init"; $UP`:                                 "install dea-init beside dea",
			`echo 'local_ip: 203.0.113.9' >/run/dea.yml; $UP --config /run/dea.yml`:       "local_ip 203.0.113.9 is not an IPv4 address of this machine",
			`mount -t ramfs -o mode=700 none "$DATA"; $UP`:                                "put the data folder on ext4, XFS or Btrfs",
		} {
			cmd := exec.Command("unshare", "--mount", "timeout", "60", "bash", "-ec", script)
			cmd.Env = append(os.Environ(), "UP="+bin+"/dea up --data "+data, "BIN="+bin, "DATA="+data, "XDG_CONFIG_HOME="+t.TempDir(), "SUDO_UID=")
			outcome := testbed.Finish(t, cmd)
			lines := strings.Split(strings.TrimSpace(outcome.Stderr), "\n")
			if last := lines[len(lines)-1]; outcome.Status != 1 || outcome.Stdout != "" || !strings.HasPrefix(last, "dea: ") || !strings.Contains(last, want) {
				t.Errorf("%s: %+v\nwant status 1 and a last line with %q", script, outcome, want)
			}
		}
		testbed.AwaitFootprint(t, data, before)
		wantEqual(t, "left under /run", testbed.Shell(t, "find /run/dea -mindepth 1 ! -name ports"), "")
	})
}
