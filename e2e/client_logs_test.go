package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

// following is a running dea logs -f.
type following struct {
	developer
	path      string
	interrupt func() string // returns all that it printed
}

func (d developer) follows(args ...string) following {
	output, err := os.Create(filepath.Join(d.t.TempDir(), "logs"))
	testbed.Must(d.t, err)
	defer output.Close()
	cmd := d.Command(append([]string{"logs", "-f"}, args...)...)
	cmd.Stdout = output
	testbed.Must(d.t, cmd.Start())
	f := following{developer: d, path: output.Name()}
	f.interrupt = func() string {
		testbed.Must(d.t, cmd.Process.Signal(syscall.SIGINT))
		testbed.Must(d.t, cmd.Wait())
		return f.printed()
	}
	return f
}

func (f following) printed() string {
	text, err := os.ReadFile(f.path)
	testbed.Must(f.t, err)
	return string(text)
}

func (f following) await(text string, times int) {
	f.t.Helper()
	testbed.Eventually(f.t, func() error {
		if printed := f.printed(); strings.Count(printed, text) < times {
			return fmt.Errorf("%q is not there %d times, at the end of:\n%s", text, times, printed[max(0, len(printed)-2000):])
		}
		return nil
	})
}

// clientCounter numbers its lines, and at a stop or a crash says how many there were.
const clientCounter = `$| = 1;
my $n = 0;
$SIG{TERM} = sub { $done = 1 };
until ($done) { print ++$n, "\n"; select undef, undef, undef, 0.002; $done = 1 if -e 'crash' }
print "last was $n\n";
`

func TestClientFollowsRestartsAndRollouts(t *testing.T) {
	asDeveloper(t, "directory_server: {streaming_timeout: 1}", func(t *testing.T, d developer) {
		d.save("counter.pl", clientCounter, 0o644)
		d.save("Procfile", "web: perl counter.pl & echo $! >pid; perl probe.pl & wait $(cat pid); wait $(cat pid)\n", 0o644)
		d.runs("push", "shop")
		f := d.follows("shop", "-n", "1000000")
		for i, change := range []func(){
			func() { d.runs("restart", "shop") },
			func() { d.runs("push", "shop") },
			func() { _, _, _ = testbed.Fetch("http://shop.localhost:8080", "touch crash") }, // it may end before it answers
			func() { d.runs("stop", "shop") },
		} {
			f.await("stdout | 20\n", i+1)
			change()
			f.await("last was", i+1)
		}
		printed := f.interrupt()
		d.sees(printed, `stderr \| .*exited with status 0`)
		next := map[string]int{}
		for _, line := range regexp.MustCompile(`(?m)^web\.0 (\w+) stdout \| (last was )?(\d+)$`).FindAllStringSubmatch(printed, -1) {
			if line[2] == "" {
				next[line[1]]++
			}
			if line[3] != fmt.Sprint(next[line[1]]) {
				t.Fatalf("%q comes in the place of line %d", line[0], next[line[1]])
			}
		}
		if len(next) != 4 || strings.Contains(printed, " dea    | ") {
			t.Errorf("lines by instance: %v; marks: %q", next, regexp.MustCompile(`.* dea    \|.*`).FindAllString(printed, -1))
		}
	})
}

func TestClientShowsHugeLinesAndEverySource(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.save("flood.pl", `$| = 1;
print STDERR "\e[31mred\e[0m \e]0;title\a\n";
print "before\n", 'x' x (5 << 20), "\n";
select undef, undef, undef, 0.01 until -e 'go';
for (1 .. 200) { print "$_ ", 'y' x (100 << 10), "\n"; select undef, undef, undef, 0.01 }
print "after\n";
`, 0o644)
		d.save("manifest.yml", `applications:
- name: loud
  command: perl flood.pl & exec perl probe.pl
  processes: [{type: worker, instances: 2, command: "echo worker $CF_INSTANCE_INDEX; sleep 1000"}]
`, 0o644)
		d.runs("push")
		d.fails(1, "push", "-c", "echo dying >&2; exit 9")
		id := clientJSON[api.App](d, "app", "loud").Instances[0].ID[:8]
		f := d.follows("loud")
		const cut = " [line cut at 32 KB]\n"
		f.await("x"+cut, 1)
		f.await("| worker ", 2)
		d.sees(d.runs("logs", "loud").Stdout, `^web\.0 `+id+` stdout \| before$`, `x \[line cut at 32 KB\]$`,
			`stderr \| red \\x1b\]0;title\\a$`, `^worker\.1 \w{8} stdout \| worker 1$`, `^web\.0 \w{8} stderr \| dying$`, "status 9")

		d.inside("loud", "touch go")
		f.await("| after\n", 1)
		if lines := strings.Count(f.interrupt(), "y"+cut); lines != 200 {
			t.Errorf("followed %d of 200 lines across a rotation", lines)
		}
		d.sees(d.runs("logs", "loud").Stdout, `dea    \| earlier stdout is not shown`, `\| 200 y+ \[line cut`, `\| after$`)
	})
}
