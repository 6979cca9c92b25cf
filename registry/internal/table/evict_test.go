package table

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/testbed"
	"dea/registry/eureka"
)

// fleet is instances with the default lease, of which the first few are alive and renew every 30 s, each in its turn.
type fleet struct {
	*Table
	t             *testing.T
	alive, second int
	cutOff        bool
}

func withFleet(t *testing.T, size int, preserveFor time.Duration, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{Table: New(preserveFor, func(eureka.Key) {}), t: t, alive: size}
		for i := range size {
			testbed.Must(t, f.Register(Caller{}, instance("A", fmt.Sprint(i), eureka.Up)))
		}
		f.after(120, size)
		test(f)
	})
}

func (f *fleet) after(seconds, want int) {
	f.t.Helper()
	for range seconds {
		time.Sleep(SweepInterval)
		f.second++
		for i := f.second % 30; i < f.alive; i += 30 {
			testbed.Must(f.t, f.Renew(Caller{}, eureka.Key{App: "A", ID: fmt.Sprint(i)}, 0))
		}
		f.Sweep(f.cutOff)
	}
	if got := f.Summary().Instances; got != want {
		f.t.Fatalf("%d instances at second %d, want %d", got, f.second, want)
	}
}

const preserveFor = 15 * time.Minute

func TestALeaseLastsAsLongAsItSays(t *testing.T) {
	withFleet(t, 1, preserveFor, func(f *fleet) {
		f.alive = 0
		f.after(90, 1)
		f.after(1, 0)
	})
}

func TestOneDeathInASmallFleetIsNoPartition(t *testing.T) {
	for size := 2; size <= 12; size++ {
		withFleet(t, size, preserveFor, func(f *fleet) {
			f.alive--
			f.after(91, size-1)
		})
	}
}

func TestAPartitionCostsNoLease(t *testing.T) {
	withFleet(t, 100, preserveFor, func(f *fleet) {
		f.alive = 50
		f.after(600, 100)
		f.alive = 99
		f.after(30, 100)
		f.after(45, 99)
	})
}

func TestPreservationEndsInBatches(t *testing.T) {
	withFleet(t, 100, preserveFor, func(f *fleet) {
		f.alive = 0
		f.after(61+900, 100)
		f.after(1, 85)
		f.after(1, 72)
		f.after(30, 0)
	})
}

func TestAPausedServerEvictsNobodyForIt(t *testing.T) {
	withFleet(t, 1, 0, func(f *fleet) {
		time.Sleep(time.Hour)
		_, err := f.Instance(eureka.Key{App: "A", ID: "0"})
		testbed.Must(t, err)
		f.alive = 0
		f.after(90, 1)
		f.after(1, 0)
	})
}

func TestACutOffServerKeepsWhatOthersHeard(t *testing.T) {
	withFleet(t, 2, preserveFor, func(f *fleet) {
		f.MergeRenewals([]Renewal{{Key: eureka.Key{App: "A", ID: "1"}}})
		f.alive, f.cutOff = 0, true
		f.after(900, 1)
		f.after(1, 0)
	})
}
