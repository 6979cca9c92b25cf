package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/natsd"
	"dea/internal/testbed"
)

const controllerShopURL = "http://shop.localhost:8080"

// controllerShop is the probe app with a file that names its version, and further lines of its Procfile.
func controllerShop(t *testing.T, version string, procfile ...string) string {
	return testbed.Folder(t, map[string]string{
		"probe.pl": testbed.ProbeApp, "version": version, "Procfile": "web: perl probe.pl\n" + strings.Join(procfile, "\n"),
	})
}

func controllerApp(t *testing.T, p *testbed.Platform) (app api.App) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(p.Dea("app", "shop", "--json")), &app))
	return app
}

func controllerInstanceIDs(t *testing.T, p *testbed.Platform) (ids []string) {
	t.Helper()
	for _, in := range controllerApp(t, p).Instances {
		ids = append(ids, in.ID+" "+in.State)
	}
	return ids
}

func controllerExpectVersion(t *testing.T, want string) {
	t.Helper()
	for range 6 { // enough to meet every instance
		if got := testbed.Page(t, controllerShopURL, "cat version"); got != want {
			t.Fatalf("the app is %q, want %q", got, want)
		}
	}
}

func controllerAwaitVersion(t *testing.T, want string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if status, got, err := testbed.Fetch(controllerShopURL, "cat version"); status != http.StatusOK || got != want {
			return fmt.Errorf("%d %q (%w)", status, got, err)
		}
		return nil
	})
}

// controllerLoad sends GETs, POSTs and slow POSTs until end is called. Any failed request fails the test.
func controllerLoad(t *testing.T) (end func()) {
	var ended atomic.Bool
	var clients sync.WaitGroup
	for _, body := range []string{"", "", "echo v", "sleep 0.2; echo v"} {
		testbed.Page(t, controllerShopURL, body)
		clients.Go(func() {
			for !ended.Load() {
				if status, answer, err := testbed.Fetch(controllerShopURL, body); err != nil || status != http.StatusOK || body != "" && answer != "v\n" {
					t.Errorf("the request %q got %d %q (%v)", body, status, answer, err)
					return
				}
			}
		})
	}
	end = func() {
		ended.Store(true)
		clients.Wait()
	}
	t.Cleanup(end)
	return end
}

func TestControllerFailsNoRequestWhileAnAppChanges(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.Dea("push", "shop", "-p", controllerShop(t, "one"), "-m", "64M")
		end := controllerLoad(t)
		for _, step := range []struct {
			args    []string
			version string
		}{
			{[]string{"push", "shop", "-p", controllerShop(t, "two")}, "two"},
			{[]string{"push", "shop", "-p", controllerShop(t, "three"), "-i", "3"}, "three"},
			{[]string{"rollback", "shop"}, "two"},
			{[]string{"scale", "shop", "-i", "1"}, "two"},
			{[]string{"restart", "shop"}, "two"},
			{[]string{"env", "set", "shop", "A=$3 `x`\n\"'"}, "two"},
		} {
			p.Dea(step.args...)
			controllerExpectVersion(t, step.version)
		}
		end()
		if got := testbed.Page(t, controllerShopURL, `printf %s "$A $DYNO"`); got != "$3 `x`\n\"' web.1" {
			t.Errorf("the app reads %q", got)
		}
	})
}

func TestControllerKeepsTheOldReleaseWhenAPushFails(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		pushed := p.Try("push", "shop", "-p", controllerShop(t, "one", "release: echo migrated $(cat version)"), "-m", "64M")
		if pushed.Status != 0 || strings.Count(pushed.Stderr, "migrated one") != 1 {
			t.Fatalf("a push with a release process: %+v", pushed)
		}
		before := controllerInstanceIDs(t, p)
		end := controllerLoad(t)
		broken := testbed.Folder(t, map[string]string{"bin/detect": "#!/bin/sh", "bin/compile": "#!/bin/sh\necho no compiler; exit 1"})
		for _, c := range []struct {
			args  []string
			cause []string
		}{
			{[]string{"-p", controllerShop(t, "two"), "-b", broken}, []string{"the build failed", "no compiler"}},
			{[]string{"-p", controllerShop(t, "two", "release: echo no table >&2; exit 4")}, []string{"release process failed", "status 4", "no table"}},
			{[]string{"-p", controllerShop(t, "two"), "-c", "echo last words; exit 3"}, []string{"status 3", "last words", "release 1 is still serving"}},
		} {
			pushed := p.Try(append([]string{"push", "shop"}, c.args...)...)
			if pushed.Status != 1 || slices.ContainsFunc(c.cause, func(part string) bool { return !strings.Contains(pushed.Stderr, part) }) {
				t.Errorf("want status 1 and %q: %+v", c.cause, pushed)
			}
		}
		end()
		controllerExpectVersion(t, "one")
		if after := controllerInstanceIDs(t, p); !slices.Contains(after, before[0]) {
			t.Errorf("the instance %v became %v", before, after)
		}
		if logs := p.Dea("logs", "shop"); !strings.Contains(logs, "last words") {
			t.Errorf("the failed instance's log is gone:\n%s", logs)
		}
	})
}

