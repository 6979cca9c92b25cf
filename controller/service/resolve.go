package service

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"dea/internal/protocol"
)

// Named says whether the address may come to mean another.
func (a Address) Named() bool {
	_, err := netip.ParseAddr(a.Host)
	return err != nil
}

// Resolve gives the rules that open the addresses, in a steady order, and the names that have no IPv4 address now.
// A name never opens a node's loopback, which whoever answers for the name could otherwise choose.
func Resolve(ctx context.Context, addresses []Address) (rules []protocol.EgressRule, unknown []string, err error) {
	for _, address := range addresses {
		ips, lookupErr := net.DefaultResolver.LookupNetIP(ctx, "ip4", address.Host)
		if lookupErr != nil {
			unknown = append(unknown, address.Host)
		}
		slices.SortFunc(ips, netip.Addr.Compare)
		for _, ip := range ips {
			if ip.IsLoopback() && address.Named() {
				return nil, nil, fmt.Errorf("%s is this machine's loopback, under a name that apps do not have; write localhost", address.Host)
			}
			rule := protocol.EgressRule{Protocol: "tcp", Destination: ip.Unmap().String(), Ports: strconv.Itoa(int(address.Port))}
			if !slices.Contains(rules, rule) {
				rules = append(rules, rule)
			}
		}
	}
	return rules, unknown, protocol.ValidateEgress(rules)
}
