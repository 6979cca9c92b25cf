package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAgentNamesTheTrueCauseOfACrash(t *testing.T) {
	withAgent(t, "default_health_check_timeout: 2", func(t *testing.T, a *testbed.Agent) {
		command := func(command string, patience int) func(*protocol.Start) {
			return func(order *protocol.Start) { order.Command, order.HealthCheckTimeout = command, patience }
		}
		cases := map[protocol.AppID]struct {
			edit        func(*protocol.Start)
			status      int
			description string
		}{
			"zero":     {command("true", 60), 0, "app instance exited with status 0"},
			"builtin":  {command("exit 3", 60), 3, "app instance exited with status 3"},
			"typo":     {command("pearl probe.pl", 60), 127, "app instance exited with status 127"},
			"signal":   {command("kill -SEGV $$", 60), 139, "app instance exited on signal 11 (segmentation fault)"},
			"memory":   {command(`perl -e 'push @a, "x" x 1e6 while 1'; exit`, 60), 137, "out of memory: the app passed its limit of 128 MB"},
			"late":     {command("perl probe.pl 90", 0), -1, "failed to accept connections within health check timeout of 2 s: nothing listens on $PORT (8080)"},
			"loopback": {command("perl probe.pl 0 127.0.0.1", 5), -1, "the app listens on 127.0.0.1:8080, and must listen on 0.0.0.0:$PORT"},
			"sick": {func(o *protocol.Start) {
				command("touch sick; perl probe.pl", 5)(o)
				o.HealthCheck = protocol.HealthCheck{Type: protocol.HealthHTTP, Endpoint: "/up", InvocationTimeout: 30}
			}, -1, "GET /up answered 500, not 200"},
			"stack":     {func(o *protocol.Start) { o.Stack = "nonesuch" }, -1, "failed to start: find stack:"},
			"checksum":  {func(o *protocol.Start) { o.SHA1 = strings.Repeat("0", 40) }, -1, "sha1 mismatch"},
			"nocommand": {func(o *protocol.Start) { *o = a.Order("nocommand", map[string]string{"app/a": ""}) }, -1, "missing start command"},
			"platform": {func(o *protocol.Start) {
				*o = a.Order("platform", map[string]string{"staging_info.yml": "start_command: sleep 9\nplatform: plan9"})
			}, -1, "built on plan9"},
		}
		for app, c := range cases {
			order := a.Order(string(app), nil)
			c.edit(&order)
			a.Send(order)
		}
		for range len(cases) {
			exit := a.Exited.Next()
			want, known := cases[exit.App]
			delete(cases, exit.App)
			if !known || exit.Reason != protocol.ReasonCrashed || exit.CrashTimestamp == 0 || exit.Status != want.status || !strings.Contains(exit.Description, want.description) {
				t.Errorf("got %+v, want status %d and %q", exit, want.status, want.description)
			}
		}
		wantEqual(t, "registrations", len(a.Registered.C), 0)
		wantEqual(t, "memory that crashes hold", reservedMB(a), 0)
		if log := logOf(t, a, "memory", "stderr.log") + logOf(t, a, "typo", "stderr.log"); !strings.Contains(log, "out of memory") || !strings.Contains(log, "pearl: command not found") {
			t.Errorf("the logs say %q", log)
		}

		// The same late app starts if it is given the time, and only then gets traffic.
		order := a.Order("late", nil)
		command("perl probe.pl 3", 120)(&order)
		testbed.Page(t, urlOf(a.Run(order)), "")
	})
}

func TestAgentKeepsTheNewestCrashOfEachIndexUntilItIsOld(t *testing.T) {
	withAgent(t, "crash_block_usage_ratio_threshold: 1\ncrash_inode_usage_ratio_threshold: 1", func(t *testing.T, a *testbed.Agent) {
		crash := func(index int, process string) string {
			order := a.Order("shop", nil)
			order.Index, order.Command, order.Env = &index, "exit 1", []string{"CF_PROCESS_TYPE=" + process}
			a.Send(order)
			return a.Exited.Next().ID
		}
		crash(0, "web")
		kept := []string{crash(1, "web"), crash(0, "worker"), crash(0, "web")}
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		wantEqual(t, "crashes", len(findApp(a, "shop")), 3)
		wantEqual(t, "newest crashes", len(a.Find(protocol.FindDroplet{Filter: protocol.Filter{App: "shop", Instances: kept}})), 3)
		a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "shop", Indices: []int{0}, States: []protocol.State{protocol.Crashed}})
		wantEqual(t, "crashes after two were discarded", len(findApp(a, "shop")), 1)

		a.End(syscall.SIGUSR1)
		testbed.Shell(t, `echo 'crash_lifetime_secs: 1' >>"$1"`, a.ConfigFile)
		a.Boot()
		awaitCount(t, a, "shop", 0)
		wantEqual(t, "further exits", len(a.Exited.C), 0)
	})
}

