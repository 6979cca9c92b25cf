package container_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"

	"dea/internal/container"
	"dea/internal/testbed"
)

// expectedParent is the group that should hold ours. On v2 that depends on how we were started, which make test-vm says.
func expectedParent(t *testing.T, controller string) string {
	if parent := os.Getenv("DEA_TEST_CGROUP_PARENT"); parent != "" {
		return filepath.Join("/sys/fs/cgroup", parent)
	}
	if container.CgroupVersion() == 1 {
		own, err := cgroups.GetOwnCgroup(controller)
		testbed.Must(t, err)
		mount, root, err := cgroups.FindCgroupMountpointAndRoot("", controller)
		testbed.Must(t, err)
		return filepath.Join(mount, strings.TrimPrefix(own, root))
	}
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	testbed.Must(t, err)
	if delegated, ok := strings.CutSuffix(own[""], "/agent"); ok {
		return filepath.Join("/sys/fs/cgroup", delegated)
	}
	return "/sys/fs/cgroup"
}

func TestCgroupIsInItsPlaceWithItsLimits(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("", func(spec *container.Spec) {
			spec.Limits.MemoryMB, spec.Limits.Processes, spec.Limits.CPUShares = 100, 50, 200
		})
		want := map[string]string{"memory.limit_in_bytes": "104857600", "pids.max": "66", "cpu.shares": "200"}
		if container.CgroupVersion() == 2 {
			want = map[string]string{"memory.max": "104857600", "pids.max": "66", "cpu.weight": "200"}
		}
		for file, limit := range want {
			controller, _, _ := strings.Cut(file, ".")
			parent := expectedParent(b.T, controller)
			found, _ := filepath.Glob(filepath.Join(parent, "dea-"+b.config.Install.ID, "*", file))
			if len(found) != 1 {
				b.Fatalf("beneath %s there are %v, want one container's %s", parent, found, file)
			}
			if got, err := os.ReadFile(found[0]); strings.TrimSpace(string(got)) != limit {
				b.Errorf("%s is %q (%v), want %s", found[0], got, err, limit)
			}
			if pids, err := cgroups.GetPids(filepath.Dir(found[0])); len(pids) == 0 {
				b.Errorf("%s holds no process: %v", filepath.Dir(found[0]), err)
			}
			// A runtime sizes its heap from this, and an app must not raise it.
			inside := "/sys/fs/cgroup/" + file
			if container.CgroupVersion() == 1 {
				inside = "/sys/fs/cgroup/" + controller + "/" + file
			}
			c.prints("cat "+inside, limit)
			c.fails("echo 1000 >"+inside, inside)
		}
	})
}

func TestUsageIsCountedInBytesAndNanoseconds(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("")
		c.launch(`exec perl -e '$| = 1; vec($held, 30 << 20, 8) = 1; do { @t = times } until $t[0] + $t[1] > 0.3; print "ready\n"; sleep'`)
		c.awaitLog("ready")
		if used, err := c.MemoryInUse(); used < 30<<20 || used > 100<<20 {
			b.Errorf("an app that holds 30 MB uses %d bytes (%v)", used, err)
		}
		if used, err := c.CPUTime(); used < 250*time.Millisecond || used > testbed.Patience {
			b.Errorf("an app that worked for 0.3 s used %s (%v)", used, err)
		}
	})
}
