package network

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

// maxRouters bounds the rules; the longest known go first.
const maxRouters = 256

// routersFile lets the next agent keep the routers open from its first moment.
func (n *Network) routersFile() string { return filepath.Join(n.install.RunDir, "routers") }

func (n *Network) loadRouters() {
	text, _ := os.ReadFile(n.routersFile())
	_ = json.Unmarshal(text, &n.routers) // without it, they are learned again at once
}

// AllowRouter opens a router's listeners to every app. The host is the router's own address, which tells whether
// a listener on loopback, or on all addresses, is on this machine.
func (n *Network) AllowRouter(host netip.Addr, listeners []netip.AddrPort) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	here, known := host.IsUnspecified() || host.Is4() && tryBind(host, 0) == nil, len(n.routers)
	for _, listener := range listeners {
		addr := listener.Addr().Unmap()
		switch {
		case addr.IsUnspecified() && here:
			addr = netip.IPv4Unspecified()
		case addr.IsUnspecified():
			addr = host
		}
		listener = netip.AddrPortFrom(addr, listener.Port())
		if addr.Is4() && (here || !addr.IsLoopback()) && !slices.Contains(n.routers, listener) {
			n.routers = append(n.routers, listener)
		}
	}
	if len(n.routers) == known {
		return nil
	}
	n.routers = n.routers[max(len(n.routers)-maxRouters, 0):]
	text, err := json.Marshal(n.routers)
	return errors.Join(err, n.writeTable(), renameio.WriteFile(n.routersFile(), text, 0o600))
}
