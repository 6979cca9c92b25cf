package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestFilesAllThreeDropletLayoutsRun(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		for app, c := range map[string]struct {
			files map[string]string
			ran   string
		}{
			"diego": {map[string]string{
				"staging_info.yml": `{"detected_buildpack":"perl","start_command":"perl probe.pl"}`,
				"deps/0/":          "", "profile.d/0_perl.sh": "export RAN=$RAN,deps",
			}, ",deps,profile.d,profile"},
			"y2017": {map[string]string{
				"staging_info.yml": "---\nbuildpack_path: /tmp/buildpacks/perl\ndetected_buildpack: Perl\nstart_command: perl probe.pl\neffective_procfile:\n",
			}, ",profile.d"},
			"y2013": {map[string]string{
				"startup": `#!/bin/bash
					export RAN=startup; cd app; echo started >../logs/startup.log
					(sleep 0.1; echo '{"state":"RUNNING"}' >../state.json) &
					exec perl probe.pl`,
				"droplet.yaml": "state_file: state.json",
			}, "startup"},
		} {
			c.files["app/probe.pl"] = testbed.ProbeApp
			c.files["app/.profile.d/a.sh"], c.files["app/.profile"] = "export RAN=$RAN,profile.d", "export RAN=$RAN,profile"
			route := a.Run(a.Order(app, c.files))
			if app == "y2013" {
				wantEqual(t, "the state file, once routed", filesGet(t, filesURL(a, "y2013", "state.json")), `200 {"state":"RUNNING"}`)
				testbed.Eventually(t, func() error { _, _, err := testbed.Fetch(urlOf(route), ""); return err })
			}
			wantEqual(t, app, inside(t, route, `echo $RAN $PWD $(stat -c %U . ../tmp ../logs); touch new ../tmp/new ../logs/new`),
				c.ran+" /home/vcap/app vcap vcap vcap")
		}
	})
}

// filesStored lists the node's droplets, and anything else in their folder.
func filesStored(t *testing.T, a *testbed.Agent) []string {
	names, err := filepath.Glob(filepath.Join(a.DataDir, "dea-node", "droplets", "*"))
	testbed.Must(t, err)
	for i, name := range names {
		names[i] = filepath.Base(name)
	}
	return names
}

func filesAwaitStored(t *testing.T, a *testbed.Agent, want ...string) {
	t.Helper()
	slices.Sort(want)
	testbed.Eventually(t, func() error {
		if got := filesStored(t, a); !slices.Equal(got, want) {
			return fmt.Errorf("the store holds %q, want %q", got, want)
		}
		return nil
	})
}

// filesReroute has the order's droplet served by a handler, behind a password and a signature, and counts the requests.
func filesReroute(t *testing.T, order *protocol.Start, serve func(w http.ResponseWriter, r *http.Request, nth int64, droplet string)) *atomic.Int64 {
	droplet := testbed.Page(t, order.DropletURL, "")
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hush1" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		serve(w, r, requests.Add(1), droplet)
	}))
	t.Cleanup(server.Close)
	order.DropletURL = strings.Replace(server.URL, "//", "//cc:hush1@", 1) + "/droplet?signature=hush2"
	return &requests
}

func filesSendHalf(w http.ResponseWriter, droplet string) {
	fmt.Fprint(w, droplet[:len(droplet)/2])
	w.(http.Flusher).Flush()
}

func TestFilesADropletIsDownloadedOnceDespiteMishaps(t *testing.T) {
	withAgent(t, filesKeepCrashes, func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		midway, resume := make(chan struct{}), make(chan struct{})
		requests := filesReroute(t, &order, func(w http.ResponseWriter, _ *http.Request, nth int64, droplet string) {
			switch nth {
			case 1:
				w.WriteHeader(http.StatusServiceUnavailable)
			case 2:
				filesSendHalf(w, droplet)
				panic(http.ErrAbortHandler)
			case 3:
				filesSendHalf(w, droplet)
				close(midway)
				<-resume
				fmt.Fprint(w, droplet[len(droplet)/2:])
			}
		})
		for index := range 3 {
			order.Index = &index
			a.Send(order)
		}
		<-midway
		a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "shop", Indices: []int{0}})
		awaitCount(t, a, "shop", 2)
		close(resume)
		first, second := a.Registered.Next(), a.Registered.Next()
		inside(t, first, "echo changed >probe.pl")
		wantEqual(t, "the other's copy", inside(t, second, "head -1 probe.pl"), "#!/usr/bin/perl")

		a.End(syscall.SIGTERM)
		a.Boot()
		order.Index = new(7)
		wantEqual(t, "a later copy", inside(t, a.Run(order), "head -1 probe.pl"), "#!/usr/bin/perl")
		wantEqual(t, "requests", requests.Load(), 3)
		wantEqual(t, "store", filesStored(t, a), []string{order.SHA1})
	})
}