func TestAgentProbesForLife(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		order.HealthCheck = protocol.HealthCheck{Type: protocol.HealthHTTP, Interval: 1, InvocationTimeout: 30}
		route := a.Run(order)
		inside(t, route, "touch sick")
		wantEqual(t, "description", a.Exited.Next().Description, "App instance failed health check: GET / answered 500, not 200")
		wantEqual(t, "unregister", a.Unregistered.Next(), route)

		worker := a.Order("worker", nil)
		worker.URIs, worker.Command = nil, "sleep 1000"
		wantEqual(t, "a worker's routes", a.Run(worker).URIs, []string{})

		// A FIFO in the state file's place must not hold the probe up, nor half-written JSON fail it.
		stateful := a.Order("stateful", map[string]string{"droplet.yaml": "state_file: app/state", "app/a": ""})
		stateful.Command = `mkfifo state; sleep .3; rm state; echo '{"sta' >state; sleep .3; echo ready; echo '{"state":"RUNNING"}' >state; sleep 1000`
		a.Run(stateful)
		testbed.Eventually(t, func() error {
			if log := logOf(t, a, "stateful", "stdout.log"); log != "ready\n" {
				return fmt.Errorf("the log has %q", log)
			}
			return nil
		})
		wantEqual(t, "state file when RUNNING", logOf(t, a, "stateful", "../app/state"), `{"state":"RUNNING"}`+"\n")
	})
}

func TestAgentEnvironmentAndProfile(t *testing.T) {
	withAgent(t, `post_setup_hook: export ORDER="$ORDER,hook"`+"\nbind_mounts: [{src_path: /usr/bin, dst_path: /opt/given}]", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", map[string]string{
			"app/probe.pl": testbed.ProbeApp, "staging_info.yml": "start_command: perl probe.pl",
			"profile.d/z": "export ORDER=deps$UNSET; return; ORDER=wrong", "app/.profile.d/b.sh": "ORDER=$ORDER,b; set -- x y",
			"app/.profile.d/a": "ORDER=$ORDER,a", "app/.profile": "ORDER=$ORDER,profile; PATH=$HOME/bin:$PATH",
		})
		odd := "$3 `id` $(id) 'a' \"b\" \\\nsecond line"
		order.Index, order.Env = new(2), []string{"ODD=" + odd, "OPTS=a=b", "BARE", "my.key=1", "PORT=3000", "LANG=en_GB"}
		order.VCAPApplication = protocol.RawObject{"space_name": json.RawMessage(`"dev"`), "instance_index": json.RawMessage("9")}
		order.Services = []protocol.Service{{Name: "db", Label: "pg", Credentials: json.RawMessage(`{"uri":"mysql://u:p'w@h/d"}`)}}
		route := a.Run(order)
		env := map[string]string{}
		for pair := range strings.SplitSeq(testbed.Page(t, urlOf(route), "cat /proc/$MAIN/environ"), "\x00") {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = value
		}
		id := findApp(a, "shop")[0].ID
		for name, want := range map[string]string{
			"ODD": odd, "OPTS": "a=b", "BARE": "", "my.key": "1", "LANG": "en_GB", "ORDER": "deps,a,b,profile,hook",
			"PORT": "8080", "VCAP_APP_PORT": "8080", "VCAP_APP_HOST": "0.0.0.0", "MEMORY_LIMIT": "128m", "USER": "vcap",
			"HOME": "/home/vcap/app", "PWD": "/home/vcap/app", "TMPDIR": "/home/vcap/tmp", "DEPS_DIR": "/home/vcap/deps",
			"CF_INSTANCE_INDEX": "2", "CF_INSTANCE_GUID": id, "CF_INSTANCE_IP": "127.0.0.1", "CF_INSTANCE_PORT": fmt.Sprint(route.Port),
			"CF_INSTANCE_ADDR":  fmt.Sprint("127.0.0.1:", route.Port),
			"CF_INSTANCE_PORTS": fmt.Sprintf(`[{"external":%d,"internal":8080}]`, route.Port),
			"VCAP_SERVICES":     `{"pg":[{"name":"db","label":"pg","credentials":{"uri":"mysql://u:p'w@h/d"}}]}`, "DATABASE_URL": "mysql2://u:p'w@h/d",
		} {
			if got, set := env[name]; got != want || !set {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
		for _, want := range []string{
			`"space_name":"dev"`, `"instance_index":2`, `"instance_id":"` + id + `"`, `"application_id":"shop"`, `"application_name":"shop"`, `"port":8080`,
			`"uris":["shop.localhost"]`, `"users":[]`, `"version":"v1"`, `"limits":{"mem":128,"disk":1024,"fds":1024}`, `"started_at_timestamp":1`,
		} {
			if !strings.Contains(env["VCAP_APPLICATION"], want) {
				t.Errorf("no %s in %s", want, env["VCAP_APPLICATION"])
			}
		}
		if !strings.HasPrefix(env["PATH"], "/home/vcap/app/bin:/") {
			t.Errorf("PATH is %q", env["PATH"])
		}
		wantEqual(t, "umask, descriptors, a bind mount and /app", inside(t, route, "umask; ulimit -n; /opt/given/readlink /app"), "0077\n1024\n/home/vcap/app")
	})
}

