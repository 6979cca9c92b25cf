package testbed

import (
	"crypto/sha256"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Shell runs a script that must succeed, and returns its output.
func Shell(t testing.TB, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("bash", append([]string{"-ec", script, "bash"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

const footprintScript = `
	set +e
	grep -lxE 'Uid:\s+[0-9]{10}\s.*' /proc/[0-9]*/status 2>/dev/null | xargs -r grep -L '^State:.Z' 2>/dev/null
	cut -d' ' -f5 /proc/self/mountinfo
	grep -s "^$1/" /sys/block/loop*/loop/backing_file
	find /sys/fs/cgroup -path "*/dea-$2*" -type d 2>/dev/null
	ip -o link | cut -d: -f2
	ip -4 route show table all
	nft list ruleset
	echo "forwarding $(cat /proc/sys/net/ipv4/ip_forward)"`

// Footprint lists what an install could leave on an isolated test's machine: containers' processes, mounts, loop
// devices, cgroups, interfaces, routes, firewall rules and forwarding.
func Footprint(t testing.TB, dataDir string) []string {
	t.Helper()
	id := fmt.Sprintf("%.4x", sha256.Sum256([]byte(dataDir)))
	return strings.Split(Shell(t, footprintScript, dataDir, id), "\n")
}

// AwaitFootprint waits for the machine to be as it was.
func AwaitFootprint(t testing.TB, dataDir string, before []string) {
	t.Helper()
	Eventually(t, func() error {
		if after := Footprint(t, dataDir); !slices.Equal(after, before) {
			left := slices.DeleteFunc(slices.Clone(after), func(line string) bool { return slices.Contains(before, line) })
			return fmt.Errorf("the machine had %d things and has %d; left behind: %q", len(before), len(after), left)
		}
		return nil
	})
}
