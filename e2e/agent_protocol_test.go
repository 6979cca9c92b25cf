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
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// withAgent runs a test beside a lone agent.
func withAgent(t *testing.T, settings string, test func(t *testing.T, a *testbed.Agent)) {
	t.Helper()
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) { test(t, testbed.StartAgent(t, settings)) })
}

func urlOf(r protocol.Registration) string { return fmt.Sprintf("http://%s:%d/", r.Host, r.Port) }

// inside runs a script in a ProbeApp.
func inside(t *testing.T, r protocol.Registration, script string) string {
	t.Helper()
	return strings.TrimSpace(testbed.Page(t, urlOf(r), script))
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func appFilter(app protocol.AppID) protocol.Filter { return protocol.Filter{App: app} }

func findApp(a *testbed.Agent, app protocol.AppID) []protocol.FoundDroplet {
	return a.Find(protocol.FindDroplet{Filter: appFilter(app)})
}

func awaitCount(t *testing.T, a *testbed.Agent, app protocol.AppID, want int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if found := findApp(a, app); len(found) != want {
			return fmt.Errorf("%s has %d instances, want %d: %+v", app, len(found), want, found)
		}
		return nil
	})
}

func reservedMB(a *testbed.Agent) int {
	return testbed.Collect[protocol.Status](a, protocol.SubjectStatus, protocol.Empty{})[0].ReservedMemoryMB
}

// logOf reads the error log of an app's one instance.
func logOf(t *testing.T, a *testbed.Agent, app protocol.AppID, name string) string {
	t.Helper()
	return testbed.Page(t, a.Find(protocol.FindDroplet{Filter: appFilter(app), Path: new("logs/" + name)})[0].FileURIv2, "")
}

