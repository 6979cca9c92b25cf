package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dea/internal/testbed"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the changes and the faults")
	faultCount = flag.Int("faults", len(faults), "how many faults each cluster meets, one a round")
	clusters   = flag.Int("clusters", 1, "how many clusters run side by side, with seeds that follow")
	longest    = flag.Duration("longest", 2*time.Second, "how long a fault may last; a node is given up after 12s")
)

// settle waits for a state that breaks no promise, and takes it as the truth.
func (b *bed) settle(before sight, struck *machine) (now sight) {
	b.t.Helper()
	for deadline := time.Now().Add(3 * testbed.Patience); ; time.Sleep(300 * time.Millisecond) {
		now, err := b.check(before, struck)
		if err == nil {
			b.accept(now)
			return now
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("things did not settle:\n%v", err)
		}
	}
}

// round makes two changes, through any machines, at about the time of a fault. It counts those that are acknowledged.
func (b *bed) round(random *rand.Rand, f fault, struck *machine) int {
	jitter := func() time.Duration { return time.Duration(random.Int64N(int64(400 * time.Millisecond))) }
	var changing sync.WaitGroup
	var acknowledged atomic.Int32
	defer changing.Wait()
	for _, at := range random.Perm(len(b.apps))[:2] {
		a, through, delay := b.apps[at], b.machines[random.IntN(len(b.machines))], jitter()
		c := b.chooseChange(random, a)
		changing.Go(func() {
			if time.Sleep(delay); b.apply(through, a, c) {
				acknowledged.Add(1)
			}
		})
	}
	// Most faults are short, and a few outlast every time limit.
	share := random.Float64()
	length := time.Duration(share * share * share * float64(*longest))
	time.Sleep(jitter())
	b.logf("%s on %s, for %s", f.name, struck.Name, length.Round(time.Millisecond))
	mend := f.strike(struck, rand.New(rand.NewPCG(random.Uint64(), 0)))
	time.Sleep(length)
	mend()
	changing.Wait()
	return int(acknowledged.Load())
}

func TestChaos(t *testing.T) {
	t.Parallel()
	for i := range uint64(*clusters) {
		t.Run(fmt.Sprint("seed", *seed+i), func(t *testing.T) {
			t.Parallel()
			testbed.Isolated(t, func(t *testing.T) {
				b, random := newBed(t), rand.New(rand.NewPCG(*seed+i, 0))
				defer b.startLoad()()
				now, acknowledged := b.settle(sight{}, nil), 0
				var order []int // every kind comes before any comes again
				for range *faultCount {
					if len(order) == 0 {
						order = random.Perm(len(faults))
					}
					struck := b.machines[random.IntN(len(b.machines))]
					acknowledged += b.round(random, faults[order[0]], struck)
					now, order = b.settle(now, struck), order[1:]
				}
				if b.mu.Lock(); acknowledged == 0 || b.requests == 0 {
					t.Error("nothing was put to the test")
				}
				t.Logf("%d faults; %d of %d changes acknowledged; %d requests answered", *faultCount, acknowledged, 2**faultCount, b.requests)
				b.mu.Unlock()
			})
		})
	}
}

func TestTheCheckerFindsAFaultOfEachKind(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		b := newBed(t)
		m, ant, bee, cat := b.machines[0], b.apps[0], b.apps[1], b.apps[2]
		b.settle(sight{}, nil)
		b.apply(m, ant, b.push(ant, "ant", 1))
		b.apply(m, bee, b.push(bee, "bee", 1))
		before := b.settle(sight{}, nil)

		m.Dea("scale", "ant", "-i", "2")
		m.Dea("restart", "bee")
		b.apply(m, cat, b.push(cat, "dog", 3))
		m.must(`mount -t tmpfs planted "$1"; nft add table ip planted; touch "$2"/dea-node/logs/planted{1..20}
			nft add element ip "dea-$3" ports '{ 1 : 10.0.0.1 }'`, t.TempDir(), m.DataDir, m.install.ID)
		for _, planted := range []*exec.Cmd{
			m.Command("run", "ant", "--", "env", "PORT=8080", "CF_INSTANCE_INDEX=0", "perl", "server.pl", "ant", "1"), // looks like an instance
			m.Command("run", "ant", "--", "sleep", "1000"),                                                            // has room and a container
			m.Program("perl", "-MIO::Socket::INET", "-e", `while (1) { @held = map IO::Socket::INET->new("127.0.0.1:8080"), 1 .. 300; sleep 3 }`),
		} {
			testbed.Must(t, planted.Start())
			t.Cleanup(func() { testbed.Must(t, planted.Process.Kill()) })
		}

		wanted := []string{"lost change: ant", "restarted: bee", "wrong app", "not served", "not once each: ant", "wrong reservation"}
		for kind := range allowance {
			wanted = append(wanted, "leaked "+kind)
		}
		testbed.Eventually(t, func() error {
			_, found := b.check(before, nil)
			for _, want := range wanted {
				if !strings.Contains(fmt.Sprint(found), want) {
					return fmt.Errorf("%q is not among: %w", want, found)
				}
			}
			return nil
		})
	})
}
