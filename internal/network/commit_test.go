package network

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

func TestAFailedTransactionEndsAndTheNextOneWorks(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		n := &Network{table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "test"}}
		testbed.Must(t, n.dialNftables())
		defer n.Leave()
		fails := func(cause error) {
			t.Helper()
			for _, name := range []string{"a", "b", "c"} {
				n.chain(&nftables.Chain{Name: name})(accept) // in a table that is not there
			}
			if err := n.flush(); !errors.Is(err, cause) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %q, want one line with %q", err, cause)
			}
		}
		fails(unix.ENOENT)

		dropAll, err := bpf.Assemble([]bpf.Instruction{bpf.RetConstant{}})
		testbed.Must(t, errors.Join(err, n.nftSocket.(*netlink.Conn).SetBPF(dropAll)))
		commitPatience = 100 * time.Millisecond
		fails(os.ErrDeadlineExceeded)

		commitPatience = testbed.Patience
		n.nft.AddTable(n.table)
		testbed.Must(t, n.flush())
	})
}
