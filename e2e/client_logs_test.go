package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

// following is a running dea logs -f, or dea files -f.
type following struct {
	developer
	path      string
	wait      func() error
	interrupt func() string // returns all that it printed
}

func (d developer) follows(args ...string) following {
	return d.watches(append([]string{"logs", "-f"}, args...)...)
}

func (d developer) watches(args ...string) following {
	output, err := os.Create(filepath.Join(d.t.TempDir(), "logs"))
	testbed.Must(d.t, err)
	defer output.Close()
	cmd := d.Command(args...)
	cmd.Stdout = output
	testbed.Must(d.t, cmd.Start())
	f := following{developer: d, path: output.Name(), wait: cmd.Wait}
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
		f := d.follows("shop", "-n", "100000")
		f.await("stdout | 20\n", 1)
		d.End(syscall.SIGUSR1)
		d.Boot()
		reached := strings.Count(d.runs("files", "shop", "logs/stdout.log").Stdout, "\n")
		f.await(fmt.Sprintf("stdout | %d\n", reached), 1)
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
		if builds := strings.Count(printed, "| -----> Uploading droplet"); builds != 2 {
			t.Errorf("followed %d of 2 builds", builds)
		}
		next := map[string]int{}
		for _, line := range regexp.MustCompile(`(?m)^\S+ web\.0 +(\w+) stdout \| (last was )?(\d+)$`).FindAllStringSubmatch(printed, -1) {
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
		d.sees(d.runs("logs", "loud").Stdout, ` web\.0 +`+id+` stdout \| before$`, `x \[line cut at 32 KB\]$`,
			`stderr \| red \\x1b\]0;title\\a$`, ` worker\.1 \w{8} stdout \| worker 1$`, ` web\.0 +\w{8} stderr \| dying$`, "status 9")

		d.inside("loud", "touch go")
		f.await("| after\n", 1)
		if lines := strings.Count(f.interrupt(), "y"+cut); lines != 200 {
			t.Errorf("followed %d of 200 lines across a rotation", lines)
		}
		d.sees(d.runs("logs", "loud").Stdout, `\| 200 y+ \[line cut`, `\| after$`)
		d.runs("stop", "loud")
		testbed.Eventually(t, func() error {
			if !strings.Contains(d.runs("logs", "loud").Stdout, "dea    | earlier stdout is left out: only the end") {
				return errors.New("the collected log's cut is not marked")
			}
			return nil
		})
	})
}