func TestControllerRestartsACrashAndChangesRoutesInPlace(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.Dea("push", "shop", "-p", controllerShop(t, "one"), "-m", "64M")
		testbed.Page(t, controllerShopURL, "echo changed > version; (sleep 0.1; kill -9 $MAIN) >/dev/null 2>&1 &")
		controllerAwaitVersion(t, "one")
		testbed.Eventually(t, func() error {
			if in := controllerApp(t, p).Instances[0]; in.State != "RUNNING" || in.Crashes != 1 || in.ExitDescription == "" {
				return fmt.Errorf("after the restart: %+v", in)
			}
			return nil
		})

		expect := func(url string, want int) {
			t.Helper()
			if status, _, err := testbed.Fetch(url, ""); status != want {
				t.Errorf("%s answers %d (%v), want %d", url, status, err, want)
			}
		}
		const added = "http://store.localhost:8080"
		p.Dea("route", "add", "shop", "store")
		expect(added, http.StatusOK)
		p.Dea("route", "remove", "store")
		expect(added, http.StatusNotFound)
		p.Dea("stop", "shop")
		expect(controllerShopURL, http.StatusServiceUnavailable)
		p.Dea("start", "shop")
		expect(controllerShopURL, http.StatusOK)
		p.Dea("delete", "-f", "shop")
		expect(controllerShopURL, http.StatusNotFound)
	})
}

func TestControllerSurvivesRestartsOfThePlatform(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.Dea("push", "shop", "-p", controllerShop(t, "one"), "-m", "64M", "-i", "2")
		p.Dea("push", "shop", "-p", controllerShop(t, "two"))
		before := controllerInstanceIDs(t, p)
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGUSR1} {
			p.End(signal)
			p.Boot()
			controllerAwaitVersion(t, "two")
			p.Dea("start", "shop") // returns once the controller has done all that it means to
			if after := controllerInstanceIDs(t, p); !slices.Equal(after, before) {
				t.Errorf("after %s the instances %v are %v", signal, before, after)
			}
		}
		p.End(syscall.SIGTERM)
		p.Boot()
		controllerAwaitVersion(t, "two")
		p.Dea("rollback", "shop")
		controllerExpectVersion(t, "one")
		if app := controllerApp(t, p); app.Processes[0].Running != 2 || len(app.Instances) != 2 {
			t.Errorf("after the restart: %+v", app)
		}
	})
}

func TestControllerRunsAloneWithAnAgent(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		agent := testbed.StartAgent(t, "")
		store, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "unused", StorePassword: "store-secret"}, testbed.Logger(t))
		testbed.Must(t, err)
		t.Cleanup(store.Close)
		files := testbed.Folder(t, map[string]string{
			"store": store.URL(natsd.Store) + "\r\n", "token": "sesame\n", "client.json": `{"api":"http://127.0.0.1:8070","token":"sesame"}`,
		})
		testbed.StartDaemon(t, "router", "--nats", agent.NATS)
		controller := testbed.StartDaemon(t, "controller", "--nats", agent.NATS,
			"--store-file", filepath.Join(files, "store"), "--token-file", filepath.Join(files, "token"))
		push := exec.Command(testbed.Binary(t, "dea"), "push", "shop", "-p", controllerShop(t, "one"), "-m", "64M")
		push.Env = append(push.Environ(), "DEA_CONFIG="+filepath.Join(files, "client.json"))
		if pushed := testbed.Finish(t, push); pushed.Status != 0 {
			t.Fatalf("%+v", pushed)
		}
		if status, log := controller.End(syscall.SIGTERM), controller.Log(); status != 0 || strings.Contains(log, "secret") || strings.Contains(log, "signature") {
			t.Errorf("status %d, and the log:\n%s", status, log)
		}
		controllerExpectVersion(t, "one")
	})
}
