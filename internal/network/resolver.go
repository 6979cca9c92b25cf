package network

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// A container's resolv.conf names stand-in addresses, which the table maps to whatever the host uses now.
const (
	firstResolverIndex = 2
	resolverCount      = 3 // all that a C library reads
)

var (
	loopback    = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	systemdStub = netip.AddrFrom4([4]byte{127, 0, 0, 53})
)

type resolver struct {
	servers []netip.Addr
	search  []string
}

func readResolver() resolver {
	host := parseResolver("/etc/resolv.conf")
	// systemd's stub is bound to the loopback interface and hears nothing from a veth, so use the servers behind it.
	if slices.Contains(host.servers, systemdStub) {
		if upstream := parseResolver("/run/systemd/resolve/resolv.conf"); len(upstream.servers) > 0 {
			host.servers = upstream.servers
		}
	}
	if len(host.servers) == 0 {
		host.servers = []netip.Addr{loopback} // as resolv.conf(5) says
	}
	return host
}

func parseResolver(path string) resolver {
	var r resolver
	text, _ := os.ReadFile(path) // a missing file names no server
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "nameserver":
			if addr, _ := netip.ParseAddr(fields[1]); addr.Is4() {
				r.servers = append(r.servers, addr)
			}
		case fields[0] == "search", fields[0] == "domain":
			r.search = fields[1:]
		}
	}
	return r
}

// ResolvConf is every container's /etc/resolv.conf.
func (n *Network) ResolvConf() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var text strings.Builder
	for i := range resolverCount {
		fmt.Fprintln(&text, "nameserver", n.Address(firstResolverIndex+i))
	}
	if len(n.resolver.search) > 0 {
		fmt.Fprintln(&text, "search", strings.Join(n.resolver.search, " "))
	}
	return text.String()
}
