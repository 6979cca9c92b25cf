package chaos

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

var cycles = flag.Int("cycles", 200, "how many instances the soak starts and stops")

type agentUse struct{ Descriptors, Threads, Files, MemoryKB int }

func useOf(t *testing.T, a *testbed.Agent) (u agentUse) {
	_, err := fmt.Sscan(testbed.Shell(t, `ls /proc/$1/fd | wc -l; ls /proc/$1/task | wc -l; find "$2" /run/dea ! -path '*/ports/*' ! -path '*/loops/*' | wc -l
		awk '/RssAnon/ { print $2 }' /proc/$1/status`, fmt.Sprint(a.Cmd.Process.Pid), a.DataDir), &u.Descriptors, &u.Threads, &u.Files, &u.MemoryKB)
	testbed.Must(t, err)
	return u
}

// TestSoak compares an agent after many starts and stops with itself after the first few.
func TestSoak(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		const together = 10
		a := testbed.NewAgent(t, "pool_size: 0")
		a.Boot()
		order, idle := a.Order("shop", nil), testbed.Footprint(t, a.DataDir)
		seen := map[string]bool{} // a timer repeats registrations
		cycle := func() {
			for index := range together {
				order.Index = &index
				a.Send(order)
			}
			for range together {
				route := a.Registered.Await(func(r protocol.Registration) bool { return r.App == order.App && !seen[r.InstanceID] })
				seen[route.InstanceID] = true
				if page := testbed.Page(t, fmt.Sprintf("http://%s:%d", route.Host, route.Port), ""); strings.Count(page, " ") != 1 {
					t.Fatalf("an instance answers %q", page)
				}
			}
			a.Bus.Send(protocol.SubjectStop, protocol.Stop{Filter: protocol.Filter{App: order.App}})
			for range together {
				if exit := a.Exited.Next(); exit.Reason != protocol.ReasonStopped {
					t.Fatalf("an instance ended with %+v", exit)
				}
				a.Unregistered.Next()
			}
			for len(a.Heartbeats.C) > 0 {
				a.Heartbeats.Next()
			}
		}
		cycle()
		testbed.AwaitFootprint(t, a.DataDir, idle)
		first, began := useOf(t, a), time.Now()
		for range *cycles / together {
			cycle()
		}
		took := time.Since(began)
		testbed.AwaitFootprint(t, a.DataDir, idle)
		var last agentUse
		testbed.Eventually(t, func() error {
			if last = useOf(t, a); last.Descriptors > first.Descriptors+5 || last.Files > first.Files+5 || last.MemoryKB > first.MemoryKB+32<<10 {
				return fmt.Errorf("the agent had %+v, and has %+v", first, last)
			}
			return nil
		})
		t.Logf("%d cycles in %s; the agent had %+v, and has %+v", *cycles, took.Round(time.Second), first, last)
	})
}
