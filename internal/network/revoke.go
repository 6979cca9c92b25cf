package network

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"dea/internal/protocol"
)

// HangUpEgress is HangUp for the connections that some rules let through, and that none of those which stay does.
func (n *Network) HangUpEgress(index int, revoked, kept []protocol.EgressRule) error {
	if len(revoked) == 0 {
		return nil
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, callsUnder{n.Address(index), revoked, kept})
	return err
}

type callsUnder struct {
	source        netip.Addr
	revoked, kept []protocol.EgressRule
}

// MatchConntrackFlow goes by where the answers come from, since the rules see a call after it was translated.
func (c callsUnder) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	source, _ := netip.AddrFromSlice(flow.Forward.SrcIP.To4())
	target, _ := netip.AddrFromSlice(flow.Reverse.SrcIP.To4())
	kind := map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_ICMP: "icmp"}[flow.Forward.Protocol]
	covers := func(rule protocol.EgressRule) bool {
		first, last, _ := rule.Addresses() // it was validated
		ports, _ := rule.PortRanges()
		hasPort := func(r protocol.PortRange) bool {
			return r.First <= flow.Reverse.SrcPort && flow.Reverse.SrcPort <= r.Last
		}
		return (rule.Protocol == kind || rule.Protocol == "all") && !target.Less(first) && !last.Less(target) &&
			target.IsLoopback() == first.IsLoopback() && (len(ports) == 0 || slices.ContainsFunc(ports, hasPort))
	}
	return source == c.source && slices.ContainsFunc(c.revoked, covers) && !slices.ContainsFunc(c.kept, covers)
}
