//go:build bench

package bench

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

// logsLab is a platform with the probe app, which has the logger beside it.
type logsLab struct {
	*testbed.Platform
	t        *testing.T
	dir, url string
}

func newLogsLab(t *testing.T, settings string) *logsLab {
	lab := &logsLab{Platform: testbed.StartPlatform(t, settings), t: t}
	lab.dir = testbed.Folder(t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl"})
	testbed.Shell(t, `gcc -O2 -static -o "$1"/logger "$2"/scripts/bench/testdata/logger.c`, lab.dir, testbed.Repo())
	lab.url = strings.TrimSpace(lab.Dea("push", "app", "-p", lab.dir))
	return lab
}

// inApp runs the logger with the app's own standard output, and onHost with a file. Both return its standard error.
func (lab *logsLab) inApp(args string) string {
	return testbed.Page(lab.t, lab.url, "./logger "+args+" >/proc/$MAIN/fd/1")
}

func (lab *logsLab) onHost(args string) string {
	return testbed.Shell(lab.t, `cd "$1"; ./logger `+args+` >>file`, lab.dir)
}

// delays times lines from the logger's clock to their arrival from a follower.
func (lab *logsLab) delays(follower *exec.Cmd, log func(args string) string) (delays durations) {
	const ticks, warmUp = 175, 25
	output, err := follower.StdoutPipe()
	testbed.Must(lab.t, err)
	testbed.Must(lab.t, follower.Start())
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(output); len(delays) < ticks && lines.Scan(); {
			_, stamp, _ := strings.Cut(lines.Text(), "tick ")
			if nanos, err := strconv.ParseInt(stamp, 10, 64); err == nil {
				delays = append(delays, time.Since(time.Unix(0, nanos)))
			}
		}
	})
	log(fmt.Sprint("tick ", ticks))
	defer time.AfterFunc(testbed.Patience, func() { _ = follower.Process.Kill() }).Reset(0)
	if reading.Wait(); len(delays) < ticks {
		lab.t.Fatalf("%s printed %d of %d lines", follower, len(delays), ticks)
	}
	return delays[warmUp:]
}

func TestLogs(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		lab := newLogsLab(t, "")
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		lab.onHost("tick 0")
		tail := lab.delays(exec.Command("tail", "-f", filepath.Join(lab.dir, "file")), lab.onHost)
		ours := lab.delays(lab.Command("logs", "app", "-f"), lab.inApp)
		fmt.Fprintln(table, "A line's delay, ms\tdea logs -f\ttail -f\ttimes")
		for name, q := range map[string]float64{"median": 0.5, "p95": 0.95} {
			fmt.Fprintf(table, "%s\t%.3f\t%.3f\t%.1fx\n", name, ours.ms(q), tail.ms(q), ours.ms(q)/tail.ms(q))
		}

		fmt.Fprintln(table, "\nThousands of 100-byte lines a second\tan app\tto a file\tspeed")
		for _, perWrite := range []int{1, 40} {
			lines := 300_000 * min(perWrite, 4)
			var app, file []float64
			rate := func(log func(string) string) float64 {
				nanos, err := strconv.ParseFloat(log(fmt.Sprint("flood ", lines, " ", perWrite)), 64)
				testbed.Must(t, err)
				return float64(lines) / nanos * 1e6
			}
			for range 5 {
				testbed.Must(t, os.Remove(filepath.Join(lab.dir, "file")))
				app, file = append(app, rate(lab.inApp)), append(file, rate(lab.onHost))
			}
			fmt.Fprintf(table, "%d a write\t%.0f\t%.0f\t%.2fx\n", perWrite, median(app), median(file), median(app)/median(file))
		}
		testbed.Must(t, table.Flush())
	})
}

// TestLogsIdle watches for as long as the streams' keep-alives are apart.
func TestLogsIdle(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const followers, window = 200, 20 * time.Second
		lab := newLogsLab(t, "")
		measure := func(name string) {
			time.Sleep(time.Second)
			user, system := cpuTime(t, lab.Cmd.Process.Pid)
			time.Sleep(window)
			userAfter, systemAfter := cpuTime(t, lab.Cmd.Process.Pid)
			used := userAfter + systemAfter - user - system
			fmt.Printf("dea up with %s: %.2f%% of a core, %.0f MB at its peak\n", name, 100*used.Seconds()/window.Seconds(), peakMB(lab.Cmd.Process.Pid))
		}
		measure("no follower")
		var config api.Config
		testbed.Must(t, json.Unmarshal([]byte(testbed.Shell(t, `cat "$1"/client.json`, lab.DataDir)), &config))
		client, err := api.NewClient(config)
		testbed.Must(t, err)
		var woken sync.WaitGroup
		woken.Add(followers)
		for range followers {
			go func() {
				done := sync.OnceFunc(woken.Done)
				defer done()
				err := client.Logs(t.Context(), "app", api.LogQuery{Follow: true}, func(string) {}, func(api.LogLine) { done() }, func() {})
				if t.Context().Err() == nil {
					t.Error(err)
				}
			}()
		}
		testbed.Eventually(t, func() error {
			scrape := testbed.Shell(t, `curl -sS --noproxy '*' --oauth2-bearer "$1" "$2"/metrics`, config.Token, config.API)
			if !strings.Contains(scrape, fmt.Sprintln("dea_directory_open_tails", followers)) {
				return errors.New("not all the followers have reached the node")
			}
			return nil
		})
		measure(fmt.Sprint(followers, " idle followers"))
		began := time.Now()
		testbed.Page(t, lab.url, "")
		woken.Wait()
		fmt.Printf("A request's line then reaches them all in %.0f ms\n", millis(time.Since(began)))
	})
}
