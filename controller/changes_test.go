package controller

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestTheReleaseProcessRunsOnceBeforeEachNewRelease(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	o := p.push("shop", procfile("web: serve", "release: exit 0"))
	contains(t, o.output, "out of exit 0\n", "err of exit 0\n")
	equal(t, strings.Count(o.output, "out of"), 1)
	first := p.agent.started()[0]
	equal(t, first.Command, "exit 0")
	equal(t, first.URIs, nil)
	eventuallyEqual(t, p.agent.holds, []string{"serve RUNNING"})

	must(p.Restart(ctx, "shop", nil))(t)
	must(p.Scale(ctx, "shop", api.Scale{MemoryMB: new(32)}, nil))(t)
	must(p.Rollback(ctx, "shop", api.Rollback{}, nil))(t)
	must(p.Stop(ctx, "shop", nil))(t)
	must(p.Start(ctx, "shop", nil))(t)
	must(p.Stop(ctx, "shop", nil))(t)
	must(p.ChangeEnv(ctx, "shop", api.EnvChange{Set: map[string]string{"A": "1"}}, nil))(t)
	equal(t, p.timesStarted("exit 0"), 1)
	equal(t, p.agent.holds(), nil)
	must(p.Start(ctx, "shop", nil))(t)
	equal(t, p.timesStarted("exit 0"), 2)
}

func TestANewerPushLetsTheReleaseProcessEnd(t *testing.T) {
	p := newPlatform(t)
	older := p.pushInBackground("shop", procfile("web: older", "release: migrate"))
	eventuallyEqual(t, p.agent.holds, []string{"migrate RUNNING"})
	_, err := p.Push(t.Context(), "shop", procfile("web: newer"), nil, func(progress api.Progress) {
		if strings.HasPrefix(progress.Step, "Waiting for an earlier") {
			equal(t, p.agent.holds(), []string{"migrate RUNNING"})
			p.agent.mu.Lock()
			defer p.agent.mu.Unlock()
			p.agent.crashLocked(p.agent.instances["n1-1"], 0, "")
		}
	})
	testbed.Must(t, err)
	refused(t, (<-older).err, http.StatusConflict, "newer push")
	equal(t, p.timesStarted("older"), 0)
}

func TestEnvScaleAndRollback(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", procfile("web: one", "worker: work"))
	refused(t, errOf(p.Rollback(ctx, "shop", api.Rollback{}, nil)), http.StatusConflict, "no earlier release")
	must(p.ChangeEnv(ctx, "shop", api.EnvChange{Set: map[string]string{"A": "secret", "B": "2"}}, nil))(t)
	must(p.ChangeEnv(ctx, "shop", api.EnvChange{Unset: []string{"B"}}, nil))(t)
	must(p.ChangeEnv(ctx, "shop", api.EnvChange{Unset: []string{"B"}}, nil))(t)
	equal(t, must(p.Env(ctx, "shop"))(t), map[string]string{"A": "secret"})
	p.push("shop", procfile("web: two", "worker: work"))
	must(p.Scale(ctx, "shop", api.Scale{Instances: new(2)}, nil))(t)
	must(p.Scale(ctx, "shop", api.Scale{Process: "worker", Instances: new(1), MemoryMB: new(10)}, nil))(t)
	equal(t, p.agent.holds(), []string{"two RUNNING", "two RUNNING", "work RUNNING"})
	refused(t, errOf(p.Scale(ctx, "shop", api.Scale{Process: "clock"}, nil)), http.StatusBadRequest, "web, worker")
	refused(t, errOf(p.Rollback(ctx, "shop", api.Rollback{Release: 9}, nil)), http.StatusNotFound, "no release 9")

	must(p.Rollback(ctx, "shop", api.Rollback{Release: 2}, nil))(t)
	equal(t, p.agent.holds(), []string{"one RUNNING", "one RUNNING", "work RUNNING"})
	equal(t, must(p.Env(ctx, "shop"))(t), map[string]string{"A": "secret", "B": "2"})
	equal(t, len(p.agent.built()), 2)
	equal(t, p.releases("shop"), []string{
		"1 superseded push", "2 superseded set A, B", "3 superseded unset B", "4 superseded push",
		"5 superseded resize worker", "6 current rollback to 2",
	})
	if events := fmt.Sprint(must(p.Events(ctx, "shop"))(t)); strings.Contains(events, "secret") || !strings.Contains(events, "scaled from 1 to 2") {
		t.Errorf("events: %s", events)
	}
}

