package container_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/stack"
	"dea/internal/testbed"
)

func TestAnAppIsNobodySpecial(t *testing.T) {
	isolated(t, func(b *bed) {
		c, neighbour := b.claim(""), b.claim("")
		neighbour.serve()
		neighbour.prints("echo secret > /tmp/theirs; echo secret > theirs; echo secret > /dev/shm/theirs", "")

		c.prints("id", "uid=2000(vcap) gid=2000(vcap) groups=2000(vcap)")
		c.prints(`grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | sort -u | xargs`, "0000000000000000 1 2")
		if c.Owner() == neighbour.Owner() || c.Owner() < 1<<30 {
			b.Errorf("host uids %d and %d, want a range of its own for each", c.Owner(), neighbour.Owner())
		}
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			ours, err := os.Readlink("/proc/self/ns/" + kind)
			testbed.Must(b, err)
			theirs, _ := neighbour.try("readlink /proc/self/ns/" + kind)
			if own, status := c.try("readlink /proc/self/ns/" + kind); status != 0 || own == ours || own == theirs {
				b.Errorf("the %s namespace is shared: %s", kind, own)
			}
		}
		c.prints(`for p in /proc/[0-9]*; do read -r name <$p/comm; echo $name; done`, "dea-init\nbash")
		c.prints("find /tmp /home/vcap /dev/shm -mindepth 1", "")
		c.prints("tail -n +2 /proc/net/tcp", "")
		c.prints(`for p in /etc/shadow /etc/ssh /etc/ssl/private /root `+b.config.Install.Dir+` /usr/local/etc/* /usr/local/src/*; do
			test ! -e "$p" || echo "$p"; done; cat /proc/cmdline`, "")
		c.prints("find /proc/fs /sys/firmware /sys/devices/virtual/block -mindepth 1", "")
		c.prints("ls /dev | xargs", "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero")
		c.prints(`awk '$6 !~ /^ro,/ && $5 != "/sys/fs/cgroup" { print $5 }' /proc/self/mountinfo | sort | xargs`, "/.dea/disk /dev/pts /dev/shm /home/vcap /proc /tmp")
		c.prints(`awk '$6 !~ /nosuid/ && $5 != "/" && $4 !~ /empty$/ { print $5 }' /proc/self/mountinfo`, "")
		c.prints("exec 3<>/dev/ptmx; ls /dev/pts | xargs", "0 ptmx")
		c.fails("ls /.dea", "Permission denied")
		c.fails("ls /proc/1/fd", "Permission denied")
		for _, dir := range []string{"/", "/usr", "/etc", "/home", "/dev", "/proc/fs", "/sys/firmware", container.ToolsDir} {
			c.fails("touch "+dir+"/x", "Read-only file system")
		}
		c.fails("echo max | tee /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max", "Read-only file system")
		c.fails("unshare -U true", "Operation not permitted")
		c.fails(fmt.Sprintf(`perl -e 'socket(S, %d, 1, 0) or die "$!"'`, unix.AF_VSOCK), "Function not implemented")

		c.fails(fmt.Sprintf(`perl -e 'socketpair(A, B, %d, 1, 0) or die "$!"'`, unix.AF_TIPC), "Function not implemented")

		c.prints("for signal in TERM INT HUP QUIT ABRT SEGV KILL STOP USR1; do kill -$signal 1; done", "")
		c.prints("echo still here >/dev/stderr", "still here")
	})
}

func TestTheDropletIsSharedAndNeverChanged(t *testing.T) {
	isolated(t, func(b *bed) {
		layer := b.TempDir()
		file := filepath.Join(layer, "app", "lib", "private")
		testbed.Must(b, os.MkdirAll(filepath.Dir(file), 0o700))
		testbed.Must(b, os.WriteFile(file, []byte("built\n"), 0o600))
		for path := file; path != filepath.Dir(layer); path = filepath.Dir(path) {
			testbed.Must(b, os.Chown(path, stack.UserID, stack.UserID))
		}
		first, second := b.claim(layer), b.claim(layer)
		first.prints(`echo changed >> /app/lib/private && perl -e 'rename "app/lib", "app/moved" or die $!' && cat app/moved/private`, "built\nchanged")
		second.prints("stat -c %U app/lib/private; cat app/lib/private; rm -r app", "vcap\nbuilt")
		if text, err := os.ReadFile(file); string(text) != "built\n" {
			b.Errorf("the shared layer holds %q (%v)", text, err)
		}
		if text, err := first.Home().ReadFile("app/moved/private"); string(text) != "built\nchanged\n" {
			b.Errorf("Home shows %q (%v)", text, err)
		}
	})
}