func TestAgentBootAndItsTimers(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		pidFile := filepath.Join(t.TempDir(), "run", "dea.pid")
		a := testbed.NewAgent(t, `
pool_size: 0
index: 3
domain: example.test
pid_filename: `+pidFile+`
placement_properties: {zone: z1}
resources: {memory_mb: 1000, memory_overcommit_factor: 1.5, disk_mb: 5000, disk_overcommit_factor: 1}
intervals: {heartbeat: 1, advertise: 1, router_register_in_seconds: 3600}`)
		hellos := testbed.Listen[protocol.Hello](t, a.Bus, protocol.SubjectHello)
		components := testbed.Listen[protocol.Component](t, a.Bus, protocol.SubjectComponentAnnounce)
		adverts := testbed.Listen[protocol.Advert](t, a.Bus, protocol.SubjectAdvertise)
		stagers := testbed.Listen[protocol.Advert](t, a.Bus, protocol.SubjectStagingAdvertise)
		goodbyes := testbed.Listen[protocol.Shutdown](t, a.Bus, protocol.SubjectShutdown)
		rawBeats := testbed.Listen[json.RawMessage](t, a.Bus, protocol.SubjectHeartbeat)
		_, err := bus.Subscribe(a.Bus, protocol.SubjectRouterGreet, func(_ protocol.Empty, reply string) {
			a.Bus.Send(reply, protocol.RouterStart{RegisterInterval: 0.2})
		})
		testbed.Must(t, errors.Join(err, a.Bus.Flush()))
		a.Boot()

		if hello := hellos.Next(); hello.ID != a.ID || hello.IP != "127.0.0.1" || hello.Port == 0 {
			t.Errorf("hello %+v", hello)
		}
		for range 2 {
			want := protocol.Advert{
				ID: a.ID, IP: "127.0.0.1", Stacks: []string{"host"}, MemoryMB: 1500, DiskMB: new(5000.0),
				AppCounts: map[protocol.AppID]int{}, Placement: protocol.Placement{Zone: "z1"},
			}
			wantEqual(t, "advert", adverts.Next(), want)
			wantEqual(t, "staging advert", stagers.Next(), want)
			wantEqual(t, "heartbeat", string(rawBeats.Next()), `{"dea":"`+a.ID+`","prod":false,"droplets":[]}`)
		}
		for range 4 { // only the greeted router's interval can bring so many
			directory := a.Registered.Next()
			wantEqual(t, "directory's route", directory.URIs, []string{strings.ReplaceAll(a.ID, "-", "") + ".example.test"})
			wantEqual(t, "directory's tags", directory.Tags, map[string]string{"component": "directory-server-3"})
		}
		pid, _ := os.ReadFile(pidFile)
		wantEqual(t, "pid file", string(pid), fmt.Sprintln(a.Cmd.Process.Pid))

		component := components.Next()
		if status, _, err := testbed.Fetch("http://"+component.Host+"/varz", ""); status != http.StatusUnauthorized {
			t.Errorf("/varz without credentials: %d (%v)", status, err)
		}
		base := "http://" + strings.Join(component.Credentials, ":") + "@" + component.Host
		wantEqual(t, "/healthz", testbed.Page(t, base+"/healthz", ""), "ok\n")
		order := a.Order("shop", nil)
		order.Env = []string{"PASSWORD=hunter2"}
		order.DropletURL += "?signature=hunter2"
		order.Services = []protocol.Service{{Name: "db", Label: "pg", Credentials: json.RawMessage(`{"uri":"postgres://u:hunter2@h/d"}`)}}
		a.Run(order)
		page := testbed.Page(t, base+"/varz", "")
		var varz struct {
			Type      string
			Mem       int
			CanStage  int                                   `json:"can_stage"`
			Ratio     float64                               `json:"available_memory_ratio"`
			Instances map[string]map[string]json.RawMessage `json:"instance_registry"`
		}
		testbed.Must(t, json.Unmarshal([]byte(page), &varz))
		if varz.Type != "DEA" || varz.Mem == 0 || varz.CanStage != 1 || varz.Ratio != 1372.0/1500 || len(varz.Instances["shop"]) != 1 {
			t.Errorf("/varz is %s", page)
		}
		kept := testbed.Shell(t, `cat /run/dea/*/instances/*.json /proc/[0-9]*/cmdline 2>/dev/null || true`)
		if !strings.Contains(kept, `"name":"shop"`) || strings.Contains(page+a.Log()+kept, "hunter2") {
			t.Errorf("a secret is in /varz, the log, saved state or a process's arguments:\n%s\n%s", page, kept)
		}

		wantEqual(t, "exit status", a.End(syscall.SIGTERM), 0)
		wantEqual(t, "goodbye", goodbyes.Next().AppCounts, map[protocol.AppID]int{"shop": 1})
		wantEqual(t, "reason", a.Exited.Next().Reason, protocol.ReasonShutdown)
		wantEqual(t, "app's unregister", a.Unregistered.Next().App, "shop")
		wantEqual(t, "directory's unregister", a.Unregistered.Next().Tags["component"], "directory-server-3")
		if _, err := os.Stat(pidFile); err == nil {
			t.Error("the pid file is still there")
		}
	})
}

