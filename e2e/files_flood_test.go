package e2e

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	"dea/internal/testbed"
)

// One line of 5 MB, then, once told, lines of 100 KB at 100 a second. Each begins with its number.
const filesFlooder = `$| = 1;
print "huge ", "x" x 5e6, "\n";
select undef, undef, undef, 0.02 until -e "go";
until (-e "stop") { print ++$n, " ", "x" x 1e5, "\n"; select undef, undef, undef, 0.01 }
print "calm after $n\n";`

func TestFilesLogsWorkThroughHugeLinesAndAFlood(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		loud := strings.TrimSpace(p.Dea("push", "loud", "-p", testbed.Folder(t, map[string]string{
			"probe.pl": testbed.ProbeApp, "flood.pl": filesFlooder, "Procfile": "web: perl flood.pl & exec perl probe.pl",
		})))
		quiet := strings.TrimSpace(p.Dea("push", "quiet", "-p", helloExample))
		const cut = "x [line cut at"
		testbed.Eventually(t, func() error {
			if recent := p.Dea("logs", "loud"); !strings.Contains(recent, "huge x") || !strings.Contains(recent, cut) {
				return fmt.Errorf("the recent log is %.200q", recent)
			}
			return nil
		})

		follower := p.Command("logs", "loud", "-f")
		output, err := follower.StdoutPipe()
		testbed.Must(t, err)
		follower.Stderr = follower.Stdout
		testbed.Must(t, follower.Start())
		defer follower.Wait() //nolint:errcheck // it is killed
		watchdog := time.AfterFunc(3*testbed.Patience, func() { _ = follower.Process.Kill() })
		defer watchdog.Reset(0)
		live := bufio.NewReader(output)
		for !strings.Contains(filesLine(t, live), "huge x") {
		}

		// Every line comes once and in order, unless a mark says that some are missing.
		last, marks, marked := 0, 0, false
		follow := func(until func(line string) bool) {
			for {
				line := filesLine(t, live)
				before, _, numbered := strings.Cut(line, " xxx")
				var n int
				if _, err := fmt.Sscan(before[strings.LastIndex(before, " ")+1:], &n); numbered && err == nil {
					if n <= last || n > last+1 && !marked {
						t.Fatalf("line %d follows %d", n, last)
					}
					last, marked = n, false
				} else if strings.Contains(line, "may be dropped here") {
					marks, marked = marks+1, true
				}
				if until(line) {
					return
				}
			}
		}
		testbed.Page(t, loud, "touch go")
		follow(func(string) bool { return last >= 200 }) // past the first rotation

		// The follower is not read for now, so it falls behind.
		testbed.Eventually(t, func() error {
			testbed.Page(t, quiet+"/during", "")
			if recent := p.Dea("logs", "loud"); !strings.Contains(recent, cut) {
				t.Fatalf("during the flood the recent log is %.200q", recent)
			}
			newest := filesOpen(t, strings.TrimSpace(p.Dea("files", "loud", "logs/stdout.log", "--url")))
			var n int
			if _, err := newest.ReadString('\n'); err == nil {
				_, _ = fmt.Fscan(newest, &n) // it may have no line yet
			}
			if n < last+1300 { // more than the two files, the one that is open and every buffer on the way
				return fmt.Errorf("the flood is at line %d", n)
			}
			return nil
		})
		testbed.Page(t, loud, "touch stop")
		follow(func(line string) bool { return strings.HasSuffix(line, fmt.Sprint("calm after ", last)) })
		if marks == 0 {
			t.Error("a follower that fell 130 MB behind was shown no gap")
		}
		if recent := p.Dea("logs", "quiet"); !strings.Contains(recent, "GET /during") {
			t.Errorf("the neighbour's log is %q", recent)
		}
	})
}
