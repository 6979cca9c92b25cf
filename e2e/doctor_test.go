package e2e

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dea/internal/doctor"
	"dea/internal/testbed"
)

// doctorFinds runs dea doctor in namespaces of its own, after a script that plants a fault. The script may set run to
// a wrapper, dea to another copy, and flags. It returns what is not well.
func doctorFinds(t *testing.T, data, fault string) (problems []doctor.Finding) {
	t.Helper()
	script := `ip link set lo up; dea=$1 data=$2 scratch=$3; ` + fault + "\n" + `exec $run "$dea" doctor --json --data "$data" $flags`
	return doctorProblems(t, exec.Command("unshare", "--net", "--mount", "bash", "-ec", script, "bash", testbed.Binary(t, "dea"), data, t.TempDir()))
}

func doctorProblems(t *testing.T, cmd *exec.Cmd) (problems []doctor.Finding) {
	t.Helper()
	outcome := testbed.Finish(t, cmd)
	if err := json.Unmarshal([]byte(outcome.Stdout), &problems); err != nil || len(problems) < 9 {
		t.Fatalf("dea doctor gave %+v (%v)", outcome, err)
	}
	failed := slices.ContainsFunc(problems, func(f doctor.Finding) bool { return f.Status == doctor.Failed })
	if failed != (outcome.Status == 1) {
		t.Errorf("the status is %d, with %+v", outcome.Status, problems)
	}
	return slices.DeleteFunc(problems, func(f doctor.Finding) bool { return f.Status == doctor.OK })
}

func TestDoctorExaminesTheFolderThatDeaYmlNames(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		data := t.TempDir()
		testbed.Shell(t, `mount -t tmpfs none "$1"`, data)
		t.Cleanup(func() { testbed.Shell(t, `umount "$1"`, data) })
		file := filepath.Join(testbed.Folder(t, map[string]string{"dea.yml": "base_dir: " + data + "\n"}), "dea.yml")
		problems := doctorProblems(t, exec.Command(testbed.Binary(t, "dea"), "doctor", "--json", "--config", file))
		if !slices.ContainsFunc(problems, func(f doctor.Finding) bool { return strings.HasPrefix(f.Detail, data+" is on tmpfs") }) {
			t.Errorf("dea doctor found %+v", problems)
		}
	})
}