func TestAgentStartsUpdatesFindsAndStops(t *testing.T) {
	const quiet = "intervals: {heartbeat: 3600, advertise: 3600, router_register_in_seconds: 3600}\n"
	withAgent(t, quiet+"resources: {memory_mb: 512, memory_overcommit_factor: 1}", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("7", nil)
		// As a controller of 2013 sends it.
		testbed.Must(t, a.Bus.Publish(protocol.SubjectStart(a.ID), fmt.Appendf(nil, `{"droplet":7,"version":"v1","name":"shop","index":0,
			"uris":["a.test","b.test"],"cc_partition":"default","sha1":%q,"executableUri":%q,"executableFile":"deprecated","prod":false,
			"limits":{"mem":128,"disk":64,"fds":256},"env":[],"services":[],"debug":null,"console":false,"flapping":false}`, order.SHA1, order.DropletURL)))
		first := a.Registered.Next()
		if first.App != "7" || first.Agent != a.ID || len(first.InstanceID) != 64 || first.InstanceIndex != "0" || first.Tags["component"] != "dea-0" {
			t.Errorf("registration %+v", first)
		}
		id := strings.Fields(testbed.Page(t, urlOf(first), ""))[0]
		a.Heartbeats.Await(func(h protocol.Heartbeat) bool {
			return len(h.Instances) == 1 && h.Instances[0].State == protocol.Running && h.Instances[0].ID == id
		})
		a.Send(order) // a repeat
		order.Index, order.URIs = new(1), first.URIs
		second := a.Run(order)
		wantEqual(t, "instances", len(findApp(a, "7")), 2)

		inside(t, first, "head -c 5M /dev/zero >big; sync big")
		found := a.Find(protocol.FindDroplet{Filter: protocol.Filter{App: "7", Indices: []int{0}}, IncludeStats: true})
		if s := found[0].Stats; len(found) != 1 || found[0].Staged != "/"+id || s.Port != first.Port || s.MemoryQuota != 128<<20 ||
			s.DiskQuota != 64<<20 || s.FDQuota != 256 || s.Usage.Memory < 1<<20 || s.Usage.Disk < 5<<20 || s.Usage.Disk > 6<<20 {
			t.Errorf("found %+v with %+v", found, s)
		}
		inside(t, first, "setsid timeout 60 perl -e '1 while 1' >/dev/null 2>&1 &")
		testbed.Eventually(t, func() error {
			if cpu := a.Find(protocol.FindDroplet{Filter: protocol.Filter{App: "7", Indices: []int{0}}, IncludeStats: true})[0].Stats.Usage.CPU; cpu <= 0 || cpu > 1.5 {
				return fmt.Errorf("one busy process uses %f cores", cpu)
			}
			return nil
		})
		inside(t, first, `for p in /proc/[0-9]*; do if grep -qs timeout $p/comm; then kill ${p#/proc/}; fi; done`)

		status := testbed.Collect[protocol.Status](a, protocol.SubjectStatus, nil)[0]
		if status.MaxMemoryMB != 512 || status.ReservedMemoryMB != 256 || status.UsedMemoryMB < 1 || status.UsedMemoryMB > 256 {
			t.Errorf("status %+v", status)
		}
		wantEqual(t, "droplet.status replies", len(testbed.Collect[protocol.DropletStatus](a, protocol.SubjectDropletStatus, nil)), 2)

		offers := testbed.Listen[protocol.Hello](t, a.Bus, "offers.*")
		ask := func(memory int, reply string) {
			testbed.Must(t, a.Bus.Ask(protocol.SubjectDiscover, reply, json.RawMessage(fmt.Sprintf(`{"droplet":"7","limits":{"mem":%d,"disk":1}}`, memory))))
		}
		began := time.Now()
		ask(257, "offers.none")
		ask(256, "offers.exact")
		if offer := offers.Next(); offer.ID != a.ID || time.Since(began) < 70*time.Millisecond {
			t.Errorf("offer %+v after %s; two instances at half memory wait 70 ms", offer, time.Since(began))
		}

		for locate, subject := range map[string]string{protocol.SubjectLocate: protocol.SubjectAdvertise, protocol.SubjectStagingLocate: protocol.SubjectStagingAdvertise} {
			adverts := testbed.Listen[protocol.Advert](t, a.Bus, subject)
			testbed.Must(t, a.Bus.Publish(locate, []byte("unused")))
			wantEqual(t, subject, adverts.Next().AppCounts, map[protocol.AppID]int{"7": 2})
		}
		beats := testbed.Listen[protocol.Heartbeat](t, a.Bus, protocol.SubjectHeartbeat)
		a.Bus.Send(protocol.SubjectHealthManager, nil)
		wantEqual(t, "instances in the heartbeat", len(beats.Next().Instances), 2)
		a.Bus.Send(protocol.SubjectRouterStart, protocol.RouterStart{})
		wantEqual(t, "ports registered again", a.Registered.Next().Port+a.Registered.Next().Port, first.Port+second.Port)

		a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "7", Indices: []int{}})
		a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "7", Version: "v1", Indices: []int{1}})
		wantEqual(t, "unregister", a.Unregistered.Next(), second)
		if exit := a.Exited.Next(); exit.Index != 1 || exit.Reason != protocol.ReasonStopped || exit.Status != -1 || exit.CrashTimestamp != 0 {
			t.Errorf("exit %+v", exit)
		}
		awaitCount(t, a, "7", 1)
		wantEqual(t, "reserved", reservedMB(a), 128)
		if _, _, err := testbed.Fetch(urlOf(second), ""); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a stopped instance's port: %v", err)
		}

		a.Bus.Send(protocol.SubjectUpdate, protocol.Update{App: "7", URIs: []string{"x.test"}, OnlyVersion: "other"})
		a.Bus.Send(protocol.SubjectUpdate, protocol.Update{App: "7", URIs: []string{"b.test", "c.test"}})
		wantEqual(t, "added", a.Registered.Next().URIs, []string{"c.test"})
		wantEqual(t, "removed", a.Unregistered.Next().URIs, []string{"a.test"})
		wantEqual(t, "version", findApp(a, "7")[0].Version, "v1")
		a.Bus.Send(protocol.SubjectUpdate, protocol.Update{App: "7", URIs: []string{"b.test", "c.test"}, Version: "v2"})
		wantEqual(t, "adopted version", findApp(a, "7")[0].Instance, protocol.Instance{Partition: "default", App: "7", Version: "v2", ID: id})

		if port := a.Run(order).Port; port == second.Port {
			t.Errorf("port %d was used again at once", port)
		}
		if extra := len(a.Exited.C) + len(a.Unregistered.C) + len(offers.C); extra != 0 {
			t.Errorf("%d messages too many", extra)
		}
	})
}

