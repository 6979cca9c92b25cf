package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// sleeper is a pushed ProbeApp that sleeps after a second.
type sleeper struct {
	*testbed.Platform
	t         *testing.T
	name, url string
}

func pushSleeper(t *testing.T, p *testbed.Platform, name, procfile string) sleeper {
	dir := testbed.Folder(t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": procfile})
	url := strings.TrimSpace(p.Dea("push", name, "-p", dir, "-m", "128M"))
	p.Dea("scale", name, "--sleep-after", "1s")
	return sleeper{p, t, name, url}
}

func (s sleeper) app() (app api.App) {
	testbed.Must(s.t, json.Unmarshal([]byte(s.Dea("app", s.name, "--json")), &app))
	return app
}

func (s sleeper) awaitState(state api.AppState) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		if app := s.app(); app.State != state {
			return fmt.Errorf("%s is %s, want %s", s.name, app.State, state)
		}
		return nil
	})
}

func (s sleeper) prints(part string, args ...string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		if outcome := s.Try(args...); !strings.Contains(outcome.Stdout+outcome.Stderr, part) {
			return fmt.Errorf("dea %s gave %+v, want %q", args, outcome, part)
		}
		return nil
	})
}

func (s sleeper) connect() (*bus.Bus, protocol.AppID) {
	var config api.Config
	text, err := os.ReadFile(filepath.Join(s.DataDir, "client.json"))
	testbed.Must(s.t, err)
	testbed.Must(s.t, json.Unmarshal(text, &config))
	return testbed.Connect(s.t, config.NATS), protocol.AppID(s.app().ID)
}

// askRouterFor is a script for inside a container.
func askRouterFor(app string) string {
	return `exec 3<>/dev/tcp/host.dea.internal/8080; printf 'GET / HTTP/1.0\r\nHost: ` + app + `.localhost\r\n\r\n' >&3; cat <&3`
}

func countProbes(marker string) (count int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.HasPrefix(string(line), "perl\x00") && strings.Contains(string(line), marker) {
			count++
		}
	}
	return count
}

func TestSleep(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		var cases sync.WaitGroup
		for name, test := range map[string]func(*testing.T, *testbed.Platform){
			"a hundred requests cause one start": sleepTestBurst,
			"no request fails in a race":         sleepTestRaces,
			"commands":                           sleepTestCommands,
			"a wake that crashes":                sleepTestCrash,
		} {
			cases.Go(func() { t.Run(name, func(t *testing.T) { test(t, p) }) })
		}
		cases.Wait()

		s := sleeper{p, t, "burst", "http://burst.localhost:8080"}
		s.awaitState(api.AppSleeping)
		since := s.app().AsleepSince
		p.End(syscall.SIGTERM)
		p.Boot()
		if app := s.app(); app.State != api.AppSleeping || !app.AsleepSince.Equal(since) {
			t.Errorf("after a restart the app is %s since %s", app.State, app.AsleepSince)
		}
		testbed.Page(t, s.url, "")
	})
}

func sleepTestBurst(t *testing.T, p *testbed.Platform) {
	marker := fmt.Sprint("marker", time.Now().UnixNano())
	s := pushSleeper(t, p, "burst", "web: perl probe.pl 0 0.0.0.0 "+marker)
	before := testbed.Page(t, s.url+"/before-sleep", "")
	s.awaitState(api.AppSleeping)
	testbed.Eventually(t, func() error {
		if count := countProbes(marker); count > 0 {
			return fmt.Errorf("%d processes are left", count)
		}
		return nil
	})
	s.prints("GET /before-sleep", "logs", s.name)

	conn, app := s.connect()
	var starts atomic.Int32
	_, err := bus.Subscribe(conn, protocol.SubjectStart("*"), func(m protocol.Start, _ string) {
		if m.App == app {
			starts.Add(1)
		}
	})
	testbed.Must(t, errors.Join(err, conn.Flush()))
	answers := make([]string, 100)
	var clients sync.WaitGroup
	for i := range answers {
		clients.Go(func() {
			status, answer, err := testbed.Fetch(s.url, "")
			answers[i] = fmt.Sprint(status, " ", answer, " ", err)
		})
	}
	clients.Wait()
	slices.Sort(answers)
	if distinct := slices.Compact(answers); len(distinct) != 1 || !strings.HasPrefix(distinct[0], "200 ") || strings.Contains(distinct[0], before) {
		t.Errorf("the answers were %q, after %q", distinct, before)
	}
	s.awaitState(api.AppSleeping)
	if starts.Load() != 1 {
		t.Errorf("%d starts were sent", starts.Load())
	}
}