func TestWhatDoesNotFitWaitsForANode(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", withWeb(procfile("web: serve"), api.ProcessSettings{MemoryMB: new(3000)}))
	app := must(p.Scale(ctx, "shop", api.Scale{Instances: new(3)}, nil))(t)
	equal(t, app.State, api.AppDegraded)
	equal(t, app.Instances[2].State, api.Waiting)
	equal(t, app.Instances[2].Reason, "no node has 3000 MB of memory free (the most is 2192 MB)")
	p.push("small", procfile("web: small"))
	refused(t, p.tryPush("big", withWeb(procfile("web: big"), api.ProcessSettings{MemoryMB: new(5000)})).err, statusFailed, "starts as soon as it can")

	second := startAgent(t, p.nats.URL(natsd.Bus), "n2", 8192)
	eventuallyEqual(t, second.holds, []string{"big RUNNING", "serve RUNNING"})
	equal(t, len(must(p.Nodes(ctx))(t)), 2)
}

func TestACrashIsRestartedShownAndThenBackedOff(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", procfile("web: serve"))
	seen, ended := make(chan api.App, 100), make(chan error, 1)
	go func() { ended <- p.watch(testToken, "shop", seen) }()
	for crashes := 0; crashes <= 4; {
		in := (<-seen).Instances[0]
		switch {
		case in.Crashes != crashes:
		case in.State == string(protocol.Running):
			p.agent.crash(in.ID, "out of memory")
			crashes++
		case crashes == 4:
			equal(t, in.State+" "+in.ExitDescription, "CRASHED out of memory")
			contains(t, in.Reason, "flapping", "30s")
			must(p.FileURL(ctx, "shop", in.ID, "logs/stdout.log"))(t)
			equal(t, in.Flapping, true)
			eventuallyEqual(t, func() string { return must(p.AppWithUsage(ctx, "shop"))(t).Instances[0].LastLines }, "out of serve\nerr of serve\n")
			crashes++
		}
	}
	eventuallyEqual(t, p.agent.holds, []string{"serve CRASHED"})
	refused(t, errOf(p.FileURL(ctx, "shop", "n1-1", "")), http.StatusNotFound)
	equal(t, strings.Count(fmt.Sprint(must(p.Events(ctx, "shop"))(t)), "crashed: out of memory"), 4)

	testbed.Must(t, p.Delete(ctx, "shop"))
	refused(t, <-ended, http.StatusNotFound)
	eventuallyEqual(t, p.agent.holds, nil)
}

