package network

import (
	"net"
	"os"
	"testing"

	"dea/internal/install"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAPortIsNotGivenWhileARouteCouldNameIt(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Must(t, os.MkdirAll(install.SharedDir, 0o700))
		portRanges = []protocol.PortRange{{First: 61001, Last: 61006}, {First: 20000, Last: 20000}}
		busy, err := net.Listen("tcp4", "127.0.0.1:61002")
		testbed.Must(t, err)
		defer busy.Close()
		takes := func(ledger *portLedger, want ...uint16) {
			t.Helper()
			for _, want := range want {
				if port, err := ledger.take(); port != want || (err != nil) != (want == 0) {
					t.Fatalf("took %d (%v), want %d", port, err, want)
				}
			}
		}
		ours, err := openPortLedger("ours", loopback, nil, []uint16{0, 61004})
		testbed.Must(t, err)
		theirs, err := openPortLedger("theirs", loopback, nil, nil)
		testbed.Must(t, err)
		takes(ours, 61001, 61003)
		testbed.Must(t, ours.release(true, 61001))
		testbed.Must(t, ours.release(false, 61003))
		takes(theirs, 61005)
		takes(ours, 61006, 61003, 20000, 0)

		// After a kill, a port whose container is lost rests as well.
		ours, err = openPortLedger("ours", loopback, []uint16{61006}, nil)
		testbed.Must(t, err)
		for port, wantHeld := range map[int]bool{61003: false, 61005: true, 61006: true} {
			if record, err := ours.read(port); err != nil || (record.Until == held) != wantHeld || record.Until == 0 {
				t.Errorf("port %d has %+v (%v)", port, record, err)
			}
		}
	})
}
