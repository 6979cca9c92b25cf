//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/google/uuid"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

const (
	routerRouteCount      = 100_000
	routerRefreshInterval = 20 * time.Second
	routerTableRounds     = 3
	routerTableTurns      = 3 // of a second each, in a round
)

type routerTableResult struct{ seconds, takenMB, loadedMB, quietRate, refreshRate float64 }

// TestRouterRoutes sends 100,000 registrations at once, each of an instance on an address of its own, and then repeats
// them at the usual pace under load.
func TestRouterRoutes(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		lab, messages := routerOpenLab(t), routerRegistrations(t)
		names := slices.DeleteFunc(routerPeerNames(t), func(name string) bool { return name != "dea" && name != "gorouter" })
		results := make([][]routerTableResult, len(names))
		for range routerTableRounds {
			for i, name := range names {
				results[i] = append(results[i], lab.fillTable(name, messages))
			}
		}

		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
		defer table.Flush()
		fmt.Fprint(table, "100,000 routes\ttaken in, s\tdea's time\tpeak MB\tdea's memory\tpeak MB after load\treq/s with 2 routes\twith all, refreshing\tchange\t\n")
		seconds, memory := func(r routerTableResult) float64 { return r.seconds }, func(r routerTableResult) float64 { return r.takenMB }
		for i, runs := range results {
			fmt.Fprintf(table, "%s\t%.2f\t%.2fx\t%.0f\t%.2fx\t%.0f\t%.0f\t%.0f\t%+.1f%%\t\n", names[i],
				medianOf(runs, seconds), medianOf(results[0], seconds)/medianOf(runs, seconds),
				medianOf(runs, memory), medianOf(results[0], memory)/medianOf(runs, memory),
				medianOf(runs, func(r routerTableResult) float64 { return r.loadedMB }),
				medianOf(runs, func(r routerTableResult) float64 { return r.quietRate }),
				medianOf(runs, func(r routerTableResult) float64 { return r.refreshRate }),
				medianOf(runs, func(r routerTableResult) float64 { return 100 * (r.refreshRate/r.quietRate - 1) }))
		}
	})
}

func routerRouteName(i int) string { return fmt.Sprintf("app-%d.apps.test", i) }

// routerRegistrations are as an agent sends them. Only the last names an app that listens.
func routerRegistrations(t *testing.T) (messages [][]byte) {
	agent := uuid.NewString()
	for i := range routerRouteCount {
		m := protocol.Registration{
			Agent: agent, App: protocol.AppID(uuid.NewString()), URIs: []string{routerRouteName(i)},
			Host: fmt.Sprint("127.0.1.", 1+i/1000), Port: uint16(61000 + i%1000),
			Tags: map[string]string{"component": fmt.Sprint("dea-", i/1000)}, InstanceID: uuid.NewString(), InstanceIndex: "0",
		}
		if i == routerRouteCount-1 {
			m.App, m.Host, m.Port = "", "127.0.0.1", routerAppPort
		}
		message, err := json.Marshal(m)
		testbed.Must(t, err)
		messages = append(messages, message)
	}
	return messages
}

func (lab *routerLab) fillTable(name string, messages [][]byte) (result routerTableResult) {
	p := lab.start(name)
	defer p.stop()
	began := time.Now()
	for _, message := range messages {
		testbed.Must(lab.t, lab.bus.Publish(protocol.SubjectRegister, message))
	}
	for p.answers(routerRouteName(routerRouteCount-1)) != nil {
		if time.Sleep(10 * time.Millisecond); time.Since(began) > testbed.Patience {
			lab.t.Fatalf("%s lost the last route", name)
		}
	}
	result.seconds, result.takenMB = time.Since(began).Seconds(), peakMB(p.pid)

	// The same proxy on a NATS of its own has two routes. Seconds are taken in turns, since the machine's speed drifts.
	apart := *lab
	apart.natsURL, apart.nextPort = testbed.NATS(lab.t), p.port+500
	apart.bus = testbed.Connect(lab.t, apart.natsURL)
	small := apart.start(name)
	defer small.stop()
	lab.measure(small, routerSmall, 1)
	lab.measure(p, routerSmall, 1)
	for range routerTableTurns {
		result.quietRate += lab.measure(small, routerSmall, 1).rate / routerTableTurns
		stop := lab.keepRefreshing(messages)
		result.refreshRate += lab.measure(p, routerSmall, 1).rate / routerTableTurns
		stop()
	}
	result.loadedMB = peakMB(p.pid)
	return result
}

func (lab *routerLab) keepRefreshing(messages [][]byte) (stop func()) {
	done := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		for sent, began := 0, time.Now(); ; {
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
			for due := int(time.Since(began) * routerRouteCount / routerRefreshInterval); sent < due; sent++ {
				if err := lab.bus.Publish(protocol.SubjectRegister, messages[sent%len(messages)]); err != nil {
					lab.t.Error(err)
				}
			}
		}
	})
	return func() {
		close(done)
		sender.Wait()
	}
}
