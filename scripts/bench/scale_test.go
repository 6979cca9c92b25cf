//go:build bench

package bench

import (
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/natsd"
	"dea/internal/testbed"
)

const (
	scaleAppsPerAgent    = 10
	scaleInstancesPerApp = 25
	scaleMemoryMB        = 128
	scaleClients         = 32
	scaleHold            = 10 * time.Second // one round of every periodic message, and one comparison of all apps
)

var scaleAgents = flag.String("agents", "100,1000", "how many agents TestScale simulates, for each of its runs")

// scaleRun is what one size costs the controller.
type scaleRun struct {
	agents, instances int
	placing, placeCPU time.Duration
	holdCores, peakMB float64
	takeover          time.Duration
}

// TestScale has one controller, held to one thread, place and keep 250 instances on each of many simulated agents.
func TestScale(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		var runs []*scaleRun
		for size := range strings.SplitSeq(*scaleAgents, ",") {
			agents, err := strconv.Atoi(size)
			testbed.Must(t, err)
			if runs = append(runs, &scaleRun{agents: agents}); !t.Run(size, runs[len(runs)-1].measure) {
				return
			}
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "simulated agents\tinstances\tplaced a second\tCPU s to place\tcores to hold\tpeak MB\ts for a new controller")
		for _, r := range runs {
			fmt.Fprintf(table, "%d\t%d\t%.0f\t%.1f\t%.3f\t%.0f\t%.1f\n", r.agents, r.instances,
				float64(r.instances)/r.placing.Seconds(), r.placeCPU.Seconds(), r.holdCores, r.peakMB, r.takeover.Seconds())
		}
		small, large := runs[0], runs[len(runs)-1]
		fmt.Fprintf(table, "growth\t%.1fx\t\t%.1fx\t%.1fx\t%.1fx\t%.1fx\n", float64(large.instances)/float64(small.instances), large.placeCPU.Seconds()/small.placeCPU.Seconds(),
			large.holdCores/small.holdCores, large.peakMB/small.peakMB, large.takeover.Seconds()/small.takeover.Seconds())
		testbed.Must(t, table.Flush())
	})
}

func (r *scaleRun) measure(t *testing.T) {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus", StorePassword: "store"}, slog.Default())
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	apps := storeBuiltApps(t, server, r.agents*scaleAppsPerAgent)
	r.instances = len(apps) * scaleInstancesPerApp
	client := scaleClient(t)
	startController := func() *testbed.Daemon {
		cmd := exec.Command(testbed.Binary(t, "dea"), "controller")
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "DEA_API_TOKEN=bench", "DEA_NATS_URL="+server.URL(natsd.Bus), "DEA_STORE_URL="+server.URL(natsd.Store))
		return testbed.StartCommand(t, cmd)
	}
	awaitNodes := func(instances int) {
		testbed.Eventually(t, func() error {
			nodes, err := client.Nodes(t.Context())
			ready, listed := 0, 0
			for _, n := range nodes {
				if listed += n.Instances; n.State == api.NodeReady && n.Version != "" {
					ready++
				}
			}
			if err == nil && (ready != r.agents || listed != instances) {
				err = fmt.Errorf("%d nodes are ready, with %d instances", ready, listed)
			}
			return err
		})
	}
	controller, agents := startController(), &fleet{}
	for number := range r.agents {
		agents.add(t, server.URL(natsd.Bus), number)
	}
	awaitNodes(0)

	r.placing, r.placeCPU = costOf(t, controller, func() { scaleUp(t, apps, scaleInstancesPerApp) })
	t.Logf("placed in %s, with %s of CPU", r.placing, r.placeCPU)
	held, heldCPU := costOf(t, controller, func() { time.Sleep(scaleHold) })
	r.holdCores, r.peakMB = heldCPU.Seconds()/held.Seconds(), peakMB(controller.Cmd.Process.Pid)

	t.Logf("held with %.3f cores and %.0f MB", r.holdCores, r.peakMB)

	controller.End(syscall.SIGKILL)
	began := time.Now()
	controller = startController()
	t.Logf("the new controller read the store in %s", time.Since(began))
	awaitNodes(r.instances)
	r.takeover = time.Since(began)
	scaleUp(t, apps[:1], scaleInstancesPerApp) // returns once the new controller has compared the apps
	r.peakMB = max(r.peakMB, peakMB(controller.Cmd.Process.Pid))
	if running, stops := agents.running.Load(), agents.stops.Load(); running != int64(r.instances) || stops != 0 {
		t.Fatalf("%d instances were started, not %d, and %d stops were sent", running, r.instances, stops)
	}
}

func scaleClient(t *testing.T) *api.Client {
	client, err := api.NewClient(api.Config{API: "http://127.0.0.1:8070", Token: "bench"})
	testbed.Must(t, err)
	return client
}

func costOf(t *testing.T, d *testbed.Daemon, work func()) (took, cpu time.Duration) {
	userBefore, systemBefore := cpuTime(t, d.Cmd.Process.Pid)
	began := time.Now()
	work()
	user, system := cpuTime(t, d.Cmd.Process.Pid)
	return time.Since(began), user + system - userBefore - systemBefore
}

// scaleUp is dea scale for each app: the count is stored, and the call returns when every instance is reported running.
func scaleUp(t *testing.T, apps []string, instances int) {
	var clients errgroup.Group
	for share := range slices.Chunk(apps, max(len(apps)/scaleClients, 1)) {
		own := scaleClient(t)
		clients.Go(func() error {
			for _, name := range share {
				app, err := own.Scale(t.Context(), name, api.Scale{Instances: &instances}, nil)
				if err != nil || app.Processes[0].Running != instances {
					return fmt.Errorf("%s was left with %+v: %w", name, app.Processes, err)
				}
			}
			return nil
		})
	}
	testbed.Must(t, clients.Wait())
}

// storeBuiltApps writes the records that a push with no instances leaves, as docs/controller.md describes them.
func storeBuiltApps(t *testing.T, server *natsd.Server, count int) (names []string) {
	opened, err := store.Open(t.Context(), testbed.Connect(t, server.URL(natsd.Store)).Conn)
	testbed.Must(t, err)
	term, _, err := opened.Campaign(t.Context(), "")
	testbed.Must(t, err)
	defer term.Resign()
	put := func(key, format string, args ...any) {
		testbed.Must(t, term.Put(key, json.RawMessage(fmt.Sprintf(format, args...))))
	}
	for i := range count {
		id, name := uuid.NewString(), fmt.Sprint("app-", i)
		put("app."+id, `{"id": %q, "name": %q, "release": 1, "run": "aaaaaaaa", "instances": {"web": 0}, "routes": ["%[2]s.localhost"]}`, id, name)
		put("release."+id+".1", `{"number": 1, "adopted": true, "stack": "host", "env": {"DATABASE_URL": "postgres://db.internal/%s"},
			"processes": {"web": {"memory_mb": %d}}, "droplet": {"id": %q, "size": 1, "sha1": %q, "commands": {"web": "./serve"}}}`,
			name, scaleMemoryMB, id, strings.Repeat("a", 40))
		names = append(names, name)
	}
	return names
}
