package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const subnetBits = 20

// subnetAreas are seldom-used corners of the private ranges, in order of preference.
var subnetAreas = prefixes("10.252.0.0/14", "172.28.0.0/14", "198.18.0.0/15")

func prefixes(texts ...string) []netip.Prefix {
	var list []netip.Prefix
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// chooseSubnet takes a subnet that no route, resolver or other install uses.
func (n *Network) chooseSubnet() error {
	used, err := n.surveyRoutes(func(netlink.Route) bool { return false })
	if err != nil {
		return err
	}
	subnets, names := possibleSubnets()
	chosen, err := n.install.Claim(names, func(i int) bool { return !slices.ContainsFunc(used, subnets[i].Overlaps) })
	if err != nil {
		return noSubnet(err)
	}
	n.subnet = subnets[chosen]
	return nil
}

func noSubnet(cause error) error {
	return fmt.Errorf("no subnet for containers in %v (%w): narrow the host's routes to free one", subnetAreas, cause)
}

// surveyRoutes lists the addresses that the host's routes and resolvers use, and notes the way out's MTU.
func (n *Network) surveyRoutes(ignore func(netlink.Route) bool) (used []netip.Prefix, err error) {
	routes, err := n.routing.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	n.mtu = 1500
	for _, route := range slices.DeleteFunc(routes, ignore) {
		// Anything wider than a /8 is a default route, or a VPN's half of one.
		if prefix, _ := netip.ParsePrefix(route.Dst.String()); prefix.Bits() >= 8 {
			used = append(used, prefix)
		} else if link, err := n.routing.LinkByIndex(route.LinkIndex); err == nil {
			n.mtu = min(n.mtu, link.Attrs().MTU)
		}
	}
	for _, server := range n.resolver.servers {
		used = append(used, netip.PrefixFrom(server, 32))
	}
	return used, nil
}

// possibleSubnets are in order of preference, each with the name under which it is claimed.
func possibleSubnets() (subnets []netip.Prefix, names []string) {
	for _, area := range subnetAreas {
		for i := range 1 << (subnetBits - area.Bits()) {
			addr := area.Addr().As4()
			addr[1], addr[2] = addr[1]+byte(i>>4), byte(i<<4)
			subnets = append(subnets, netip.PrefixFrom(netip.AddrFrom4(addr), subnetBits))
			names = append(names, "subnet-"+netip.AddrFrom4(addr).String())
		}
	}
	return subnets, names
}

// routes make the gateway an address of the host without touching an interface, and keep packets for a container
// that has gone from leaving by the default route.
func (n *Network) routes() []*netlink.Route {
	return []*netlink.Route{
		{Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopbackIndex, Dst: ipNet(n.Gateway(), 32)},
		{Type: unix.RTN_UNREACHABLE, Dst: ipNet(n.subnet.Addr(), subnetBits)},
	}
}

func (n *Network) addRoutes() error {
	for _, route := range n.routes() {
		if err := n.routing.RouteAdd(route); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add a route for %s: %w", route.Dst, err)
		}
	}
	return nil
}

func (n *Network) deleteRoutes() error {
	for _, route := range n.routes() {
		if err := n.routing.RouteDel(route); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("delete the route for %s: %w", route.Dst, err)
		}
	}
	return nil
}

func ipNet(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}

// CheckLocalIP makes sure that an address is one of the host's.
func CheckLocalIP(addr netip.Addr) error {
	if !addr.Is4() || addr.IsUnspecified() || tryBind(addr, 0) != nil {
		return fmt.Errorf("local_ip %s is not an IPv4 address of this machine: correct it, or leave it out", addr)
	}
	return nil
}
