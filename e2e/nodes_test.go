package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func (d developer) node(name string) api.Node {
	d.t.Helper()
	nodes := clientJSON[[]api.Node](d, "nodes")
	if i := slices.IndexFunc(nodes, func(n api.Node) bool { return n.Name == name }); i >= 0 {
		return nodes[i]
	}
	return api.Node{}
}

func (d developer) awaitNode(name string, state api.NodeState, instances int) (node api.Node) {
	d.t.Helper()
	testbed.Eventually(d.t, func() error {
		if node = d.node(name); node.State != state || node.Instances != instances {
			return fmt.Errorf("%s is %+v, not %s with %d instances", name, node, state, instances)
		}
		return nil
	})
	return node
}

// addAgent runs a second agent on the platform's NATS.
func (d developer) addAgent(settings string) *testbed.Daemon {
	var platform api.Config
	text, err := os.ReadFile(filepath.Join(d.DataDir, "client.json"))
	testbed.Must(d.t, err)
	testbed.Must(d.t, json.Unmarshal(text, &platform))
	dir := testbed.Folder(d.t, map[string]string{
		"dea.yml": fmt.Sprintf("base_dir: %s\nnats_servers: [%q]\npool_size: 2\n%s", d.t.TempDir(), platform.NATS, settings),
	})
	return testbed.StartDaemon(d.t, "agent", "--config", filepath.Join(dir, "dea.yml"))
}

