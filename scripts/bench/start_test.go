//go:build bench

package bench

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/container"
	"dea/internal/testbed"
)

// startPattern is how starts are spaced.
type startPattern struct {
	count  int
	idle   time.Duration // between one's answer and the next start
	atOnce bool
}

func oneAtATime(count int) startPattern {
	return startPattern{count: count, idle: 150 * time.Millisecond}
}

// timeStarts gives the middle one of three bursts, since a burst is over in a moment.
func timeStarts(t *testing.T, s starter, pattern startPattern) durations {
	runs := make([]durations, 1)
	if pattern.atOnce {
		runs = make([]durations, 3)
	}
	for run := range runs {
		runs[run] = timeRun(t, s, pattern)
		s.reset()
	}
	slices.SortFunc(runs, func(a, b durations) int { return int(median(a) - median(b)) })
	return runs[len(runs)/2]
}

// timeRun leaves the instances running.
func timeRun(t *testing.T, s starter, pattern startPattern) durations {
	times := make(durations, pattern.count)
	one := func(i int, began time.Time, poll time.Duration) {
		if err := s.start(poll); err != nil {
			t.Error(err)
		}
		times[i] = time.Since(began)
	}
	var burst sync.WaitGroup
	began := time.Now()
	for i := 0; i < pattern.count && !t.Failed(); i++ {
		if pattern.atOnce {
			burst.Go(func() { one(i, began, 5*time.Millisecond) })
		} else {
			time.Sleep(pattern.idle)
			one(i, time.Now(), 100*time.Microsecond)
		}
	}
	if burst.Wait(); t.Failed() {
		t.FailNow()
	}
	return times
}

// sustain keeps eight starts under way until so many have answered, and leaves them running.
func sustain(t *testing.T, s starter, count int) time.Duration {
	var asked atomic.Int32
	var starting sync.WaitGroup
	began := time.Now()
	for range 8 {
		starting.Go(func() {
			for int(asked.Add(1)) <= count && !t.Failed() {
				if err := s.start(5 * time.Millisecond); err != nil {
					t.Error(err)
				}
			}
		})
	}
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	return time.Since(began)
}

// startRow is one runner's times from the request to the app's first HTTP 200.
type startRow struct {
	name  string
	times durations
}

// printStarts compares the first row with each.
func printStarts(t *testing.T, title string, rows ...startRow) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s (cgroup v%d)\tstarts\tmedian ms\tp95\tp99\ttime, first row = 1\n", title, container.CgroupVersion())
	for _, row := range rows {
		fmt.Fprintf(table, "%s\t%d\t%.1f\t%.1f\t%.1f\t%.2fx\n", row.name, len(row.times),
			row.times.ms(0.5), row.times.ms(0.95), row.times.ms(0.99), row.times.ms(0.5)/rows[0].times.ms(0.5))
	}
	testbed.Must(t, table.Flush())
}

// withTinyApp runs a benchmark on a machine of its own, with the app as a folder and as a droplet.
func withTinyApp(t *testing.T, body func(t *testing.T, dir string, droplet map[string]string)) {
	testbed.Isolated(t, func(t *testing.T) {
		dir := tinyApp(t)
		body(t, dir, dropletOf(t, dir, "./tiny"))
	})
}

// TestStartAlone starts instances one at a time, on an idle machine.
func TestStartAlone(t *testing.T) {
	withTinyApp(t, func(t *testing.T, dir string, droplet map[string]string) {
		warm := newDeaStarter(t, droplet, shippedPool)
		ours := timeRun(t, warm, oneAtATime(100))
		warm.end()
		printSteps(warm.agent.Log(), "started")
		printStarts(t, "One at a time",
			startRow{"dea", ours},
			startRow{"fork+exec", timeStarts(t, &forkExec{app: dir + "/tiny"}, oneAtATime(15))},
			startRow{"crun run", timeStarts(t, newCrun(t, dir, "./tiny"), oneAtATime(21))},
			startRow{"podman run", timeStarts(t, newPodman(t, dir), oneAtATime(9))},
			startRow{"Nomad", timeRun(t, newNomad(t, dir), oneAtATime(9))})
	})
}

// TestStartCrowded starts them while the pool refills.
func TestStartCrowded(t *testing.T) {
	withTinyApp(t, func(t *testing.T, dir string, droplet map[string]string) {
		titles := []string{"25 ms apart", "Back to back", "50 at once"}
		patterns := []startPattern{{count: 100, idle: 25 * time.Millisecond}, {count: 40}, {count: 50, atOnce: true}}
		rows := make([][]startRow, len(patterns))
		measure := func(name string, s starter) {
			for i, pattern := range patterns {
				rows[i] = append(rows[i], startRow{name, timeStarts(t, s, pattern)})
			}
		}
		warm := newDeaStarter(t, droplet, shippedPool)
		measure("dea", warm)
		warm.end()
		measure("crun run", newCrun(t, dir, "./tiny"))
		for i, title := range titles {
			printStarts(t, title, rows[i]...)
		}
	})
}

// TestStartDry has no pool, so each container is made when it is asked for.
func TestStartDry(t *testing.T) {
	withTinyApp(t, func(t *testing.T, dir string, droplet map[string]string) {
		const count = 200
		var rows []startRow
		var rates []float64
		measure := func(name string, s starter, afterSingles func()) {
			rows = append(rows, startRow{name, timeStarts(t, s, oneAtATime(15))})
			afterSingles()
			rates = append(rates, count/sustain(t, s, count).Seconds())
			s.reset()
		}
		dry := newDeaStarter(t, droplet, 0, "logging: {level: debug}")
		measure("dea, pool dry", dry, func() { printSteps(dry.agent.Log(), `"container built"`) })
		dry.end()
		for _, program := range []string{"runc", "crun"} {
			measure(program+" run", newOCIPeer(t, program, dir, "./tiny"), func() {})
		}
		printStarts(t, "One at a time", rows...)
		for i, row := range rows {
			fmt.Printf("%d starts, 8 at a time: %s makes %.0f a second; our rate is %.2fx that\n", count, row.name, rates[i], rates[0]/rates[i])
		}
	})
}

// printSteps gives the median time of each step in the lines of an agent's log that have this message.
func printSteps(log, message string) {
	var names []string
	steps := map[string]durations{}
	for _, line := range regexp.MustCompile("msg="+message+".*").FindAllString(log, -1) {
		for _, step := range regexp.MustCompile(`took\.(\S+)=(\S+)`).FindAllStringSubmatch(line, -1) {
			if steps[step[1]] == nil {
				names = append(names, step[1])
			}
			took, _ := time.ParseDuration(step[2]) // the agent wrote it
			steps[step[1]] = append(steps[step[1]], took)
		}
	}
	fmt.Printf("Median ms of %s:", message)
	for _, name := range names {
		fmt.Printf(" %s %.2f", name, steps[name].ms(0.5))
	}
	fmt.Println()
}