func (d developer) logLines(args ...string) (lines []api.LogLine) {
	d.t.Helper()
	for text := range strings.Lines(d.runs(append([]string{"logs", "--json"}, args...)...).Stdout) {
		var line api.LogLine
		testbed.Must(d.t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

func TestClientMergesLogsAndKeepsThemPastTheirInstances(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		began := time.Now()
		d.save("Procfile", "release: echo migrated\nweb: trap 'echo goodbye; exit' TERM; perl probe.pl & wait\n", 0o644)
		d.runs("push", "shop")
		d.inside("shop", "echo one >/proc/$PPID/fd/1; sleep 0.1; echo two >/proc/$PPID/fd/2; sleep 0.1; echo three >/proc/$PPID/fd/1")
		story := func() string {
			var told []string
			for _, line := range d.logLines("shop") {
				if regexp.MustCompile(`^(migrated|one|two|three|goodbye)$|Uploading droplet`).MatchString(line.Text) {
					told = append(told, fmt.Sprintf("%s %s %.8s", line.Process, line.Stream, line.Text))
				}
			}
			return strings.Join(told, ", ")
		}
		awaitStory := func(want string) {
			t.Helper()
			testbed.Eventually(t, func() error {
				if got := story(); got != want {
					return fmt.Errorf("got %s", got)
				}
				return nil
			})
		}
		const running = "staging stdout -----> U, release stdout migrated, web stdout one, web stderr two, web stdout three"
		awaitStory(running)
		d.sees(d.runs("files", "shop", "logs/stderr.log").Stdout, `\Atwo\n\z`)

		// One instance is replaced, and the other ends with its node, after the controller.
		d.runs("restart", "shop")
		awaitStory(running + ", web stdout goodbye")
		d.End(syscall.SIGTERM)
		d.Boot()
		const all = running + ", web stdout goodbye, web stdout goodbye"
		awaitStory(all)
		d.runs("stop", "shop")
		testbed.Eventually(t, func() error {
			if waiting, _ := filepath.Glob(d.DataDir + "/*/finished-logs/*"); len(waiting) > 0 {
				return fmt.Errorf("the node still has %q", waiting)
			}
			return nil
		})

		lines := d.logLines("shop")
		if !slices.IsSortedFunc(lines, func(a, b api.LogLine) int { return a.Time.Compare(b.Time) }) || lines[0].Time.Before(began) || time.Since(lines[len(lines)-1].Time) < 0 {
			t.Errorf("the times are wrong, for a test that began at %s: %v", began, lines)
		}
		if last := d.logLines("shop", "--process", "staging", "-n", "1"); len(last) != 1 || last[0].Process != api.ProcessStaging {
			t.Errorf("the build's last line: %v", last)
		}
		d.sees(d.runs("logs", "shop", "--since", "1ns").Stderr, "no such lines")
		d.sees(d.runs("logs", "shop", "--since", "1d").Stdout, "migrated")
		d.sees(d.fails(2, "logs", "shop", "--since", "10"), "such as 30s")
		d.sees(d.fails(2, "logs", "shop", "-n", "100001"), "from 0 to 100000")

		f := d.follows("shop")
		f.await("migrated", 1)
		d.runs("delete", "shop", "-f")
		d.gets(fmt.Sprint(f.wait()), "exit status 1")
		d.runs("push", "shop", "--no-start")
		if got := story(); got != "staging stdout -----> U" {
			t.Errorf("a new app of the same name has %s", got)
		}
	})
}

func TestClientDownloadsAndTailsFiles(t *testing.T) {
	asDeveloper(t, "directory_server: {streaming_timeout: 1}", func(t *testing.T, d developer) {
		d.runs("push", "shop")
		d.inside("shop", `mkdir -p data/empty data/bin; seq 20 >data/log; printf '\0\377' >data/bin/run; chmod 4755 data/bin/run
ln -s bin/run data/good; ln -s /etc/passwd data/bad; mkfifo data/fifo; touch "data/$(printf 'a\033b')"; mkdir holes; truncate -s 100G holes/big`)
		d.sees(d.runs("files", "shop", "app/data", "--json").Stdout, `"name":"bad","type":"link",.*"target":"/etc/passwd"`, `"name":"log","type":"file","size":51,`)
		d.sees(d.runs("files", "shop", "app/data/", "-o", ".").Stderr, `left out a\\x1bb`, `left out bad: .*/etc/passwd`, `^Saved data: 2 files, 53`)
		d.gets(testbed.Shell(t, `cd "$1"/data; find . -mindepth 1 -printf '%P %y\n' | sort; od -An -tx1 good; test -x good -a ! -u good && echo runs`, d.dir),
			"bin d\nbin/run f\nempty d\ngood l\nlog f\n 00 ff\nruns")
		d.sees(d.fails(1, "files", "shop", "app/data", "-o", "."), "data is in the way")
		d.sees(d.fails(1, "files", "shop", "app/holes", "-o", "."), "over 8GiB; --max-size")
		d.sees(d.fails(1, "files", "shop", "app/data/log", "-o", "new/"), "there is no folder new/")
		d.sees(d.fails(1, "files", "shop", "app/data/bad"), "beneath /home/vcap; dea exec")
		d.runs("files", "shop", "app/data/good", "-o", "copy")
		d.runs("files", "shop", "logs", "-o", ".")
		d.gets(testbed.Shell(t, `cd "$1"; cmp copy data/good; ls -A . logs | xargs`, d.dir), ".: Procfile copy data logs probe.pl logs: stderr.log stdout.log")
		if status, _, _ := testbed.Fetch(strings.Replace(strings.TrimSpace(d.runs("files", "shop", "app", "--url").Stdout), "path=app", "path=app//tar", 1), ""); status != 401 {
			t.Errorf("a listing's URL, changed to ask for its files, got %d", status)
		}

		f := d.watches("files", "shop", "app/data/log", "-f")
		f.await("20\n", 1)
		d.inside("shop", "echo 21 >>data/log; sleep 1.2; mv data/log data/log.1; echo 22 >data/log")
		f.await("22\n", 1)
		d.End(syscall.SIGUSR1)
		d.Boot()
		d.inside("shop", "echo 23 >>data/log")
		f.await("23\n", 1)
		d.gets(d.runs("files", "shop", "app/data/log", "-o", "-").Stdout, "22\n23\n")
		d.sees(d.fails(1, "files", "shop", "app", "-f"), "it is a folder")
		d.runs("stop", "shop")
		testbed.Must(t, f.wait())
		d.gets(f.printed(), testbed.Shell(t, "seq 11 23")+"\n")
	})
}
