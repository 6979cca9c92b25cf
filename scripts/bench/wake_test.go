//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/testbed"
)

var wakeApps = flag.Int("wake.apps", 12, "sleeping apps; each round wakes them all, one at a time")

// timeRequest is for one try: a sleeping app must answer the first.
func timeRequest(t *testing.T, url string) time.Duration {
	began := time.Now()
	if status, page, err := testbed.Fetch(url, ""); page != "ok" {
		t.Errorf("%s answered %d %q, %v", url, status, page, err)
	}
	return time.Since(began)
}

func awaitAllAsleep(t *testing.T, p *testbed.Platform) {
	testbed.Eventually(t, func() error {
		if apps := p.Dea("apps"); strings.Count(apps, "sleeping") != *wakeApps {
			return fmt.Errorf("not all sleep:\n%s", apps)
		}
		return nil
	})
	pushPause(time.Second) // their containers are destroyed
}

// TestWake times the first request to a sleeping app, through dea up's router, beside crun run of the same app.
func TestWake(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const rounds = 3
		p, dir := pushPlatform(t), tinyApp(t)
		testbed.Must(t, os.WriteFile(filepath.Join(dir, "Procfile"), []byte("web: ./tiny"), 0o644))
		var urls []string
		for i := range *wakeApps {
			name := fmt.Sprint("tiny", i)
			urls = append(urls, strings.TrimSpace(p.Dea("push", name, "-p", dir, "-m", "64M")))
			p.Dea("scale", name, "--sleep-after", "3s") // longer than a round
		}

		var first, awake, crun durations
		peer, pattern := newCrun(t, dir, "./tiny"), oneAtATime(*wakeApps)
		for range rounds {
			awaitAllAsleep(t, p)
			for _, url := range urls {
				time.Sleep(pattern.idle)
				first, awake = append(first, timeRequest(t, url)), append(awake, timeRequest(t, url))
			}
			crun = append(crun, timeStarts(t, peer, pattern)...)
		}

		awaitAllAsleep(t, p)
		burst := make(durations, 100)
		var clients sync.WaitGroup
		for i := range burst {
			clients.Go(func() { burst[i] = timeRequest(t, urls[0]) })
		}
		clients.Wait()

		fmt.Printf("Request to HTTP 200, %d times each\n", len(first))
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "\tmedian ms\tp95 ms\tspeed, crun run = 1")
		row := func(name string, times durations) {
			fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.2fx\n", name, times.ms(0.5), times.ms(0.95), crun.ms(0.5)/times.ms(0.5))
		}
		row("dea, asleep", first)
		row("dea, asleep, 100 at once", burst)
		row("dea, awake", awake)
		row("crun run", crun)
		testbed.Must(t, table.Flush())
	})
}
