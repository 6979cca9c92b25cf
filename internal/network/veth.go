package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// interfacePrefix begins the interface names of every install.
const interfacePrefix = "dea"

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

func (n *Network) ownPrefix() string         { return interfacePrefix + n.install.ID }
func (n *Network) vethName(index int) string { return fmt.Sprintf("%s%03x", n.ownPrefix(), index) }

// Lingers says whether an index's last veth still exists. A veth goes some time after its container does; deleting
// it ourselves would take ten times as long as the rest of a tear-down.
func (n *Network) Lingers(index int) bool {
	_, err := n.routing.LinkByName(n.vethName(index))
	return err == nil
}

// Connect joins a process's network namespace to the host. Both ends know each other for good, which saves the
// first packet a round trip and keeps a full node out of the kernel's limit on learned neighbours.
func (n *Network) Connect(index, pid int) error {
	namespace, err := netns.GetFromPid(pid)
	if err != nil {
		return err
	}
	defer namespace.Close()
	name, address, gateway := n.vethName(index), n.Address(index), n.Gateway()
	hostMAC, peerMAC := append(net.HardwareAddr{2, 0}, address.AsSlice()...), append(net.HardwareAddr{2, 1}, address.AsSlice()...)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr, attrs.NumTxQueues, attrs.NumRxQueues = name, n.mtu, hostMAC, 1, 1
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", peerMAC, netlink.NsFd(namespace)
	if err := n.routing.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth (is the kernel's veth module there?): %w", err)
	}
	// Our rules are for IPv4, so IPv6 must not get through.
	if err := setSysctl("ipv6/conf/"+name+"/disable_ipv6", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(
		setSysctl("ipv4/conf/"+name+"/route_localnet", "1"),
		n.routing.LinkSetUp(veth),
		n.routing.NeighAdd(&netlink.Neigh{LinkIndex: veth.Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: peerMAC}),
		n.routing.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Scope: netlink.SCOPE_LINK, Dst: ipNet(address, 32), Src: gateway.AsSlice()}),
	); err != nil {
		return fmt.Errorf("set up %s: %w", name, err)
	}

	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	peer, err := inside.LinkByName(veth.PeerName)
	if err != nil {
		return err
	}
	const noLinkLocalAddress = 1                               // IN6_ADDR_GEN_MODE_NONE
	_ = inside.LinkSetIP6AddrGenMode(peer, noLinkLocalAddress) // only saves chatter, and fails without IPv6
	return errors.Join(
		inside.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		inside.AddrAdd(peer, &netlink.Addr{IPNet: ipNet(address, 32), Broadcast: net.IPv4zero}),
		inside.LinkSetUp(peer),
		inside.NeighAdd(&netlink.Neigh{LinkIndex: peer.Attrs().Index, State: netlink.NUD_PERMANENT, IP: gateway.AsSlice(), HardwareAddr: hostMAC}),
		inside.RouteAdd(&netlink.Route{LinkIndex: peer.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
	)
}

func (n *Network) deleteVeths() error {
	links, err := n.routing.LinkList()
	if errors.Is(err, netlink.ErrDumpInterrupted) { // they are vanishing as we look
		return n.deleteVeths()
	}
	for _, link := range links {
		if strings.HasPrefix(link.Attrs().Name, n.ownPrefix()) {
			if failure := n.routing.LinkDel(link); !errors.Is(failure, unix.ENODEV) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func sysctlPath(name string) string { return "/proc/sys/net/" + name }

func setSysctl(name, value string) error { return os.WriteFile(sysctlPath(name), []byte(value), 0) }
