package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAppsServeAndLogThroughTenKills(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		testbed.StartDaemon(t, "router", "--nats", a.NATS, "--http", "127.0.0.1:8080")
		route, id := a.Run(a.Order("shop", nil)), a.ID
		const url = "http://shop.localhost:8080/"
		instanceAndPid := testbed.Page(t, urlOf(route), "")
		signed := a.Find(protocol.FindDroplet{Filter: appFilter("shop"), Path: new("logs/stdout.log")})[0].FileURIv2
		_, signed, _ = strings.Cut(signed, "/instance_paths")
		testbed.Eventually(t, func() error {
			if status, _, err := testbed.Fetch(url, ""); status != http.StatusOK {
				return fmt.Errorf("%d (%w)", status, err)
			}
			return nil
		})

		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		sent := make([]int, 3)
		for client := range sent {
			load.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
					if status, page, err := testbed.Fetch(fmt.Sprintf("%s%d/%d", url, client, sent[client]), ""); status != http.StatusOK || page != instanceAndPid {
						t.Errorf("got %d %q (%v), want %q", status, page, err, instanceAndPid)
						return
					}
					sent[client]++
				}
			})
		}
		for range 10 {
			a.End(syscall.SIGKILL)
			a.Boot()
			wantEqual(t, "agent id", a.ID, id)
			wantEqual(t, "registration", a.Registered.Next(), route)
		}
		stop()
		load.Wait()

		fresh := a.Find(protocol.FindDroplet{Filter: appFilter("shop"), Path: new("")})[0].FileURIv2
		server, _, _ := strings.Cut(fresh, "/instance_paths")
		testbed.Eventually(t, func() error {
			log := testbed.Page(t, server+"/instance_paths"+signed, "") // signed by the first agent
			for client, count := range sent {
				if got := strings.Count(log, fmt.Sprintf("GET /%d/", client)); got != count || count < 10 {
					return fmt.Errorf("client %d made %d requests, and the log has %d", client, count, got)
				}
			}
			return nil
		})
		wantEqual(t, "exits and unregisters", len(a.Exited.C)+len(a.Unregistered.C), 0)
		wantEqual(t, "reserved", reservedMB(a), 128)
	})
}

func TestAnExitWhileTheAgentIsDownIsReportedOnce(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		order.Command = "perl probe.pl; echo last words; exit 42"
		route := a.Run(order)
		a.End(syscall.SIGKILL)
		testbed.Eventually(t, func() error {
			if _, _, err := testbed.Fetch(urlOf(route), "kill $MAIN"); err == nil {
				return fmt.Errorf("port %d still answers", route.Port)
			}
			return nil
		})
		a.Boot()
		if exit := a.Exited.Next(); exit.Reason != protocol.ReasonCrashed || exit.Status != 42 {
			t.Errorf("exit %+v", exit)
		}
		wantEqual(t, "unregister", a.Unregistered.Next(), route)
		a.End(syscall.SIGKILL)
		a.Boot()
		wantEqual(t, "state", findApp(a, "shop")[0].State, protocol.Crashed)
		wantEqual(t, "log", logOf(t, a, "shop", "stdout.log"), "last words\n")
		wantEqual(t, "further exits", len(a.Exited.C), 0)
	})
}

// awaitLasting waits until the data folder, and not only /run, knows of so many running instances.
func awaitLasting(t *testing.T, a *testbed.Agent, count int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if saved := testbed.Shell(t, `cat "$1"/dea-node/instances/*.json || true`, a.DataDir); strings.Count(saved, `"RUNNING"`) != count {
			return fmt.Errorf("saved: %s", saved)
		}
		return nil
	})
}

func TestAfterARebootInstancesAreReportedGone(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", nil))
		awaitLasting(t, a, 1)
		a.End(syscall.SIGKILL)
		testbed.Shell(t, `for p in /proc/[0-9]*; do if grep -qsx dea-init $p/comm; then kill -9 ${p#/proc/}; fi; done
			nft flush ruleset; rm -r /run/dea`)
		a.Boot()
		if exit := a.Exited.Next(); exit.App != "shop" || exit.Reason != protocol.ReasonCrashed || !strings.Contains(exit.Description, "restarted") {
			t.Errorf("exit %+v", exit)
		}
		wantEqual(t, "unregister", a.Unregistered.Next(), route)
		wantEqual(t, "instances, routes and reserved memory", len(findApp(a, "shop"))+len(a.Registered.C)+reservedMB(a), 0)
		if port := a.Run(a.Order("blog", nil)).Port; port == route.Port {
			t.Errorf("another app has port %d, which a stale route may name", port)
		}
	})
}