func TestAgentRunsHooksAndNoStopHookKeepsAnAppAlive(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		scripts, settings := map[string]string{}, "hooks:\n"
		for _, name := range []string{"before_start", "after_start", "before_stop", "after_stop"} {
			scripts[name] = `echo ` + name + ` $WORD $(id -un) $(cat /proc/[0-9]*/comm | grep -c perl); sleep ${NAP:-0}; test "$FAIL" != ` + name
		}
		dir := testbed.Folder(t, scripts)
		for name := range scripts {
			settings += fmt.Sprintf("  %s: %s/%s\n", name, dir, name)
		}
		a := testbed.StartAgent(t, settings)
		order := a.Order("shop", nil)
		for _, name := range []string{"before_start", "after_start"} {
			order.Env = []string{"FAIL=" + name}
			a.Send(order)
			wantEqual(t, "description", a.Exited.Next().Description, "failed to start: "+name+": the hook exited with status 1")
		}

		order.URIs, order.Env = nil, []string{"NAP=2"}
		order.Command = "until grep -qs sleep /proc/[0-9]*/comm; do :; done"
		a.Send(order)
		wantEqual(t, "an exit during a hook", a.Exited.Next().Description, "app instance exited with status 0")

		order = a.Order("worker", nil)
		order.URIs, order.Command, order.Env = nil, "perl -e sleep", []string{"WORD=hi", "FAIL=before_stop"}
		a.Run(order)
		testbed.Eventually(t, func() error {
			if log := logOf(t, a, "worker", "stdout.log"); !strings.Contains(log, "after_start") {
				return fmt.Errorf("the log has %q", log)
			}
			return nil
		})
		// The next agent has the app's environment for the stop hooks, though it was never saved.
		a.End(syscall.SIGUSR1)
		a.Boot()
		tail, err := testbed.Browser.Get(a.Find(protocol.FindDroplet{Filter: appFilter("worker"), Path: new("logs/stdout.log")})[0].FileURIv2 + "&tail&tail_offset=0")
		testbed.Must(t, err)
		defer tail.Body.Close()
		a.Bus.Send(protocol.SubjectStop, appFilter("worker"))
		log, err := io.ReadAll(tail.Body)
		testbed.Must(t, err)
		wantEqual(t, "log", string(log), "before_start hi vcap 0\nafter_start hi vcap 1\nbefore_stop hi vcap 1\nafter_stop hi vcap 0\n")
		awaitCount(t, a, "worker", 0)
	})
}

func TestAgentStopsAnInstanceThatIsStillStarting(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		var asked atomic.Bool
		stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			asked.Store(true)
			<-r.Context().Done()
		}))
		defer stalled.Close()
		downloading, unhealthy, atOnce := a.Order("downloading", map[string]string{"app/other": ""}), a.Order("unhealthy", nil), a.Order("at-once", nil)
		downloading.DropletURL, unhealthy.Command, atOnce.Command = stalled.URL, "echo up; sleep 1000", "sleep 1000"
		a.Send(downloading)
		a.Send(unhealthy)
		testbed.Eventually(t, func() error {
			found := a.Find(protocol.FindDroplet{Filter: appFilter("unhealthy"), Path: new("logs/stdout.log")})
			if _, log, err := testbed.Fetch(found[0].FileURIv2, ""); log != "up\n" || !asked.Load() {
				return fmt.Errorf("log %q (%w), download begun: %t", log, err, asked.Load())
			}
			return nil
		})
		a.Send(atOnce)
		for _, app := range []protocol.AppID{"at-once", "downloading", "unhealthy"} {
			a.Bus.Send(protocol.SubjectStop, appFilter(app))
			if exit := a.Exited.Next(); exit.App != app || exit.Reason != protocol.ReasonStopped {
				t.Errorf("stopping %s: %+v", app, exit)
			}
			awaitCount(t, a, app, 0)
		}
		wantEqual(t, "reserved memory, further exits and routes", reservedMB(a)+len(a.Exited.C)+len(a.Registered.C), 0)
	})
}