func TestAgentRefusesWhatIsMalformedOrDoesNotFit(t *testing.T) {
	withAgent(t, "resources: {memory_mb: 256, disk_mb: 2048, memory_overcommit_factor: 1, disk_overcommit_factor: 1}", func(t *testing.T, a *testbed.Agent) {
		bad := []string{"", "{", "[]", `{"droplet":{}}`, `{"droplet":"a","app_id":"a","states":["x"],"uris":7,"index":"0","limits":3,"env":["SECRET=hunter2"]}`}
		subjects := []string{protocol.SubjectStart(a.ID), protocol.SubjectStagingStart(a.ID), protocol.SubjectStop, protocol.SubjectUpdate, protocol.SubjectFindDroplet}
		for _, subject := range subjects {
			for _, body := range bad {
				testbed.Must(t, a.Bus.Publish(subject, []byte(body)))
			}
		}
		wantEqual(t, "reserved after malformed messages", reservedMB(a), 0)
		if log := a.Log(); strings.Count(log, "invalid message") != len(bad)*len(subjects) || strings.Contains(log, "hunter2") {
			t.Errorf("the log is:\n%s", log)
		}

		order := a.Order("big", nil)
		for limits, want := range map[protocol.Limits]string{
			{MemoryMB: 257, DiskMB: 1, FDs: 64}:    "Not enough memory resource available.",
			{MemoryMB: 257, DiskMB: 2049, FDs: 64}: "Not enough disk resource available.",
		} {
			order.Limits = limits
			a.Send(order)
			if exit := a.Exited.Next(); exit.Reason != protocol.ReasonCrashed || exit.Description != want {
				t.Errorf("%+v: %+v", limits, exit)
			}
		}
		order.Limits = protocol.Limits{MemoryMB: 256, DiskMB: 2048, FDs: 64}
		a.Run(order)

		replies := testbed.Collect[protocol.StagingReply](a, protocol.SubjectStaging, protocol.StagingRequest{
			App: "late", TaskID: "t", PackageURL: order.DropletURL, UploadURL: order.DropletURL,
		})
		if len(replies) != 2 || slices.ContainsFunc(replies, func(r protocol.StagingReply) bool {
			return r.Error == nil || *r.Error != "Not enough disk resources available"
		}) {
			t.Errorf("staging on a full node: %+v", replies)
		}
	})
}

func TestAgentForProductionAppsOnly(t *testing.T) {
	withAgent(t, "only_production_apps: true\nstaging: {enabled: false}", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		a.Send(order)
		if exit := a.Exited.Next(); !strings.Contains(exit.Description, "only production apps") || reservedMB(a) != 0 {
			t.Errorf("exit %+v", exit)
		}
		order.Prod = true
		a.Run(order)
		if _, err := a.Bus.Request(protocol.SubjectStaging, nil, testbed.Patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("staging while it is disabled: %v", err)
		}
	})
}
