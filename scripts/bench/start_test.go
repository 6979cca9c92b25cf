//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"dea/dea/config"
	"dea/internal/bus"
	"dea/internal/container"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// deaStarter sends start messages to the built agent, and asks the app as soon as it is routed.
type deaStarter struct {
	t       *testing.T
	agent   *testbed.Agent
	order   protocol.Start
	pool    int
	varz    string
	next    atomic.Int32
	waiting sync.Map // index to its chan of the address
}

func newDeaStarter(t *testing.T, files map[string]string, pool int) *deaStarter {
	d := &deaStarter{t: t, pool: pool, agent: testbed.NewAgent(t, fmt.Sprintf("pool_size: %d\nresources: {memory_mb: 100000, disk_mb: 1000000}", pool))}
	components := testbed.Listen[protocol.Component](t, d.agent.Bus, protocol.SubjectComponentAnnounce)
	_, err := bus.Subscribe(d.agent.Bus, protocol.SubjectRegister, func(r protocol.Registration, _ string) {
		if routed, ok := d.waiting.LoadAndDelete(r.InstanceIndex); ok {
			routed.(chan string) <- fmt.Sprintf("%s:%d", r.Host, r.Port)
		}
	})
	testbed.Must(t, err)
	d.agent.Boot()
	component := components.Next()
	d.varz = "http://" + strings.Join(component.Credentials, ":") + "@" + component.Host + "/varz"
	d.order = d.agent.Order("tiny", files)
	testbed.Must(t, d.start(time.Millisecond)) // caches the droplet
	d.reset()
	return d
}

func (d *deaStarter) start(poll time.Duration) error {
	order, routed := d.order, make(chan string, 1)
	order.Index = new(int(d.next.Add(1)))
	d.waiting.Store(strconv.Itoa(*order.Index), routed)
	d.agent.Send(order)
	select {
	case address := <-routed:
		return first200(address, poll)
	case <-time.After(testbed.Patience):
		return fmt.Errorf("instance %d was not routed", *order.Index)
	}
}

func (d *deaStarter) reset() {
	d.agent.Bus.Send(protocol.SubjectStop, protocol.Filter{App: d.order.App})
	testbed.Eventually(d.t, func() error {
		var varz struct {
			Ready     int                        `json:"pool_ready"`
			Instances map[string]json.RawMessage `json:"instance_registry"`
		}
		testbed.Must(d.t, json.Unmarshal([]byte(testbed.Page(d.t, d.varz, "")), &varz))
		if varz.Ready != d.pool || len(varz.Instances) > 0 {
			return fmt.Errorf("%d containers ready, %d apps running", varz.Ready, len(varz.Instances))
		}
		return nil
	})
	time.Sleep(time.Second) // as for the peers
}

// startPattern is how starts are spaced.
type startPattern struct {
	name   string
	count  int
	idle   time.Duration // between one's answer and the next start
	atOnce bool
}

// timeStarts gives the middle one of three bursts, since a burst is over in a moment.
func timeStarts(t *testing.T, s starter, pattern startPattern) durations {
	runs := make([]durations, 1)
	if pattern.atOnce {
		runs = make([]durations, 3)
	}
	for run := range runs {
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
		burst.Wait()
		s.reset()
		if t.Failed() {
			t.FailNow()
		}
		runs[run] = times
	}
	slices.SortFunc(runs, func(a, b durations) int { return int(median(a) - median(b)) })
	return runs[len(runs)/2]
}

var (
	oneAtATime = startPattern{name: "one at a time, 150 ms apart", count: 40, idle: 150 * time.Millisecond}
	burstOf50  = startPattern{name: "burst of 50", count: 50, atOnce: true}
)

// TestStart times from the request to the app's first HTTP 200.
func TestStart(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		dir := tinyApp(t)
		app, err := os.ReadFile(filepath.Join(dir, "tiny"))
		testbed.Must(t, err)
		files := map[string]string{"app/tiny": string(app), "staging_info.yml": "start_command: ./tiny"}
		patterns := []startPattern{
			oneAtATime,
			{name: "one at a time, 25 ms apart", count: 100, idle: 25 * time.Millisecond}, // long enough to need the refill
			{name: "back to back", count: 40},
			burstOf50,
		}
		results := map[string]map[startPattern]durations{}
		measure := func(name string, s starter, patterns ...startPattern) {
			results[name] = map[startPattern]durations{}
			for _, pattern := range patterns {
				results[name][pattern] = timeStarts(t, s, pattern)
			}
		}
		warm := newDeaStarter(t, files, config.Default().PoolSize)
		measure("dea", warm, patterns...)
		warm.agent.End(syscall.SIGTERM)
		dry := newDeaStarter(t, files, 0)
		measure("dea, pool dry", dry, oneAtATime, burstOf50)
		dry.agent.End(syscall.SIGTERM)
		measure("crun run", newCrun(t, dir, "./tiny"), patterns...)
		measure("fork+exec", &forkExec{app: filepath.Join(dir, "tiny")}, patterns...)

		fmt.Printf("Request to first HTTP 200, on cgroup v%d, with the shipped pool of %d\n", container.CgroupVersion(), warm.pool)
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "starts\trunner\tmedian ms\tp95 ms\tlast ms\tspeed, crun run = 1")
		for _, pattern := range patterns {
			for _, name := range []string{"dea", "dea, pool dry", "crun run", "fork+exec"} {
				if times := results[name][pattern]; times != nil {
					fmt.Fprintf(table, "%s\t%s\t%.1f\t%.1f\t%.1f\t%.2fx\n", pattern.name, name,
						times.ms(0.5), times.ms(0.95), times.ms(1), results["crun run"][pattern].ms(0.5)/times.ms(0.5))
				}
			}
		}
		testbed.Must(t, table.Flush())
	})
}