func TestRoutes(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	conn := testbed.Connect(t, p.nats.URL(natsd.Bus))
	expected := testbed.Listen[protocol.Expectation](t, conn, protocol.SubjectExpect)
	forgotten := testbed.Listen[protocol.Expectation](t, conn, protocol.SubjectForget)
	registered := testbed.Listen[protocol.Registration](t, conn, protocol.SubjectRegister)
	unregistered := testbed.Listen[protocol.Registration](t, conn, protocol.SubjectUnregister)
	shop := procfile("web: serve", "worker: work")
	shop.Processes = map[string]api.ProcessSettings{"worker": {Instances: new(1)}}
	p.push("shop", shop)
	equal(t, expected.Next().URIs, []string{"shop.apps.test"})
	equal(t, p.push("jobs", procfile("clock: tick")).app.Routes, nil)

	added := must(p.AddRoute(ctx, api.Route{Route: "Blog/News/", App: "shop"}))(t)
	equal(t, added, api.Route{Route: "blog.apps.test/news", App: "shop", URL: "http://blog.apps.test:8080/news"})
	equal(t, p.agent.routed(), map[string][]string{"serve": {"shop.apps.test", "blog.apps.test/news"}, "work": nil})
	must(p.AddRoute(ctx, api.Route{Route: "old", Address: "127.0.0.1:3000"}))(t)
	isOld := func(r protocol.Registration) bool { return r.URIs[0] == "old.apps.test" && r.Port == 3000 }
	registered.Await(isOld)
	refused(t, errOf(p.AddRoute(ctx, api.Route{Route: "SHOP.apps.test.", App: "jobs"})), http.StatusConflict, "leads to shop")
	refused(t, errOf(p.AddRoute(ctx, api.Route{Route: "shop", Address: "127.0.0.1:1"})), http.StatusConflict, "leads to shop")
	refused(t, errOf(p.AddRoute(ctx, api.Route{Route: "x", Address: "127.0.0.1:99999"})), http.StatusBadRequest, "not an address")
	for _, router := range []string{"127.0.0.1:8080", "[::1]:8080", "0.0.0.0:8080", "localhost:8080", "shop.apps.test:8080"} {
		refused(t, errOf(p.AddRoute(ctx, api.Route{Route: "x", Address: router})), http.StatusBadRequest, "the router itself")
	}
	equal(t, p.push("api", procfile("clock: tick")).app.Routes, nil)
	refused(t, p.tryPush("old", procfile("web: serve")).err, http.StatusConflict, "leads to 127.0.0.1:3000")

	conn.Send(protocol.SubjectRouterStart, protocol.RouterStart{RegisterInterval: 0.1})
	for range 2 { // once at the router's start, and again after its interval
		registered.Await(isOld)
		registered.Await(func(r protocol.Registration) bool { return r.URIs[0] == "api.apps.test" && r.Port == p.controller.port })
		expected.Await(func(e protocol.Expectation) bool { return len(e.URIs) == 2 })
	}

	must(p.RemoveRoute(ctx, "old"))(t)
	unregistered.Await(isOld)
	must(p.RemoveRoute(ctx, "http://shop.apps.test:8080"))(t)
	equal(t, forgotten.Next().URIs, []string{"shop.apps.test"})
	equal(t, must(p.Routes(ctx))(t), []api.Route{added})
	shop = procfile("web: serve")
	shop.NoRoute = true
	equal(t, p.push("shop", shop).app.Routes, nil)
	equal(t, p.push("shop", procfile("web: serve")).app.Routes, nil)
	shop.NoRoute, shop.RandomRoute = false, true
	random := p.push("shop", shop).app.Routes
	if len(random) != 1 || !strings.HasPrefix(random[0], "shop-") || !slices.Equal(p.push("shop", shop).app.Routes, random) {
		t.Errorf("random routes: %v", random)
	}
}

func TestParseRoute(t *testing.T) {
	c := &Controller{cfg: Config{Domain: "apps.test", RouterPort: 8080}}
	for text, want := range map[string]string{
		"shop": "shop.apps.test", " Shop.Example.com/A/b/ ": "shop.example.com/a/b", "apps.test": "apps.test",
		"*.shop.apps.test": "*.shop.apps.test", "https://a.b:8080/": "a.b", "api.example.com": "api.example.com",
		"a.b/caf%C3%A9": "a.b/caf%c3%a9",
		"":              "", "a.b:99": "", "a..b": "", "-a.b": "", "a.*.b": "", "a.b//c": "", "a.b/c?d": "", "a.b/c\nd": "",
		"api": "", "API.apps.test./x": "", strings.Repeat("0a", 16): "", "*": "", "*.apps.test": "", "*.test/x": "",
	} {
		if got, err := c.parseRoute(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}
