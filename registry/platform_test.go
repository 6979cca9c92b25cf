package registry_test

import (
	"fmt"
	"net/netip"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
	"dea/registry"
)

func TestALostNodesEntriesExpireAndReturn(t *testing.T) {
	t.Parallel()
	url := testbed.NATS(t)
	s := launch(t, registry.Config{Store: testbed.Connect(t, startStore(t)), Bus: testbed.Connect(t, url)})
	<-s.ready
	agents := testbed.Connect(t, url)
	announce := func(node string, staleSeconds float64) {
		agents.Send(protocol.SubjectEndpoints, protocol.Endpoints{Agent: node, Whole: true, StaleSeconds: staleSeconds, Endpoints: []protocol.Endpoint{
			{ID: node, App: "cart", Name: "cart", Address: netip.MustParseAddrPort("127.0.0.1:61000"), Web: true, Routed: true},
		}})
	}
	announce("steady", 3600)
	for range 2 {
		testbed.Eventually(t, func() error {
			announce("flaky", 1)
			if got := s.listed("/apps"); got != "CART/flaky=UP CART/steady=UP" {
				return fmt.Errorf("listed: %s", got)
			}
			return nil
		})
		s.comesToList("/apps", "CART/steady=UP")
	}
}