func sleepTestRaces(t *testing.T, p *testbed.Platform) {
	s := pushSleeper(t, p, "races", "web: perl probe.pl")
	// These come as the routers begin to hold, and as the instance is told to stop.
	conn, app := s.connect()
	expectations := testbed.Listen[protocol.Expectation](t, conn, protocol.SubjectExpect)
	for m := expectations.Next(); m.App != app || !m.Asleep; {
		m = expectations.Next()
	}
	testbed.Page(t, s.url, "true")
	departures := testbed.Listen[protocol.Registration](t, conn, protocol.SubjectUnregister)
	for departures.Next().App != app {
	}
	testbed.Page(t, s.url, "true")
}

func sleepTestCommands(t *testing.T, p *testbed.Platform) {
	s := pushSleeper(t, p, "commands", "web: perl probe.pl\nworker: sleep 1000")
	s.Dea("scale", s.name, "--process", "worker", "-i", "1", "-m", "64M")
	s.prints("only the web process can sleep", "scale", s.name, "--process", "worker", "--sleep-after", "1m")
	s.prints("a second or more", "scale", s.name, "--sleep-after", "10")
	s.awaitState(api.AppSleeping)
	s.prints("web:0/1 worker:1/1", "apps")
	s.prints("after 1s without a request; asleep since", "app", s.name)
	if awake := s.Dea("exec", s.name, "--", "echo", "awake"); awake != "awake\n" {
		t.Errorf("dea exec printed %q", awake)
	}

	s.awaitState(api.AppSleeping)
	s.Dea("env", "set", s.name, "COLOUR=green")
	s.awaitState(api.AppSleeping)
	if colour := testbed.Page(t, s.url, "echo $COLOUR"); colour != "green\n" {
		t.Errorf("it woke with COLOUR=%q", colour)
	}

	s.awaitState(api.AppSleeping)
	s.Dea("scale", s.name, "--sleep-after", "off")
	if app := s.app(); app.State != api.AppRunning || app.SleepAfterSeconds != 0 || app.Processes[0].Running != 1 {
		t.Errorf("with sleep off the app is %+v", app)
	}
	s.Dea("scale", s.name, "--sleep-after", "1h")
	s.Dea("stop", s.name)
	if status, page, err := testbed.Fetch(s.url, ""); status != http.StatusServiceUnavailable || !strings.Contains(page, "no available endpoints") {
		t.Errorf("a stopped app answered %d %q, %v", status, page, err)
	}
}

// The app asks the router for a page before it listens, so it can be broken while it sleeps, with no rollout.
func sleepTestCrash(t *testing.T, p *testbed.Platform) {
	p.Dea("push", "needed", "-p", helloExample, "-m", "128M")
	s := pushSleeper(t, p, "crash", "web: "+askRouterFor("needed")+" | grep -q Hello || exit 22; perl probe.pl")
	s.awaitState(api.AppSleeping)
	p.Dea("stop", "needed")
	if status, page, err := testbed.Fetch(s.url, ""); status != http.StatusServiceUnavailable || !strings.Contains(page, "could not be started") {
		t.Errorf("a wake that crashed answered %d %q, %v", status, page, err)
	}
	s.awaitState(api.AppDegraded)
	s.prints("exited with status 22", "events", s.name)
}

func TestAWorkersRouterKeepsAnAppAwakeAndWakesIt(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.StartCluster(t, "", 1, 1)
		first, worker := c.Machines[0], c.Machines[1]
		pushProbe(t, first, "shop")
		first.Dea("scale", "shop", "--sleep-after", "1s")
		ask := func(script string) string {
			status, answer, err := worker.Fetch(t.Context(), "shop", script)
			if status != http.StatusOK {
				t.Errorf("the worker's router answered %d %q, %v", status, answer, err)
			}
			return answer
		}
		// The request is open for longer than it takes to fall asleep, and then asks who serves now.
		ids := strings.Fields(ask("echo $CF_INSTANCE_GUID; sleep 4; " + askRouterFor("shop") + " | tail -1"))
		if len(ids) != 3 || ids[0] != ids[1] {
			t.Errorf("the instance changed during a request: %q", ids)
		}
		testbed.Eventually(t, func() error {
			if apps := first.Dea("apps"); !strings.Contains(apps, "sleeping") {
				return errors.New(apps)
			}
			return nil
		})
		ask("true")
	})
}
