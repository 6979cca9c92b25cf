// Package network connects containers: a veth each, a published port, and one nftables table that says what they
// may reach. All of it is the kernel's, so traffic flows while the agent is down. It is safe for concurrent use.
package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"dea/internal/install"
	"dea/internal/protocol"
)

// ContainerPort is where every app listens.
const ContainerPort = 8080

// Links are numbered from FirstIndex to below IndexLimit. The addresses before them are the gateway and the resolvers.
const (
	FirstIndex = 16
	IndexLimit = 1 << (32 - subnetBits)
)

// Config says how this host's addresses are used.
type Config struct {
	LocalIP netip.Addr       // host ports are published here alone
	Closed  []netip.AddrPort // the platform's own, which no rule opens; an unspecified address is every one of the host's
	Guarded []netip.AddrPort // the registry's: like Closed, but open to a link that has them as peers
}

// Link is one container's connection.
type Link struct {
	Index  int                   `json:"index"`
	Port   uint16                `json:"port,omitempty"` // on the host; 0 if none is published
	Egress []protocol.EgressRule `json:"egress,omitempty"`
	Peers  []netip.AddrPort      `json:"peers,omitempty"`
}

// Network is one install's.
type Network struct {
	config  Config
	install *install.Install
	subnet  netip.Prefix
	mtu     int
	routing *netlink.Handle
	ports   *portLedger

	mu        sync.Mutex
	nft       *nftables.Conn
	nftSocket interface{ SetReadDeadline(time.Time) error } // beneath nft
	table     *nftables.Table
	links     map[int]Link
	resolver  resolver
	routers   []netip.AddrPort
	cluster   Cluster
	removed   bool
}

// Open sets the network up in one step with the links that outlived the last agent, so that none loses a packet.
// The recent ports, which a stale route may still name, are not given out for a while.
func Open(config Config, in *install.Install, kept []Link, recentPorts []uint16) (_ *Network, err error) {
	n := &Network{config: config, install: in, links: map[int]Link{}, resolver: readResolver()}
	n.table = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tablePrefix + in.ID}
	defer func() {
		if err != nil {
			n.Leave()
		}
	}()
	if n.routing, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if err := n.chooseSubnet(); err != nil {
		return nil, err
	}
	n.loadRouters()
	n.loadCluster()
	var held []uint16
	for _, link := range kept {
		n.links[link.Index] = link
		held = append(held, link.Port)
	}
	if n.ports, err = openPortLedger(in.ID, config.LocalIP, held, recentPorts); err != nil {
		return nil, err
	}
	if err := n.dialNftables(); err != nil {
		return nil, fmt.Errorf("reach nftables (%w): load the kernel's nf_tables module", err)
	}
	if err = n.apply(true); err != nil && len(kept) == 0 {
		_ = n.Remove() // what failed to be made will fail to be removed, and the first error says why
	}
	return n, err
}

// apply makes our changes to the host. Each is safe to repeat. Forwarding is turned on last, behind its guard.
func (n *Network) apply(staleTable bool) error {
	forwardingOff, err := noteForwarding()
	if err != nil {
		return err
	}
	if staleTable || forwardingOff {
		if err := n.writeTable(); err != nil {
			return fmt.Errorf("the kernel refused our nftables rules (%w): load its nf_tables, nft_nat and nft_fib_ipv4 modules", err)
		}
	}
	err = errors.Join(n.addRoutes(), n.passOtherFirewalls())
	if forwardingOff {
		err = errors.Join(err, setSysctl(forwardingSysctl, "1"))
	}
	return err
}

// Mend puts back what others have changed: a flushed ruleset, a new firewall, a new resolver.
func (n *Network) Mend() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	servers := n.resolver.servers
	n.resolver = readResolver()
	_, missing := n.nft.ListTableOfFamily(n.table.Name, n.table.Family)
	return n.apply(missing != nil || !slices.Equal(servers, n.resolver.servers))
}

// Leave closes our handles and changes nothing on the host.
func (n *Network) Leave() {
	if n.routing != nil {
		n.routing.Close()
	}
	if n.ports != nil {
		n.ports.file.Close()
	}
	if n.nft != nil {
		_ = n.nft.CloseLasting() // nothing is buffered
	}
}

// Remove takes everything of ours off the host. The containers must be gone.
func (n *Network) Remove() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer n.Leave()
	n.removed = true
	err := errors.Join(n.deleteVeths(), n.deleteRoutes(), n.restoreForwarding(), n.leaveOtherFirewalls())
	n.nft.AddTable(n.table) // so that deleting cannot miss
	n.nft.DelTable(n.table)
	return errors.Join(err, n.flush())
}

// Gateway is the host, as a container sees it. It stands for the host's loopback too.
func (n *Network) Gateway() netip.Addr { return n.Address(1) }

// Address is a link's.
func (n *Network) Address(index int) netip.Addr {
	addr := n.subnet.Addr().As4()
	addr[2] |= byte(index >> 8)
	addr[3] = byte(index)
	return netip.AddrFrom4(addr)
}

// Publish gives a link a host port that leads to its ContainerPort.
func (n *Network) Publish(index int) (uint16, error) {
	port, err := n.ports.take()
	if err != nil {
		return 0, err
	}
	if err := n.change(index, func(link *Link) { link.Port = port }); err != nil {
		return 0, errors.Join(err, n.ports.release(false, port))
	}
	return port, nil
}

// Unpublish refuses new connections to a link's port; open ones go on. A port that was routed rests before its next use.
func (n *Network) Unpublish(index int, wasRouted bool) error {
	var port uint16
	if err := n.change(index, func(link *Link) { port, link.Port = link.Port, 0 }); err != nil || port == 0 {
		return err
	}
	return n.ports.release(wasRouted, port)
}

// SetEgress replaces what a link may reach beyond the default.
func (n *Network) SetEgress(index int, rules []protocol.EgressRule) error {
	return n.change(index, func(link *Link) { link.Egress = rules })
}

func (n *Network) change(index int, edit func(*Link)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.links[index]
	before.Index = index
	after := before
	edit(&after)
	n.links[index] = after
	err := errors.Join(n.queueChange(before, after), n.flush())
	if err != nil { // the table is not as we left it
		err = n.writeTable()
	}
	if err != nil {
		n.links[index] = before
		return fmt.Errorf("change nftables rules: %w", err)
	}
	if after.Port == 0 && len(after.Egress) == 0 && len(after.Peers) == 0 {
		delete(n.links, index)
	}
	return nil
}