func TestDoctorFindsEachFault(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		data := filepath.Join(t.TempDir(), "data")
		// This machine may have a small disk, or a firewall's module loaded.
		usual := doctorFinds(t, data, "")
		const copyTools = `cp "${dea%/*}"/dea-{init,static} "$scratch"; touch "$scratch/dea"; mount --bind "$dea" "$scratch/dea"; dea=$scratch/dea; `
		const hide = `hide() { for f; do [[ ! -e $f ]] || mount --bind /dev/null "$f"; done; }; hide `
		const smallDisk = `small() { truncate -s $1 "$scratch/disk"; mkfs.ext4 -q "$scratch/disk"; mkdir "$scratch/m"; mount -o loop,$2 "$scratch/disk" "$scratch/m"; data=$scratch/m/new; }; small `
		const forward = `nft 'add table inet wall; add chain inet wall out { type filter hook forward priority 0; policy `
		for _, c := range []struct{ fault, want string }{
			{`run="setarch --uname-2.6"`, "failed kernel: this is Linux 2.6"},
			{`echo 0 >"$scratch/0"; mount --bind "$scratch/0" /proc/sys/user/max_user_namespaces`, "failed kernel: user namespaces are off"},
			{`run="setpriv --bounding-set -sys_admin"`, "failed kernel: the overlay filesystem"},
			{`mount -t tmpfs none /sys/fs/cgroup`, "failed cgroups: /sys/fs/cgroup lacks these controllers: memory"},
			{`d=/sys/fs/cgroup; [[ ! -e $d/memory ]] || d=$d/memory; mount -o remount,bind,ro $d`, "failed cgroups: /sys/fs/cgroup"},
			{`mount -t tmpfs none /dev`, "failed loop: disk quotas need loop devices"},
			{`mount -t tmpfs none /dev; touch /dev/loop-control`, "failed loop: new loop devices will not appear"},
			{`run="setpriv --bounding-set -net_admin"`, "failed nftables: the kernel refused our rules"},
			{copyTools + `rm "$scratch/dea-init"`, "failed tools: open "},
			{copyTools + `cp /bin/ls "$scratch/dea-init"`, "failed tools: /"},
			{copyTools + `rm "$scratch/dea-static"`, "failed tools: stat "},
			{copyTools + `cp /bin/ls "$scratch/dea-static"`, "warning tools: dea-static is dynamically linked"},
			{hide + `$(type -ap mkfs.ext4) /sbin/mkfs.ext4`, "failed tools: mkfs.ext4 is missing"},
			{hide + `/usr/{,local/}bin/git`, "warning tools: git is missing"},
			{`for to in 10.0.0.0/8 172.16.0.0/12 198.18.0.0/15; do ip route add blackhole $to; done`, "failed subnet: no subnet for containers"},
			{`ip route add blackhole 10.0.0.0/8`, ""},
			{forward + `accept; }; add rule inet wall out counter reject'`, "warning firewalls: the chain out of table wall ends in"},
			{forward + `accept; }; add rule inet wall out tcp dport 25 reject'`, ""},
			{forward + `drop; }'`, ""},
			{`echo filter >"$scratch/ip_tables_names"; mount --bind "$scratch" /proc/$$/net`, "warning firewalls: iptables-legacy"},
			{`mount -t tmpfs none "$scratch"; data=$scratch/new`, "failed disk: /"},
			{smallDisk + `8G noexec`, "failed disk: /"},
			{smallDisk + `64M rw`, "failed disk: /"},
			{smallDisk + `2G rw`, "warning disk: /"},
			{`chmod o+w "$scratch"; data=$scratch`, "failed disk: others could tamper"},
			{`flags="--domain example.com --https 127.0.0.1:8070"`, "failed ports: 127.0.0.1:8070 is in use"},
		} {
			problems := slices.DeleteFunc(doctorFinds(t, data, c.fault), func(f doctor.Finding) bool {
				return !strings.Contains(c.want, f.Check) && slices.ContainsFunc(usual, func(u doctor.Finding) bool { return u.Check == f.Check })
			})
			found := slices.ContainsFunc(problems, func(f doctor.Finding) bool {
				return strings.HasPrefix(string(f.Status)+" "+f.Check+": "+f.Detail, c.want) && f.Fix != ""
			})
			if found == (c.want == "") {
				t.Errorf("after %s\nwant %q, and dea doctor found %+v", c.fault, c.want, problems)
			}
		}
	})
}

func TestDoctorChangesNothingAndSeesANewRouteClash(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		failures := func(data string) []doctor.Finding {
			problems := doctorProblems(t, exec.Command(testbed.Binary(t, "dea"), "doctor", "--json", "--data", data))
			return slices.DeleteFunc(problems, func(f doctor.Finding) bool { return f.Status != doctor.Failed })
		}
		parent := t.TempDir()
		data := filepath.Join(parent, "data")
		before := testbed.Footprint(t, data)
		wantEqual(t, "failures before a start", failures(data), []doctor.Finding{})
		wantEqual(t, "the machine", testbed.Footprint(t, data), before)
		wantEqual(t, "new files", testbed.Shell(t, `find /run "$1" -mindepth 1`, parent), "")

		p := testbed.StartPlatform(t, "")
		wantEqual(t, "failures beside the platform", failures(p.DataDir), []doctor.Finding{})
		testbed.Shell(t, "ip route add blackhole 10.252.8.0/24")
		if got := failures(p.DataDir); len(got) != 1 || got[0].Check != "subnet" || !strings.Contains(got[0].Detail, "10.252.8.0/24") {
			t.Errorf("with a route into the containers' subnet, dea doctor found %+v", got)
		}
	})
}
