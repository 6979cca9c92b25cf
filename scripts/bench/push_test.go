//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"dea/dea/config"
	"dea/internal/testbed"
)

func pushPlatform(t *testing.T) *testbed.Platform {
	return testbed.StartPlatform(t, fmt.Sprint("pool_size: ", config.Default().PoolSize))
}

// pushPause keeps one run's dirty pages and clean-up out of the next.
func pushPause(pause time.Duration) {
	syscall.Sync()
	time.Sleep(pause)
}

// timePush times from starting the client to a 200 from the URL that it prints.
func timePush(t *testing.T, p *testbed.Platform, name string, app *pushApp, buildpack string) time.Duration {
	began := time.Now()
	testbed.Page(t, strings.TrimSpace(p.Dea("push", name, "-p", app.dir, "-b", buildpack, "-m", "128M")), "")
	return time.Since(began)
}

// pushTimes are the runs of each way to push.
type pushTimes map[string]durations

func (p pushTimes) add(name string, took time.Duration) { p[name] = append(p[name], took) }

func (p pushTimes) print(t *testing.T, heading string, ratio func(ms float64) float64, names ...string) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tmedian ms\tfastest\tslowest\t"+heading)
	for _, name := range names {
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t%.2fx\n", name, p.ms(name, 0.5), p.ms(name, 0), p.ms(name, 1), ratio(p.ms(name, 0.5)))
	}
	testbed.Must(t, table.Flush())
}

func (p pushTimes) ms(name string, q float64) float64 { return p[name].ms(q) }

// TestPushLarge compares a first push, and a second after a change to one file, with a script of the same steps.
func TestPushLarge(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const runs = 3
		p, app, buildpack, times := pushPlatform(t), newPushApp(t), pushBuildpack(t), pushTimes{}
		app.addSources("lib", 1)
		for run := range runs {
			pushPause(time.Second)
			whole, _ := scriptedPush(t, app, buildpack)
			times.add("script", whole)
			for _, name := range []string{"dea, first push", "dea, one file changed"} {
				app.edit()
				pushPause(time.Second)
				times.add(name, timePush(t, p, fmt.Sprint("large", run), app, buildpack))
			}
		}
		fmt.Printf("Push to first HTTP 200: %s, %d runs each\n", app, runs)
		times.print(t, "speed, script = 1", func(ms float64) float64 { return times.ms("script", 0.5) / ms },
			"script", "dea, first push", "dea, one file changed")
	})
}

// TestPushSmall is nearly all fixed cost, so it is set beside the script's crun run alone.
func TestPushSmall(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const runs = 11
		p, app, buildpack, times := pushPlatform(t), newPushApp(t), pushBuildpack(t), pushTimes{}
		for app.files < 10 {
			app.add(fmt.Sprint("page", app.files), []byte(strings.Repeat(fmt.Sprintln("line of page", app.files), 200)))
		}
		pushPause(3 * time.Second) // the pool fills
		for run := range runs {
			whole, crunRun := scriptedPush(t, app, buildpack)
			times.add("script", whole)
			times.add("its crun run", crunRun)
			for _, name := range []string{"dea, first push", "dea, one file changed"} {
				app.edit()
				times.add(name, timePush(t, p, fmt.Sprint("small", run), app, buildpack))
				pushPause(500 * time.Millisecond)
			}
		}
		fmt.Printf("Push to first HTTP 200: %d files, %d runs each\n", app.files, runs)
		times.print(t, "time, crun run = 1", func(ms float64) float64 { return ms / times.ms("its crun run", 0.5) },
			"its crun run", "script", "dea, first push", "dea, one file changed")
	})
}

// TestPushMemory gives the peak resident memory of the client and of a fresh dea up, over one first push.
func TestPushMemory(t *testing.T) {
	for _, size := range []struct {
		name            string
		copies, repeats int
	}{{"once", 1, 1}, {"longer", 1, 10}, {"thrice", 3, 1}, {"more", 10, 1}} {
		t.Run(size.name, func(t *testing.T) {
			testbed.Isolated(t, func(t *testing.T) {
				p, app := pushPlatform(t), newPushApp(t)
				for copy := range size.copies {
					app.addSources(fmt.Sprint("lib", copy), size.repeats)
				}
				idle := peakMB(p.Cmd.Process.Pid)
				push := p.Command("push", "large", "-p", app.dir, "-b", pushBuildpack(t), "-k", "4G")
				var said strings.Builder
				push.Stderr = &said
				testbed.Must(t, push.Start())
				// The figure from wait4 would include this process, whose memory the child shared until its exec.
				var client float64
				for now := peakMB(push.Process.Pid); now > 0; now = peakMB(push.Process.Pid) {
					client = now
					time.Sleep(10 * time.Millisecond)
				}
				if err := push.Wait(); err != nil {
					t.Fatalf("%v\n%s", err, &said)
				}
				fmt.Printf("Peak resident MB for %s: client %.0f, dea up %.0f (%.0f before the push)\n", app, client, peakMB(p.Cmd.Process.Pid), idle)
			})
		})
	}
}
