package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

// What the tests of several machines share.

func askJSON[T any](m *testbed.Machine, args ...string) (answer T, err error) {
	outcome := m.Try(append(args, "--json")...)
	if outcome.Status != 0 {
		return answer, fmt.Errorf("on %s, dea %s: %s", m.Name, strings.Join(args, " "), outcome.Stderr)
	}
	return answer, json.Unmarshal([]byte(outcome.Stdout), &answer)
}

func readDataFile[T any](t *testing.T, m *testbed.Machine, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(m.DataDir, name))
	testbed.Must(t, err)
	testbed.Must(t, json.Unmarshal(text, &value))
	return value
}

// credential is a machine's own, from its cluster.json.
type credential struct{ ID, Secret string }

func nodeID(t *testing.T, m *testbed.Machine) string {
	t.Helper()
	return readDataFile[credential](t, m, "cluster.json").ID
}

func pushProbe(t *testing.T, m *testbed.Machine, app string, flags ...string) {
	t.Helper()
	dir := testbed.Folder(t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl\n"})
	m.Dea(append([]string{"push", app, "-p", dir, "-m", "64M"}, flags...)...)
}

// awaitRunning waits until the app has just so many instances, all running and none on the machines to avoid.
func awaitRunning(t *testing.T, asked *testbed.Machine, name string, count int, avoid ...*testbed.Machine) (app api.App) {
	t.Helper()
	testbed.Eventually(t, func() (err error) {
		if app, err = askJSON[api.App](asked, "app", name); err != nil {
			return err
		}
		misplaced := slices.ContainsFunc(app.Instances, func(in api.Instance) bool {
			return in.State != "RUNNING" || slices.ContainsFunc(avoid, func(m *testbed.Machine) bool { return nodeID(t, m) == in.Node })
		})
		if misplaced || len(app.Instances) != count {
			return fmt.Errorf("%s has %+v", name, app.Instances)
		}
		return nil
	})
	return app
}

// awaitReady waits until just so many nodes take work, with so many instances between them.
func awaitReady(t *testing.T, asked *testbed.Machine, count, instances int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		nodes, err := askJSON[[]api.Node](asked, "nodes")
		ready, held := 0, 0
		for _, node := range nodes {
			if held += node.Instances; node.State == api.NodeReady {
				ready++
			}
		}
		if ready != count || held != instances {
			return fmt.Errorf("%d nodes are ready, with %d instances: %+v (%w)", ready, held, nodes, err)
		}
		return nil
	})
}

// awaitServedBy waits until a router has led to each of the app's instances.
func awaitServedBy(t *testing.T, router *testbed.Machine, app api.App) {
	t.Helper()
	unheard := map[string]bool{}
	for _, in := range app.Instances {
		unheard[in.ID] = true
	}
	testbed.Eventually(t, func() error {
		status, page, err := router.Fetch(t.Context(), app.Name, "")
		id, _, _ := strings.Cut(page, " ")
		if delete(unheard, id); len(unheard) > 0 || status != http.StatusOK {
			return fmt.Errorf("%s answers %d %q (%w), and has not led to %v", router.Name, status, page, err, slices.Collect(maps.Keys(unheard)))
		}
		return nil
	})
}

func leaderOf(t *testing.T, c *testbed.Cluster, asked *testbed.Machine) (leader *testbed.Machine, others []*testbed.Machine) {
	t.Helper()
	var members []api.Member
	testbed.Eventually(t, func() (err error) {
		members, err = askJSON[[]api.Member](asked, "members")
		return err
	})
	address := members[slices.IndexFunc(members, func(m api.Member) bool { return m.Role == api.RoleLeader })].Address
	for _, m := range c.Machines {
		if m.IP == address {
			leader = m
		} else {
			others = append(others, m)
		}
	}
	return leader, others
}

func wantRefusal(t *testing.T, outcome testbed.Outcome, status int, words string) {
	t.Helper()
	if outcome.Status != status || !strings.Contains(outcome.Stderr, words) {
		t.Errorf("status %d, want %d and %q:\n%s", outcome.Status, status, words, outcome.Stderr)
	}
}