func TestDamagedStateKillsNoAppAndNewerStateIsRefused(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", nil))
		page := testbed.Page(t, urlOf(route), "")
		for _, damage := range []string{
			`truncate -s 40 "$1"/dea-node/instances/*.json; echo '{"format":1}' >"$1"/dea-node/instances/.json; mkdir "$1"/dea-node/instances/odd`,
			`for f in /run/dea/*/instances/*.json; do head -c 300 /dev/urandom >$f; done`,
			`rm -r "$1"/dea-node/instances; : >"$1"/dea-node/agent.json`,
		} {
			a.End(syscall.SIGUSR1)
			testbed.Shell(t, damage, a.DataDir)
			a.Boot()
			wantEqual(t, "state after "+damage, findApp(a, "shop")[0].State, protocol.Running)
			wantEqual(t, "instance and pid", testbed.Page(t, urlOf(route), ""), page)
		}

		a.End(syscall.SIGUSR1)
		testbed.Shell(t, `sed -i 's/"format":1/"format":2/' "$1"/dea-node/instances/*.json`, a.DataDir)
		refused := testbed.Finish(t, exec.Command(testbed.Binary(t, "dea"), "agent", "--config", a.ConfigFile))
		if refused.Status != 1 || !strings.Contains(refused.Stderr, "a newer dea wrote it") {
			t.Errorf("with newer state: %+v", refused)
		}
		wantEqual(t, "instance and pid", testbed.Page(t, urlOf(route), ""), page)
		testbed.Shell(t, `sed -i 's/"format":2/"format":1/' "$1"/dea-node/instances/*.json`, a.DataDir)
		a.Boot()
	})
}

func TestAKillInTheMiddleOfWorkLeaksNothing(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		a := testbed.NewAgent(t, "pool_size: 2")
		before := testbed.Footprint(t, a.DataDir)
		testbed.Shell(t, `cd "$1"; mkdir logs staging droplets instances; tee {logs,staging,droplets,instances}/mine </dev/null`, a.DataDir)
		defer func() {
			wantEqual(t, "files of the operator's", testbed.Shell(t, `ls "$1"/*/mine | wc -l`, a.DataDir), "4")
		}()
		a.Boot()
		order := a.Order("shop", nil)
		for round, delay := range []time.Duration{0, 1, 2, 4, 8, 15, 30, 60, 120, 250} {
			staging, _ := stagingOf(t, a, fmt.Sprint("build", round), "sleep 1000")
			a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "shop", Version: fmt.Sprint(round - 2)})
			a.Bus.Send(protocol.SubjectStagingStart(a.ID), staging)
			order.Version = fmt.Sprint(round)
			for index := range 3 {
				order.Index = &index
				a.Send(order)
			}
			testbed.Must(t, a.Bus.Flush())
			time.Sleep(delay * time.Millisecond)
			a.End(syscall.SIGKILL)
			a.Boot()

			// Whatever runs is known to the agent and reserved for, and nothing else is.
			testbed.Eventually(t, func() error {
				found := slices.DeleteFunc(findApp(a, "shop"), func(f protocol.FoundDroplet) bool { return f.State == protocol.Crashed })
				names := testbed.Shell(t, "cat /proc/[0-9]*/comm 2>/dev/null || true")
				if slices.ContainsFunc(found, func(f protocol.FoundDroplet) bool { return f.State != protocol.Running }) ||
					strings.Count(names, "perl") != len(found) || strings.Contains(names, "sleep") || reservedMB(a) != 128*len(found) {
					return fmt.Errorf("round %d: %d MB reserved for %+v, with the processes %q", round, reservedMB(a), found, names)
				}
				return nil
			})
		}
		wantEqual(t, "exit status", a.End(syscall.SIGTERM), 0)
		testbed.AwaitFootprint(t, a.DataDir, before)
		wantEqual(t, "files left", testbed.Shell(t, `find "$1"/dea-node/{instances,logs,staging} /run/dea -mindepth 1 ! -name ports`, a.DataDir), "")
		reported := map[string]bool{}
		for len(a.Exited.C) > 0 {
			if exit := a.Exited.Next(); reported[exit.ID] {
				t.Errorf("reported twice: %+v", exit)
			} else {
				reported[exit.ID] = true
			}
		}
	})
}