func nodesExpect(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

func TestNodesAreDrainedLabelledCheckedAndShutDown(t *testing.T) {
	asDeveloper(t, "name: first\nresources: {memory_mb: 4096}", func(t *testing.T, d developer) {
		d.runs("push", "shop", "-m", "64M", "-i", "2")
		nodesExpect(t, d.fails(1, "drain", "first"), "first still runs 2 instances: shop cannot move: every node is drained")
		d.runs("drain", "first", "--undo")
		run, _, _ := d.begins("run", "shop", "--", "bash", "-c", "echo ready; exec sleep 600")
		wantEqual(t, "the commands that a drain would wait for", d.node("first").Runs, 1)
		testbed.Must(t, run.Process.Kill())
		d.ends(run, -1)
		testbed.Eventually(t, func() error {
			if node := d.node("first"); node.Runs+node.Stopping != 0 || node.FreeMemoryMB != 4096-128 {
				return fmt.Errorf("the command has ended, and the node is %+v", node)
			}
			return nil
		})

		checks := testbed.Folder(t, map[string]string{"check": "#!/bin/sh\ncat \"$0.says\"", "check.says": "ERROR too hot\n"})
		second := d.addAgent(fmt.Sprintf("name: second\nlabels: {disk: ssd}\nhealth: {script: %s/check, interval: 0.2}", checks))
		testbed.Eventually(t, func() error {
			if text := d.runs("nodes").Stdout; !strings.Contains(text, "the health script says: ERROR too hot") {
				return fmt.Errorf("dea nodes shows:\n%s", text)
			}
			return nil
		})
		nodesExpect(t, d.runs("nodes").Stdout, "unhealthy", "disk=ssd", "3.875G of 4G")
		d.runs("scale", "shop", "-i", "3")
		d.awaitNode("first", api.NodeReady, 3)
		testbed.Must(t, os.WriteFile(filepath.Join(checks, "check.says"), nil, 0o644))
		d.awaitNode("second", api.NodeReady, 0)

		end := controllerLoad(t)
		nodesExpect(t, d.runs("drain", "first").Stderr, "first is drained")
		if first, second := d.node("first"), d.node("second"); first.Instances+first.Stopping != 0 || second.Instances != 3 {
			t.Fatalf("after the drain: %+v and %+v", first, second)
		}
		d.runs("drain", d.node("first").ID[:8], "--undo")
		nodesExpect(t, d.runs("node", "deny", "second").Stderr, "second is refused")
		d.awaitNode("second", api.NodeRefused, 0)
		d.runs("node", "allow", "second")
		d.runs("push", "shop", "--node-label", "disk=ssd")
		d.awaitNode("second", api.NodeReady, 3)
		nodesExpect(t, d.fails(1, "push", "shop", "--node-label", "disk=tape"), "no node with disk=tape takes work")
		nodesExpect(t, d.runs("app", "shop").Stdout, "disk=ssd")
		d.runs("push", "shop", "--node-label", "")
		end()

		nodesExpect(t, d.fails(1, "node", "shutdown", "second"), "move them first with dea drain second")
		d.runs("node", "shutdown", "second", "-f")
		if status := second.Wait(); status != 0 {
			t.Fatalf("the agent exited with %d", status)
		}
		nodesExpect(t, second.Log(), "the controller refuses this node", "an operator has denied it")
		d.awaitNode("first", api.NodeReady, 3)
		nodesExpect(t, d.fails(1, "drain", "second"), `there is no node "second"`)
	})
}

func TestNodesResizeRotateAndCleanWithNoRestart(t *testing.T) {
	asDeveloper(t, "name: only\nresources: {memory_mb: 4096}", func(t *testing.T, d developer) {
		const takes100MB = `perl -e '$x = "x"; $x x= 100 << 20; print "fits"'`
		d.runs("push", "shop", "-m", "64M")
		before := controllerInstanceIDs(t, d.Platform)
		unchanged := func(freeMB int) {
			t.Helper()
			if now := controllerInstanceIDs(t, d.Platform); !slices.Equal(now, before) {
				t.Fatalf("the instances were %v, and are %v", before, now)
			}
			testbed.Eventually(t, func() error {
				if free := d.node("only").FreeMemoryMB; free != freeMB {
					return fmt.Errorf("%d MB are free, not %d", free, freeMB)
				}
				return nil
			})
		}
		nodesExpect(t, d.runs("scale", "shop", "-m", "128M").Stderr, "with no restart")
		d.runs("scale", "shop", "-m", "256M")
		nodesExpect(t, testbed.Page(t, controllerShopURL, takes100MB), "fits")
		if app := controllerApp(t, d.Platform); app.Release != 3 || app.Instances[0].Release != 3 || app.State != api.AppRunning {
			t.Fatalf("after growing: %+v", app)
		}
		nodesExpect(t, d.fails(1, "scale", "shop", "-m", "8G"), "no room for an instance to grow to 8192 MB", "release 3 is still serving")
		unchanged(4096 - 256)

		nodesExpect(t, d.runs("node", "resize", "only", "-m", "2G").Stderr, "1.75G of 2G")
		nodesExpect(t, d.runs("node", "limit", "only", "--starts", "1").Stderr, "1 start at a time")
		nodesExpect(t, d.fails(1, "node", "resize", "only", "-m", "1M"), "use dea drain")
		nodesExpect(t, d.fails(1, "node", "policy", "--min-version", "new"), "is not a version")
		d.runs("node", "policy", "--placement", "pack")
		signed := []string{d.runs("files", "shop", "app/Procfile", "--url").Stdout}
		for range 2 {
			d.runs("node", "rotate-key", "only")
			signed = append(signed, d.runs("files", "shop", "app/Procfile", "--url").Stdout)
		}

		d.End(syscall.SIGUSR1)
		d.Boot()
		d.awaitNode("only", api.NodeReady, 1)
		unchanged(2048 - 256)
		for _, url := range signed {
			nodesExpect(t, testbed.Page(t, strings.TrimSpace(url), ""), "web: perl probe.pl")
		}
		nodesExpect(t, d.runs("node", "policy").Stdout, "pack")
		nodesExpect(t, d.runs("node", "resize", "only", "--reset").Stderr, "of 4G")

		d.runs("scale", "shop", "-m", "64M", "-i", "3")
		if got := testbed.Page(t, controllerShopURL, takes100MB); strings.Contains(got, "fits") {
			t.Fatal("100 MB fit in 64")
		}
		d.fails(1, "push", "shop", "-c", "exit 3")
		droplets := func() int {
			found, err := filepath.Glob(filepath.Join(d.DataDir, "dea-node", "droplets", strings.Repeat("[0-9a-f]", 40)))
			testbed.Must(t, err)
			return len(found)
		}
		if crashes, kept := len(controllerApp(t, d.Platform).Crashes), droplets(); crashes == 0 || kept != 2 {
			t.Fatalf("before the clean-up: %d crashes and %d droplets", crashes, kept)
		}
		d.runs("node", "clean", "only")
		testbed.Eventually(t, func() error {
			if crashes, kept := len(controllerApp(t, d.Platform).Crashes), droplets(); crashes != 0 || kept != 1 {
				return fmt.Errorf("after the clean-up: %d crashes and %d droplets", crashes, kept)
			}
			return nil
		})
	})
}

func TestNodesKeepToAnAnswerAndTakeTheirOwnSubjects(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		a := testbed.StartAgent(t, "")
		registrations := testbed.Listen[protocol.NodeRegistration](t, a.Bus, protocol.SubjectNodeRegister(a.ID))
		beats := testbed.Listen[protocol.NodeHeartbeat](t, a.Bus, protocol.SubjectNodeHeartbeat(a.ID))
		a.Run(a.Order("shop", nil))
		a.Bus.Send(protocol.SubjectLocate, protocol.Empty{})
		registration := registrations.Next()
		if len(registration.Instances) != 1 || registration.Total.MemoryMB-registration.Free.MemoryMB != 128 {
			t.Fatalf("the registration is %+v", registration)
		}
		a.Bus.Send(protocol.SubjectNodeAnswer(a.ID), protocol.NodeAnswer{Number: registration.Number, Interval: 1, NodeLimits: protocol.NodeLimits{MaxStarts: 1}})
		beats.Await(func(beat protocol.NodeHeartbeat) bool { return beat.Limits.MaxStarts == 1 })
		slow := a.Order("slow", nil)
		slow.Command = "sleep 600"
		a.Send(slow)
		a.Send(a.Order("queued", nil))
		nodesExpect(t, a.Exited.Next().Description, "Not enough start resource available")

		shop := protocol.Filter{App: "shop"}
		a.Bus.Send(protocol.SubjectNodeUpdate(a.ID), protocol.Update{App: "shop", URIs: []string{"moved.localhost"}})
		moved := a.Registered.Await(func(r protocol.Registration) bool { return slices.Contains(r.URIs, "moved.localhost") })
		testbed.Page(t, fmt.Sprintf("http://%s:%d", moved.Host, moved.Port),
			`perl -e '$x = "x"; $x x= 40 << 20; open F, ">/tmp/held"; sleep 600' >/dev/null 2>&1 & until [ -e /tmp/held ]; do sleep 0.01; done`)
		nodesExpect(t, testbed.Collect[protocol.Outcome](a, protocol.SubjectResize(a.ID), protocol.Resize{Filter: shop, MemoryMB: 32})[0].Error, "which is more than 32 MB")
		for range 2 {
			a.Bus.Send(protocol.SubjectNodeStop(a.ID), protocol.Stop{Filter: shop})
		}
		a.Bus.Send(protocol.SubjectNodeStop(a.ID), protocol.Stop{Filter: protocol.Filter{App: "slow"}})
		if first, second := a.Exited.Next(), a.Exited.Next(); first.App != "shop" || second.App != "slow" {
			t.Fatalf("the exits are %+v and %+v", first, second)
		}
	})
}