func TestAgentDrainsBeforeItTerminates(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", nil))
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", route.Port))
		testbed.Must(t, err)
		a.Bus.Send(protocol.SubjectStop, protocol.Stop{Filter: appFilter("shop"), DrainSeconds: 600})
		testbed.Eventually(t, func() error {
			if _, _, err := testbed.Fetch(urlOf(route), ""); err == nil {
				return fmt.Errorf("port %d still takes connections", route.Port)
			}
			return nil
		})
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nContent-Length: 8\r\n\r\nsleep .5")
		if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil || response.StatusCode != http.StatusOK {
			t.Errorf("a request on an open connection: %v", err)
		}
		conn.Close()
		awaitCount(t, a, "shop", 0)

		conn, err = net.Dial("tcp", fmt.Sprint("127.0.0.1:", a.Run(a.Order("shop", nil)).Port))
		testbed.Must(t, err)
		defer conn.Close()
		a.Bus.Send(protocol.SubjectStop, protocol.Stop{Filter: appFilter("shop"), DrainSeconds: 600})
		wantEqual(t, "state", findApp(a, "shop")[0].State, protocol.Stopping)
		wantEqual(t, "status of a shutdown, which waits for no drain", a.End(syscall.SIGINT), 0)
	})
}

func TestAgentEvacuates(t *testing.T) {
	withAgent(t, "evacuation_bail_out_time_in_seconds: 600", func(t *testing.T, a *testbed.Agent) {
		goodbyes := testbed.Listen[protocol.Shutdown](t, a.Bus, protocol.SubjectShutdown)
		shop, blog := a.Run(a.Order("shop", nil)), a.Run(a.Order("blog", nil))
		testbed.Must(t, a.Cmd.Process.Signal(syscall.SIGUSR2))
		goodbyes.Next()
		adverts := testbed.Listen[protocol.Advert](t, a.Bus, protocol.SubjectAdvertise)
		for range 2 {
			wantEqual(t, "reason", a.Exited.Next().Reason, protocol.ReasonEvacuation)
		}
		a.Heartbeats.Await(func(h protocol.Heartbeat) bool {
			return len(h.Instances) == 2 && h.Instances[0].State == protocol.Evacuating && h.Instances[1].State == protocol.Evacuating
		})
		a.Send(a.Order("late", nil))
		a.Bus.Send(protocol.SubjectLocate, nil)
		wantEqual(t, "late starts, unregisters and adverts", len(findApp(a, "late"))+len(a.Unregistered.C)+len(adverts.C), 0)
		wantEqual(t, "reserved", reservedMB(a), 256)
		testbed.Page(t, urlOf(shop), "")

		_, _, _ = testbed.Fetch(urlOf(blog), "kill -9 $MAIN") // it may die before it answers
		wantEqual(t, "a crash's unregister", a.Unregistered.Next().App, "blog")
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		wantEqual(t, "exit status", a.Wait(), 0)
		goodbyes.Next()
		wantEqual(t, "further exits", len(a.Exited.C), 0)
	})
}

func TestAgentBailsOutOfAnEvacuation(t *testing.T) {
	withAgent(t, "evacuation_delay_secs: 1", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", nil))
		wantEqual(t, "exit status", a.End(syscall.SIGUSR2), 0)
		wantEqual(t, "unregister", a.Unregistered.Next(), route)
	})
}

func TestAgentEndsAHookThatNeverDoes(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		hook := testbed.Folder(t, map[string]string{"hook": "sleep 1000"}) + "/hook"
		a := testbed.StartAgent(t, "hooks: {before_start: "+hook+"}")
		a.Send(a.Order("shop", nil))
		time.Sleep(50 * time.Second) // most of the limit, which leaves the usual patience for the rest
		wantEqual(t, "description", a.Exited.Next().Description, "failed to start: before_start: not done within 1m0s")
		if names := testbed.Shell(t, "cat /proc/[0-9]*/comm 2>/dev/null || true"); strings.Contains(names, "sleep") {
			t.Errorf("the hook runs on: %q", names)
		}
	})
}
