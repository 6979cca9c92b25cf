//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

func pushableTiny(t *testing.T) (dir string) {
	dir = tinyApp(t)
	testbed.Must(t, os.WriteFile(filepath.Join(dir, "Procfile"), []byte("web: ./tiny\n"), 0o644))
	return dir
}

// timeCrashes kills the one tiny process, and times until its route answers again. An index is restarted at once
// only three times, so each app is crashed thrice.
func timeCrashes(t *testing.T, dir string, dea func(...string) string, status func(app string) int) (times durations) {
	const apps, crashes = 6, 3
	for i := range apps {
		app := fmt.Sprint("tiny", i)
		dea("push", app, "-p", dir, "-m", "64M")
		for range crashes {
			time.Sleep(oneAtATime(crashes).idle)
			pid, err := strconv.Atoi(testbed.Shell(t, `grep -lxs tiny /proc/[0-9]*/comm | cut -d/ -f3`))
			testbed.Must(t, err)
			began := time.Now()
			testbed.Must(t, syscall.Kill(pid, syscall.SIGKILL))
			for status(app) != http.StatusOK {
				if time.Since(began) > testbed.Patience {
					t.Fatalf("%s did not come back", app)
				}
				time.Sleep(500 * time.Microsecond)
			}
			times = append(times, time.Since(began))
		}
		dea("delete", "-f", app)
	}
	return times
}

// TestRecoveryFromACrash times from the kill of an app's process to the router's next HTTP 200.
func TestRecoveryFromACrash(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const pool = "pool_size: 8"
		dir := pushableTiny(t)
		p := testbed.StartPlatform(t, pool)
		alone := timeCrashes(t, dir, p.Dea, func(app string) int {
			status, _, _ := testbed.Fetch("http://"+app+".localhost:8080", "")
			return status
		})
		p.End(syscall.SIGTERM)
		c := testbed.StartCluster(t, pool, 3, 0)
		three := timeCrashes(t, dir, c.Machines[0].Dea, func(app string) int {
			status, _, _ := c.Machines[0].Fetch(t.Context(), app, "")
			return status
		})
		for _, m := range c.Machines {
			m.End(syscall.SIGTERM)
		}
		crun := timeStarts(t, newCrun(t, dir, "./tiny"), oneAtATime(len(alone)))

		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "until HTTP 200\tmedian ms\tworst ms\ttime, crun run = 1")
		for i, times := range []durations{alone, three, crun} {
			name := []string{"from a crash, one machine", "from a crash, three controllers", "crun run"}[i]
			fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.2fx\n", name, times.ms(0.5), times.ms(1), times.ms(0.5)/crun.ms(0.5))
		}
		testbed.Must(t, table.Flush())
	})
}

// recoveryBed is three controllers with an instance of tiny each, and the stopped app "late".
type recoveryBed struct {
	*testbed.Cluster
	t *testing.T
}

func ask[T any](m *testbed.Machine, args ...string) (answer T, err error) {
	outcome := m.Try(append(args, "--json")...)
	if outcome.Status != 0 {
		return answer, fmt.Errorf("dea %v: %s", args, outcome.Stderr)
	}
	return answer, json.Unmarshal([]byte(outcome.Stdout), &answer)
}

// settle returns the leader and a standby, once each machine runs an instance.
func (b recoveryBed) settle() (leader, standby *testbed.Machine, ids map[*testbed.Machine]string) {
	first := b.Machines[0]
	testbed.Eventually(b.t, func() error {
		nodes, err := ask[[]api.Node](first, "nodes")
		if len(nodes) != 3 || slices.ContainsFunc(nodes, func(n api.Node) bool { return n.State != api.NodeReady }) {
			return fmt.Errorf("the nodes are %+v (%w)", nodes, err)
		}
		return nil
	})
	first.Dea("stop", "late")
	first.Dea("stop", "tiny")
	first.Dea("start", "tiny")
	members, err := ask[[]api.Member](first, "members")
	testbed.Must(b.t, err)
	ids = map[*testbed.Machine]string{}
	for i, member := range members {
		if ids[b.Machines[i]] = member.ID; member.Role == api.RoleLeader {
			leader = b.Machines[i]
		} else {
			standby = b.Machines[i]
		}
	}
	return leader, standby, ids
}

// TestRecoveryFromALostMachine times, from a fault, until a change is acknowledged, until an app that is started
// runs, and until the lost machine's instance runs on another. All are asked of a controller that is left.
func TestRecoveryFromALostMachine(t *testing.T) {
	for _, f := range []fault{
		{"LeaderStopped", true, func(m *testbed.Machine) { m.End(syscall.SIGTERM) }},
		{"LeaderKilled", true, func(m *testbed.Machine) { m.End(syscall.SIGKILL) }},
		{"LeaderLosesPower", true, (*testbed.Machine).Crash},
		{"StandbyLosesPower", false, (*testbed.Machine).Crash},
	} {
		t.Run(f.name, func(t *testing.T) { testbed.Isolated(t, f.measure) })
	}
}

type fault struct {
	name     string
	atLeader bool
	strike   func(*testbed.Machine)
}

func (f fault) measure(t *testing.T) {
	const rounds = 2
	b, dir := recoveryBed{testbed.StartCluster(t, "pool_size: 2", 3, 0), t}, pushableTiny(t)
	b.Machines[0].Dea("push", "late", "-p", dir, "-m", "64M")
	b.Machines[0].Dea("push", "tiny", "-p", dir, "-m", "64M", "-i", "3")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "fault\tchange stored, s\tinstance started, s\tlost instance replaced, s")
	for round := range rounds {
		lost, asked, ids := b.settle()
		if !f.atLeader {
			lost, asked = asked, lost
		}
		began := time.Now()
		f.strike(lost)
		fmt.Fprint(table, f.name)
		for _, check := range []func() error{
			func() error { return succeeds(asked, "route", "add", "late", fmt.Sprint("change", round)) },
			func() error { return succeeds(asked, "start", "late") },
			func() error {
				apps, err := ask[[]api.App](asked, "apps") // dea app would wait for the lost node to say what it uses
				if err != nil {
					return err
				}
				app := apps[len(apps)-1]
				if len(app.Instances) != 3 || slices.ContainsFunc(app.Instances, func(in api.Instance) bool { return in.State != "RUNNING" || in.Node == ids[lost] }) {
					return fmt.Errorf("%s has %+v", app.Name, app.Instances)
				}
				return nil
			},
		} {
			testbed.Eventually(t, check)
			fmt.Fprintf(table, "\t%.1f", time.Since(began).Seconds())
		}
		fmt.Fprintln(table)
		lost.Mend()
		lost.Boot()
	}
	testbed.Must(t, table.Flush())
}

func succeeds(m *testbed.Machine, args ...string) error {
	if outcome := m.Try(args...); outcome.Status != 0 {
		return fmt.Errorf("dea %v: %s", args, outcome.Stderr)
	}
	return nil
}
