package controller

import (
	"context"
	"crypto/sha1"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAFirstPushBuildsAndStarts(t *testing.T) {
	p := newPlatform(t)
	files := map[string]string{
		"Procfile": "web: serve\nworker: work", "empty": "", "lib": "/", "lib/a": "same", "lib/b": "same", "link": "-> ../out side",
		"caf\xe9 100%?#": "not UTF-8", strings.Repeat("long/", 60) + "x": "deep", "a:b": "colon", "*": "star",
	}
	push := withWeb(api.Push{Files: tree(files), Env: map[string]string{"A": "$3 `x`\n\"'"}}, api.ProcessSettings{Instances: new(2), MemoryMB: new(64)})
	o := p.push("My_Shop", push)

	equal(t, p.agent.built()[0].files, files)
	equal(t, o.output, "building\nbuilt\n")
	contains(t, o.steps, "dea scale My_Shop --process worker -i 1")
	equal(t, o.app.URLs, []string{"http://my-shop.apps.test:8080"})
	equal(t, o.app.State, api.AppRunning)
	equal(t, p.agent.holds(), []string{"serve RUNNING", "serve RUNNING"})
	start := p.agent.started()[1]
	equal(t, start.Env, []string{"CF_PROCESS_TYPE=web", "DYNO=web.2", "A=$3 `x`\n\"'"})
	equal(t, start.Limits, protocol.Limits{MemoryMB: 64, DiskMB: 1024, FDs: 16384})
	equal(t, start.URIs, []string{"my-shop.apps.test"})
	droplet := must(download(t.Context(), start.DropletURL))(t)
	equal(t, fmt.Sprintf("%x", sha1.Sum([]byte(droplet))), start.SHA1)
	equal(t, must(p.AppWithUsage(t.Context(), "My_Shop"))(t).Instances[1].Usage.Memory, 42)
}

func TestOnlyChangedFilesAreUploaded(t *testing.T) {
	p := newPlatform(t)
	files := map[string]string{"Procfile": "web: serve", "big": strings.Repeat("0123456789abcdef", 17<<16), "small": "one", "fail": "no"}
	refused(t, p.tryPush("shop", api.Push{Files: tree(files)}).err, statusFailed)

	delete(files, "fail")
	files["small"], files["copy"] = "three", files["big"]
	equal(t, p.push("shop", api.Push{Files: tree(files)}).upload, api.Upload{Files: 1, Sent: 5, Total: 5})
	equal(t, p.push("shop", api.Push{Files: tree(files)}).upload, api.Upload{})
	if got := p.agent.built()[2].files; got["big"] != files["big"] || got["copy"] != files["big"] || got["small"] != "three" || len(got) != 4 {
		t.Error("the package is not the app's files")
	}
}

func TestSettingsLastUntilTheyAreChanged(t *testing.T) {
	p := newPlatform(t)
	local := map[string]string{"bin": "/", "bin/compile": "#!/bin/sh"}
	first := withWeb(procfile("web: staged"), api.ProcessSettings{Command: new("chosen"), Instances: new(2), HealthCheck: new(protocol.HealthHTTP)})
	first.Stack, first.Env = "other", map[string]string{"A": "1"}
	first.Buildpacks = []api.Buildpack{{Name: "go", Files: filesOf(local)}, {Name: "go"}, {Name: "https://me:secret@git.test/bp#v1"}}
	p.push("shop", first)

	second := procfile("web: staged")
	second.Env = map[string]string{"B": "2"}
	app := p.push("shop", second).app
	equal(t, app.Buildpacks, []string{"go-local", "go", "https://git.test/bp#v1"})
	equal(t, app.Processes[0].HealthCheck.Type, protocol.HealthHTTP)
	equal(t, p.agent.holds(), []string{"chosen RUNNING", "chosen RUNNING"})
	build := p.agent.built()[1]
	equal(t, build.buildpacks, map[string]map[string]string{"go-local": local})
	equal(t, build.request.Properties.Buildpacks, []string{"go-local", "go", "https://me:secret@git.test/bp#v1"})
	equal(t, build.request.Properties.Env, []string{"A=1", "B=2"})
	equal(t, build.request.Stack, "other")

	third := withWeb(procfile("web: staged"), api.ProcessSettings{Command: new("")})
	third.Buildpacks = []api.Buildpack{}
	equal(t, p.push("shop", third).app.Buildpacks, []string{"scripted"})
	equal(t, p.agent.holds(), []string{"staged RUNNING", "staged RUNNING"})
}

func TestTheCacheIsKeptByStackAndCanBeCleared(t *testing.T) {
	p := newPlatform(t)
	for _, stack := range []string{"host", "host", "other", "host"} {
		push := procfile("web: serve")
		push.Stack = stack
		p.push("shop", push)
	}
	testbed.Must(t, p.ClearCache(t.Context(), "shop"))
	p.push("shop", procfile("web: serve"))
	var caches []string
	for _, build := range p.agent.built() {
		caches = append(caches, build.cache)
	}
	equal(t, caches, []string{"", "+", "", "++", ""})
}

func TestAFailedPushLeavesTheOldReleaseServing(t *testing.T) {
	p := newPlatform(t)
	old := p.push("shop", withWeb(procfile("web: old"), api.ProcessSettings{Instances: new(3)})).app
	badWorker := procfile("web: new", "worker: exit 7")
	badWorker.Processes = map[string]api.ProcessSettings{"worker": {Instances: new(1)}}
	unknownProcess, unknownStack := procfile("web: new"), procfile("web: new")
	unknownProcess.Processes, unknownStack.Stack = map[string]api.ProcessSettings{"clock": {}}, "plan9"
	for _, c := range []struct {
		push              api.Push
		cause, log, shown string
	}{
		{push: api.Push{Files: tree(map[string]string{"fail": "no compiler"})}, cause: "the build failed: no compiler", shown: "building\nbuilt\n"},
		{push: procfile("web: exit 3"), cause: "web instance 0 crashed: app instance exited (exit status 3); release 1 is still serving", log: "out of exit 3\nerr of exit 3\n"},
		{push: badWorker, cause: "worker instance 0 crashed", log: "out of exit 7\nerr of exit 7\n"},
		{push: procfile("web: new", "release: exit 9"), cause: "the release process failed: app instance exited (exit status 9)", shown: "err of exit 9\n"},
		{push: withWeb(procfile("web: new"), api.ProcessSettings{MemoryMB: new(6000), Instances: new(1)}), cause: "no node has 6000 MB of memory free (the most is 5120 MB)"},
		{push: api.Push{Files: tree(map[string]string{"README": "x"})}, cause: "no command to run"},
		{push: unknownProcess, cause: "clock has no command"},
		{push: unknownStack, cause: `no node has the stack "plan9"; choose one of host, other`},
	} {
		o := p.tryPush("shop", c.push)
		equal(t, refused(t, o.err, statusFailed, c.cause), c.log)
		contains(t, o.output, c.shown)
		now := must(p.App(t.Context(), "shop"))(t)
		now.Crashes = nil
		equal(t, now, old)
	}
	p.push("shop", procfile("web: good"))
	eventuallyEqual(t, p.agent.holds, []string{"good RUNNING", "good RUNNING", "good RUNNING"})
	equal(t, p.agent.fewestLeftUp(), 3)
}

func TestAFailedFirstPushIsMendedByAVariable(t *testing.T) {
	p := newPlatform(t)
	done := p.pushInBackground("shop", withWeb(procfile("web: hang"), api.ProcessSettings{Instances: new(2)}))
	eventuallyEqual(t, p.agent.holds, []string{"hang STARTING", "hang STARTING"})
	p.agent.crash("n1-1", "DATABASE_URL is not set")
	refused(t, (<-done).err, statusFailed, "DATABASE_URL is not set")
	app := must(p.App(t.Context(), "shop"))(t)
	equal(t, app.State, api.AppStopped)
	url := must(p.FileURL(t.Context(), "shop", app.Crashes[0].ID, "logs/stderr.log"))(t)
	equal(t, must(download(t.Context(), url))(t), "err of hang\n")

	go p.ChangeEnv(t.Context(), "shop", api.EnvChange{Set: map[string]string{"DATABASE_URL": "x"}}, nil) //nolint:errcheck // it hangs too
	eventuallyEqual(t, p.agent.holds, []string{"hang STARTING", "hang STARTING"})
	contains(t, strings.Join(p.agent.started()[3].Env, " "), "DATABASE_URL=x")
	equal(t, p.releases("shop"), []string{"1 failed push", "2 deploying set DATABASE_URL"})
}

func TestOfTwoPushesTheNewerWins(t *testing.T) {
	p := newPlatform(t)
	building := p.pushInBackground("shop", api.Push{Files: tree(map[string]string{"block": "", "Procfile": "web: first"})})
	eventuallyEqual(t, func() int { return len(p.agent.built()) }, 1)
	starting := p.pushInBackground("shop", procfile("web: hang"))
	refused(t, (<-building).err, http.StatusConflict, "newer push")
	eventuallyEqual(t, p.agent.holds, []string{"hang STARTING"})
	p.push("shop", procfile("web: third"))
	refused(t, (<-starting).err, http.StatusConflict, "newer push")
	equal(t, p.agent.holds(), []string{"third RUNNING"})

	var racing []<-chan *outcome
	for i := range 2 {
		racing = append(racing, p.pushInBackground("shop", procfile(fmt.Sprint("web: racer", i))))
	}
	var winner api.App
	for _, done := range racing {
		if o := <-done; o.err != nil {
			refused(t, o.err, http.StatusConflict, "newer push")
		} else if o.app.Release > winner.Release {
			winner = o.app
		}
	}
	eventuallyEqual(t, p.agent.holds, []string{winner.Processes[0].Command + " RUNNING"})
}

func TestAVariableSetDuringABuildIsKept(t *testing.T) {
	p := newPlatform(t)
	done := p.pushInBackground("shop", api.Push{Files: tree(map[string]string{"block": "", "Procfile": "web: serve"})})
	eventuallyEqual(t, func() int { return len(p.agent.built()) }, 1)
	must(p.ChangeEnv(t.Context(), "shop", api.EnvChange{Set: map[string]string{"A": "1"}}, nil))(t)
	p.agent.unblock <- struct{}{}
	testbed.Must(t, (<-done).err)
	contains(t, strings.Join(p.agent.started()[0].Env, " "), "A=1")
}

func TestABuildEndsWithItsClientItsAppOrItsNode(t *testing.T) {
	p := newPlatform(t)
	blocked := api.Push{Files: tree(map[string]string{"block": ""})}
	ctx, leave := context.WithCancel(t.Context())
	_, err := p.Push(ctx, "shop", blocked, nil, func(progress api.Progress) {
		if len(progress.Output) > 0 {
			leave()
		}
	})
	contains(t, fmt.Sprint(err), "canceled")
	eventuallyEqual(t, func() string {
		events := must(p.Events(t.Context(), "shop"))(t)
		return events[len(events)-1].Message
	}, errClientLeft.message)

	for cause, end := range map[string]func(){
		"went away": func() { p.agent.bus.Send(protocol.SubjectHello, protocol.Hello{ID: "n1"}) },
		"stopped":   func() { must(p.Stop(t.Context(), "shop", nil))(t) },
		"deleted":   func() { testbed.Must(t, p.Delete(t.Context(), "shop")) },
	} {
		_, err := p.Push(t.Context(), "shop", blocked, nil, func(progress api.Progress) {
			if strings.HasPrefix(string(progress.Output), "building") {
				end()
			}
		})
		contains(t, fmt.Sprint(err), cause)
	}
}

func TestAStopOrADeleteEndsAPushThatIsStillUploading(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", procfile("web: old"))
	l := p.controller.leading.Load()
	a := must(l.findApp("shop"))(t)
	for _, end := range []func() error{
		func() error { return errOf(p.Stop(ctx, "shop", nil)) },
		func() error { return p.Delete(ctx, "shop") },
	} {
		file, proceed := filesOf(map[string]string{"Procfile": "web: new"})[0], make(chan struct{})
		open := file.Open
		file.Open = func() (io.ReadCloser, error) {
			<-proceed
			return open()
		}
		done := p.pushInBackground("shop", api.Push{Files: api.List(file)})
		eventuallyEqual(t, func() bool {
			l.mu.Lock()
			defer l.mu.Unlock()
			for op := range a.operations {
				if op.out == nil {
					return op.ctx.Err() == nil && len(a.operations) == 1
				}
			}
			return false
		}, true)
		testbed.Must(t, end())
		close(proceed)
		refused(t, (<-done).err, http.StatusConflict, "meanwhile")
	}
	equal(t, must(p.Apps(ctx))(t), nil)
	equal(t, p.timesStarted("new"), 0)
}

func TestABadPushIsRefusedAndMakesNothing(t *testing.T) {
	p := newPlatform(t)
	good := filesOf(map[string]string{"Procfile": "web: serve"})[0]
	file := func(change func(*api.File)) api.Push {
		changed := good
		change(&changed)
		return api.Push{Files: api.List(changed)}
	}
	// What is wrong with the settings is said even though most of this is never read.
	large := tree(map[string]string{"large": strings.Repeat("x", 32<<20)})
	settings := func(change func(*api.Push)) api.Push {
		push := api.Push{Files: large}
		change(&push)
		return push
	}
	web := func(chosen api.ProcessSettings) api.Push { return withWeb(api.Push{Files: large}, chosen) }
	control := strings.Repeat("\x01", 100<<10)
	for cause, push := range map[string]api.Push{
		"no files":             {},
		`"../x" is not`:        file(func(f *api.File) { f.Path = "../x" }),
		`"/x" is not`:          file(func(f *api.File) { f.Path = "/x" }),
		"listed twice":         {Files: api.List(good, good)},
		"changed during":       file(func(f *api.File) { f.Hash[0]++ }),
		"limit of 8 GB":        file(func(f *api.File) { f.Size, f.Open = 1<<62, endless }),
		"limit of 128 KB":      settings(func(p *api.Push) { p.Env = map[string]string{"A": strings.Repeat("x", 128<<10)} }),
		"max_payload":          settings(func(p *api.Push) { p.Env = map[string]string{"A": control, "B": control} }),
		"equals sign":          settings(func(p *api.Push) { p.Env = map[string]string{"A=B": ""} }),
		"is not a route":       settings(func(p *api.Push) { p.Routes = []string{"a b.test"} }),
		"not http1 or http2":   settings(func(p *api.Push) { p.RouteProtocol = "tcp" }),
		"name a process type":  settings(func(p *api.Push) { p.Processes = map[string]api.ProcessSettings{"a.b": {}} }),
		"at least 1 MB":        web(api.ProcessSettings{MemoryMB: new(0)}),
		"0 to 10000 instances": web(api.ProcessSettings{Instances: new(-1)}),
		"must begin with /":    web(api.ProcessSettings{Endpoint: new("health")}),
	} {
		refused(t, p.tryPush("shop", push).err, http.StatusBadRequest, cause)
	}
	for _, name := range []string{"a/b", "-x", "sp ace", strings.Repeat("a", 64)} {
		refused(t, p.tryPush(name, procfile("web: serve")).err, http.StatusBadRequest, "cannot name an app")
	}
	refused(t, p.tryPush("api", web(api.ProcessSettings{Command: new("serve")})).err, http.StatusConflict, "reserved")
	contains(t, fmt.Sprint(p.tryPush("shop", file(func(f *api.File) { f.Size++ })).err), "upload Procfile: it changed")
	equal(t, must(p.Apps(t.Context()))(t), nil)
}

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) {
	clear(buffer)
	return len(buffer), nil
}

func endless() (io.ReadCloser, error) { return io.NopCloser(zeros{}), nil }
