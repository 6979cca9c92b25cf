//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

var nodeInstances = flag.Int("node.instances", 1000, "how many instances fill the node")

// availableMB is what the whole machine could still give out, so a fall in it counts the kernel's memory too.
func availableMB(t *testing.T) float64 {
	proc, err := procfs.NewDefaultFS()
	testbed.Must(t, err)
	memory, err := proc.Meminfo()
	testbed.Must(t, err)
	zones, err := os.ReadFile("/proc/zoneinfo")
	testbed.Must(t, err)
	bytes := float64(*memory.MemAvailableBytes)
	for line := range strings.Lines(string(zones)) { // free pages that a core holds for itself, which can be hundreds of MB
		var pages int
		if _, err := fmt.Sscanf(line, " count: %d", &pages); err == nil {
			bytes += float64(pages * os.Getpagesize())
		}
	}
	return bytes / (1 << 20)
}

// othersMB is the proportional set size of every process that this benchmark has started.
func othersMB(t *testing.T) (mb float64) {
	all, err := procfs.AllProcs()
	testbed.Must(t, err)
	for _, process := range slices.DeleteFunc(all, func(p procfs.Proc) bool { return p.PID <= os.Getpid() }) {
		memory, _ := process.ProcSMapsRollup() // empty if it has ended
		mb += float64(memory.Pss) / (1 << 20)
	}
	return mb
}

// TestNodeFull fills a node with instances of a hundred apps, each with a droplet and sizes of its own.
func TestNodeFull(t *testing.T) {
	withTinyApp(t, func(t *testing.T, _ string, droplet map[string]string) {
		const apps, singles, idling = 100, 15, 30 * time.Second // in which every instance is probed once
		count := *nodeInstances
		d := newDeaStarter(t, droplet, shippedPool)
		usual := d.orders
		d.vary(apps, func(i int, order *protocol.Start) {
			d.distinctDroplet(droplet, i, order)
			oddLimits(i, order)
		})
		varied := d.orders
		pushPause(0)
		empty := availableMB(t)
		d.orders = usual
		first := timeRun(t, d, oneAtATime(singles))
		d.orders = varied
		filling := sustain(t, d, count-2*singles)
		d.orders = usual
		d.awaitPool()
		pushPause(time.Second)
		last := timeRun(t, d, oneAtATime(singles))
		d.awaitPool()
		time.Sleep(settling)

		user, system := cpuTime(t, d.agent.Cmd.Process.Pid)
		time.Sleep(idling)
		userAfter, systemAfter := cpuTime(t, d.agent.Cmd.Process.Pid)
		each, agentMB := (empty-availableMB(t))/float64(count), peakMB(d.agent.Cmd.Process.Pid)

		d.agent.End(syscall.SIGKILL)
		began := time.Now()
		d.agent.Boot()
		adopting := time.Since(began)
		var running int
		for _, order := range slices.Concat(usual, varied) {
			running += len(d.agent.Find(protocol.FindDroplet{Filter: protocol.Filter{App: order.App, States: []protocol.State{protocol.Running}}}))
		}
		if running != count {
			t.Fatalf("%d of %d instances were adopted", running, count)
		}
		d.awaitPool()
		d.orders, began = slices.Concat(usual, varied), time.Now()
		d.stopAll()
		stopping := time.Since(began)

		fmt.Printf("%d instances: %.2f MB each, kernel included; the agent's peak is %.0f MB, and idle it uses %.2f%% of a core\n",
			count, each, agentMB, 100*(userAfter+systemAfter-user-system).Seconds()/idling.Seconds())
		fmt.Printf("Starting %d took %.1f s; adopting all %.1f s (%.2fx that); stopping all %.1f s (%.2fx)\n", count-2*singles, filling.Seconds(),
			adopting.Seconds(), adopting.Seconds()/filling.Seconds(), stopping.Seconds(), stopping.Seconds()/filling.Seconds())
		printStarts(t, "One at a time", startRow{"the first", first}, startRow{"the last", last})
	})
}

// TestNodeIdle compares a new dea up with a new Nomad agent, until each is ready and then at rest.
func TestNodeIdle(t *testing.T) {
	withTinyApp(t, func(t *testing.T, dir string, _ map[string]string) {
		rest := func(name string, boot func() time.Duration) {
			pushPause(time.Second)
			available := availableMB(t)
			took := boot()
			time.Sleep(8 * time.Second)
			fmt.Printf("%s is ready in %.0f ms. At rest its processes have %.0f MB (PSS), and the machine has %.0f MB less available\n",
				name, millis(took), othersMB(t), available-availableMB(t))
		}
		var platform *testbed.Platform
		rest(fmt.Sprintf("dea up, with its pool of %d,", shippedPool), func() time.Duration {
			began := time.Now()
			platform = pushPlatform(t)
			return time.Since(began)
		})
		platform.End(syscall.SIGTERM)
		var nomad *nomadPeer
		rest("Nomad", func() time.Duration {
			nomad = newNomad(t, dir)
			return nomad.boot
		})
		const jobs = 5
		before := othersMB(t)
		sustain(t, nomad, jobs)
		time.Sleep(settling)
		fmt.Printf("Each of %d instances adds %.0f MB (PSS) to Nomad\n", jobs, (othersMB(t)-before)/jobs)
	})
}