func TestFilesABadDownloadCrashesWithItsCauseAndKeepsNothing(t *testing.T) {
	withAgent(t, "logging: {level: debug}", func(t *testing.T, a *testbed.Agent) {
		outside := t.TempDir()
		other, _ := testbed.Tgz(t, map[string]string{"app/other": ""})
		escaping, _ := testbed.Tgz(t, map[string]string{"app": "-> " + outside, "app/planted": ""})
		for cause, answer := range map[string]func(http.ResponseWriter){
			"sha1 mismatch":               func(w http.ResponseWriter) { _, _ = w.Write(other) },
			"leaves the archive's folder": func(w http.ResponseWriter) { _, _ = w.Write(escaping) },
			"not a readable":              func(w http.ResponseWriter) { _, _ = io.WriteString(w, "<html>Sign in</html>") },
			"404 Not Found":               func(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) },
			"over the limit of 2GiB":      func(w http.ResponseWriter) { w.Header().Set("Content-Length", "3000000000") },
		} {
			order := a.Order("shop", nil)
			requests := filesReroute(t, &order, func(w http.ResponseWriter, _ *http.Request, _ int64, _ string) { answer(w) })
			a.Send(order)
			exited := a.Exited.Next()
			if exited.Reason != protocol.ReasonCrashed || !strings.Contains(exited.Description, cause) || requests.Load() != 1 {
				t.Errorf("want %q, got %+v after %d requests", cause, exited, requests.Load())
			}
			wantEqual(t, "store", len(filesStored(t, a)), 0)
		}
		wantEqual(t, "outside", testbed.Shell(t, `ls -A "$1"`, outside), "")
		if strings.Contains(a.Log(), "hush") {
			t.Error("the log holds a secret")
		}
		a.Run(a.Order("shop", nil))
	})
}

func TestFilesAKillInTheMiddleOfADownloadLeavesNoHalfDroplet(t *testing.T) {
	withAgent(t, filesKeepCrashes, func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		filesReroute(t, &order, func(w http.ResponseWriter, r *http.Request, nth int64, droplet string) {
			if nth > 1 {
				fmt.Fprint(w, droplet)
				return
			}
			filesSendHalf(w, droplet)
			<-r.Context().Done()
		})
		a.Send(order)
		testbed.Eventually(t, func() error {
			if len(filesStored(t, a)) == 0 {
				return io.ErrNoProgress
			}
			return nil
		})
		a.End(syscall.SIGKILL)
		a.Boot()
		order.Index = new(1)
		testbed.Page(t, urlOf(a.Run(order)), "")
		filesAwaitStored(t, a, order.SHA1)
	})
}

func TestFilesDiskPressureReapsCrashesAndUnusedDropletsOnly(t *testing.T) {
	withAgent(t, "crash_block_usage_ratio_threshold: 0", func(t *testing.T, a *testbed.Agent) {
		orders := map[string]protocol.Start{}
		for _, app := range []string{"live", "stopped", "crashed"} {
			orders[app] = a.Order(app, filesProbeWith(map[string]string{"app/name": app}))
		}
		live := a.Run(orders["live"])
		a.Run(orders["stopped"])
		_, _, _ = testbed.Fetch(urlOf(a.Run(orders["crashed"])), "kill $MAIN") // it may die before it answers
		a.Exited.Next()
		a.Bus.Send(protocol.SubjectStop, appFilter("stopped"))
		awaitCount(t, a, "crashed", 0)

		// The next agent must know by its first reap which droplets its adopted instances use.
		a.End(syscall.SIGKILL)
		a.Boot()
		filesAwaitStored(t, a, orders["live"].SHA1)
		wantEqual(t, "the live app's file", inside(t, live, "cat name"), "live")
		again := orders["stopped"]
		again.Index = new(1)
		wantEqual(t, "downloaded again", inside(t, a.Run(again), "cat name"), "stopped")
	})
}