func TestLimitsHoldAndSpareTheNeighbour(t *testing.T) {
	isolated(t, func(b *bed) {
		neighbour := b.claim("")
		neighbour.serve()
		small := func(spec *container.Spec) {
			spec.Limits = container.Limits{MemoryMB: 48, DiskMB: 20, FDs: 100, Processes: 40, Inodes: 500, CPUShares: 2}
		}

		c := b.claim("", small)
		c.prints("cat /proc/sys/user/max_inotify_{instances,watches}",
			testbed.Shell(b, `for f in /proc/sys/user/max_inotify_{instances,watches}; do echo $(($(cat $f) / 8)); done`))
		c.prints("ulimit -Sn; ulimit -Hn", "100\n100")
		c.prints(`perl -e 'push @open, $f while open($f = undef, "<", "/dev/null"); print "$!"'`, "Too many open files")

		c.prints("head -c 12M /dev/zero > /tmp/a && head -c 7M /dev/zero > b", "")
		c.fails("head -c 3M /dev/zero > c", "No space left on device")
		if used, err := c.DiskInUse(); used < 19<<20 || used > 22<<20 {
			b.Errorf("a full disk of 20 MB uses %d bytes (%v)", used, err)
		}
		c.await(c.launch("echo a full disk does not stop the log"))
		c.awaitLog("a full disk does not stop the log")
		c.fails("rm /tmp/a b c; touch {1..600}", "No space left on device")
		neighbour.answers()

		c = b.claim("", small)
		c.launch(`exec perl -e '$| = 1; $n = 0; while (defined($p = fork)) { sleep if !$p; $n++ } print "forked $n: $!\n"; sleep'`)
		c.awaitLog("Resource temporarily unavailable")
		if n, _ := strconv.Atoi(strings.Trim(strings.Fields(c.log("stdout.log"))[1], ":")); n < 20 || n >= 40 {
			b.Errorf("forked %d processes under a limit of 40", n)
		}
		testbed.Must(b, c.KillAll(b.Context()))
		c.prints("cat /proc/self/oom_score_adj; ulimit -Su; sleep .1; cat /proc/1/oom_score_adj", "500\n40\n0")

		// The cgroup holds an app that lifts its own limit, whatever becomes of its dea-init.
		c = b.claim("", small)
		c.launch(`ulimit -Su hard; exec perl -e '$n = 0; while (defined($p = fork)) { sleep if !$p; $n++ } open F, ">n"; print F "$n\n"; close F; sleep'`)
		testbed.Eventually(b, func() error {
			text, err := c.Home().ReadFile("n")
			if n, _ := strconv.Atoi(strings.TrimSpace(string(text))); n < 40 || n >= 40+16 {
				return fmt.Errorf("forked %q processes in a cgroup of 40 and dea-init's 16 (%w)", text, err)
			}
			return nil
		})

		c = b.claim("", small)
		bomb := c.launch(`exec perl -e '$| = 1; print "lit\n"; fork while 1'`)
		c.awaitLog("lit")
		neighbour.answers()
		testbed.Must(b, c.Stop(b.Context(), 100*time.Millisecond)) // a child forked during the SIGTERM escapes it
		c.await(bomb)

		c = b.claim("", small)
		if c.OutOfMemory() {
			b.Error("out of memory before it began")
		}
		exit := c.await(c.launch(`exec perl -e 'push @all, "x" x 1e6 while 1'`))
		if exit.Signal != int(unix.SIGKILL) || !c.OutOfMemory() {
			b.Errorf("past its memory the app ended with %+v, out of memory: %t", exit, c.OutOfMemory())
		}
		neighbour.answers()
	})
}

func TestALimitThatCannotBeSetFailsTheStart(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("", func(spec *container.Spec) { spec.Limits.FDs = 1 << 30 })
		if _, err := c.Launch(b.Context(), c.script("true")); err == nil || !strings.Contains(err.Error(), "descriptors") {
			b.Errorf("got %v, want an error that names the limit", err)
		}
	})
}

func TestBindMounts(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		shared := t.TempDir()
		testbed.Must(t, os.Chmod(shared, 0o777))
		testbed.Must(t, os.WriteFile(filepath.Join(shared, "given"), []byte("hello"), 0o644))
		config := containertest.Config(t)
		config.BindMounts = []container.BindMount{
			{Source: shared, Destination: "/var/vcap/scratch", Writable: true},
			{Source: shared, Destination: "/usr/local/not/there"},
			{Source: filepath.Join(shared, "given"), Destination: "/etc/given"},
		}
		c := openBed(t, config).claim("")
		c.prints("cat /etc/given; echo ' again' > /var/vcap/scratch/made; cat /usr/local/not/there/made", "hello again")
		c.fails("touch /usr/local/not/there/more", "Read-only file system")
	})
}
