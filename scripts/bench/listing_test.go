//go:build bench

package bench

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

const listedInstances = 2 // of each app

var listedApps = flag.Int("apps", 1000, "how many apps TestListing lists")

// TestListing has a real client, controller and registry. The agents are simulated, since lists come from the
// controller's memory.
func TestListing(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		dea := startListedPlatform(t)
		command := func(args ...string) func() {
			return func() {
				if outcome := testbed.Finish(t, dea(args...)); outcome.Status != 0 {
					t.Fatalf("dea %v: %s", args, outcome.Stderr)
				}
			}
		}
		page := func(paths ...string) func() { return func() { fetchAll(t, paths) } }
		rows := []struct {
			name  string
			run   func()
			times durations
		}{
			{name: "dea version", run: command("version")},
			{name: "dea apps", run: command("apps")},
			{name: "dea apps --json", run: command("apps", "--json")},
			{name: "dea app", run: command("app", "app-0")},
			{name: "dea routes", run: command("routes")},
			{name: "dashboard: apps", run: page("caller", "apps")},
			{name: "dashboard: an app", run: page("caller", "apps/app-0?usage=true", "apps/app-0/usage")},
			{name: "dashboard: nodes", run: page("caller", "nodes")},
			{name: "dashboard: routes", run: page("caller", "routes")},
			{name: "dashboard: registry", run: page("caller", "registry")},
		}
		for range 21 {
			for i := range rows {
				began := time.Now()
				rows[i].run()
				rows[i].times = append(rows[i].times, time.Since(began))
			}
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "%d running apps\tmedian ms\tp95 ms\ttimes dea version\n", *listedApps)
		for _, row := range rows {
			fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1fx\n", row.name, row.times.ms(0.5), row.times.ms(0.95), row.times.ms(0.5)/rows[0].times.ms(0.5))
		}
		testbed.Must(t, table.Flush())
	})
}

func startListedPlatform(t *testing.T) (dea func(args ...string) *exec.Cmd) {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus", StorePassword: "store"}, slog.Default())
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	config := testbed.Folder(t, map[string]string{"client.json": `{"api": "http://127.0.0.1:8070", "token": "bench"}`})
	dea = func(args ...string) *exec.Cmd {
		cmd := exec.Command(testbed.Binary(t, "dea"), args...)
		cmd.Env = append(os.Environ(), "DEA_CONFIG="+filepath.Join(config, "client.json"), "DEA_API_TOKEN=bench", "DEA_REGISTRY_PASSWORD=bench",
			"DEA_NATS_URL="+server.URL(natsd.Bus), "DEA_STORE_URL="+server.URL(natsd.Store))
		return cmd
	}
	apps := storeBuiltApps(t, server, *listedApps)
	testbed.StartCommand(t, dea("controller"))
	testbed.StartCommand(t, dea("registry"))
	var agents fleet
	for number := range 1 + len(apps)/100 {
		agents.add(t, server.URL(natsd.Bus), number)
	}
	answerUsage(t, testbed.Connect(t, server.URL(natsd.Bus)))
	scaleUp(t, apps, listedInstances)
	return dea
}

// answerUsage speaks for whichever simulated agent has an instance.
func answerUsage(t *testing.T, conn *bus.Bus) {
	_, err := bus.Subscribe(conn, protocol.SubjectFindDroplet, func(query protocol.FindDroplet, reply string) {
		for _, id := range query.Instances {
			found := protocol.FoundDroplet{Stats: &protocol.Stats{Usage: protocol.Usage{Memory: protocol.MB}}}
			found.ID = id
			conn.Send(reply, found)
		}
	})
	testbed.Must(t, err)
}

// fetchAll asks for what a page of the dashboard needs when it opens, each on a new connection.
func fetchAll(t *testing.T, paths []string) {
	for _, path := range paths {
		request, err := http.NewRequest(http.MethodGet, "http://127.0.0.1:8070/v1/"+path, nil)
		testbed.Must(t, err)
		request.Header.Set("Authorization", "Bearer bench")
		response, err := testbed.Browser.Do(request)
		testbed.Must(t, err)
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("%s answered %s (%v)", path, response.Status, err)
		}
	}
}
