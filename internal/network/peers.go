package network

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A filter sees a call to a published port of this host after it was translated, and nft cannot print a set that is
// keyed by the original address. Host ports are unique across installs, so for those calls the original port is enough.
const (
	peersSet      = "peers"       // a container's address, and an address and port that it may call
	localPeersSet = "local-peers" // a container's address, and a port of this host that it may call
	// elementsAtOnce fit in a netlink attribute, whose length has 16 bits.
	elementsAtOnce = 1000
)

func loadInto(register uint32, load *expr.Payload) expr.Any {
	return &expr.Payload{DestRegister: register, Base: load.Base, Offset: load.Offset, Len: load.Len}
}

func toPeer() clause {
	return slices.Concat(tcp, clause{
		loadInto(unix.NFT_REG32_00, loadSource), loadInto(unix.NFT_REG32_01, loadDestination), loadInto(unix.NFT_REG32_02, loadPort),
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: peersSet},
	})
}

func toLocalPeer() clause {
	return slices.Concat(outTo(interfacePrefix), redirected, tcp, clause{
		loadInto(unix.NFT_REG32_00, loadSource), &expr.Ct{Register: unix.NFT_REG32_01, Key: expr.CtKeyPROTODST},
		&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: localPeersSet},
	})
}

func (n *Network) peersSet() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr, nftables.TypeInetService)
	return &nftables.Set{Table: n.table, Name: peersSet, ID: 3, KeyType: key}
}

func (n *Network) localPeersSet() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeInetService)
	return &nftables.Set{Table: n.table, Name: localPeersSet, ID: 4, KeyType: key}
}

// ListedIP is where both the host and containers reach published ports. A container has a loopback of its own, so on
// a node whose address is loopback they are published on the gateway too.
func (n *Network) ListedIP() netip.Addr {
	if n.config.LocalIP.IsLoopback() {
		return n.Gateway()
	}
	return n.config.LocalIP
}

// SetPeers replaces the TCP addresses that a link may call: other instances, and the registry.
// Connections that are open go on.
func (n *Network) SetPeers(index int, peers []netip.AddrPort) error {
	return n.change(index, func(link *Link) { link.Peers = peers })
}

type setKeys map[string]bool

func (n *Network) peerKeys(link Link) (all, local setKeys) {
	all, local = setKeys{}, setKeys{}
	source, isLocal := n.Address(link.Index).AsSlice(), map[netip.Addr]bool{}
	for _, peer := range link.Peers {
		addr, port := peer.Addr(), append(portBytes(peer.Port()), 0, 0) // each field fills a register
		if addr == n.Gateway() && addr != n.ListedIP() {
			continue // another node's gateway can have the address of ours
		}
		if _, asked := isLocal[addr]; !asked {
			isLocal[addr] = n.isLocal(addr)
		}
		all[string(slices.Concat(source, addr.AsSlice(), port))] = true
		if isLocal[addr] {
			local[string(slices.Concat(source, port))] = true
		}
	}
	return all, local
}

func (n *Network) isLocal(addr netip.Addr) bool {
	routes, _ := n.routing.RouteGet(addr.AsSlice()) // an address with no route is not ours
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

func (n *Network) queuePeers(before, after Link) (err error) {
	if slices.Equal(before.Peers, after.Peers) {
		return nil
	}
	queue := func(change func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, keys, except setKeys) {
		var elements []nftables.SetElement
		for key := range keys {
			if !except[key] {
				elements = append(elements, nftables.SetElement{Key: []byte(key)})
			}
		}
		for some := range slices.Chunk(elements, elementsAtOnce) {
			err = errors.Join(err, change(set, some))
		}
	}
	had, hadLocal := n.peerKeys(before)
	has, hasLocal := n.peerKeys(after)
	queue(n.nft.SetDeleteElements, n.peersSet(), had, has)
	queue(n.nft.SetDeleteElements, n.localPeersSet(), hadLocal, hasLocal)
	queue(n.nft.SetAddElements, n.peersSet(), has, had)
	queue(n.nft.SetAddElements, n.localPeersSet(), hasLocal, hadLocal)
	return err
}

// HangUp has the kernel forget a link's connections to some addresses, so that their next packets meet the rules.
func (n *Network) HangUp(index int, peers []netip.AddrPort) error {
	if len(peers) == 0 {
		return nil
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, callsFrom{n.Address(index), peers})
	return err
}

type callsFrom struct {
	source netip.Addr
	peers  []netip.AddrPort
}

func (c callsFrom) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	source, _ := netip.AddrFromSlice(flow.Forward.SrcIP.To4())
	target, _ := netip.AddrFromSlice(flow.Forward.DstIP.To4())
	return source == c.source && slices.Contains(c.peers, netip.AddrPortFrom(target, flow.Forward.DstPort))
}
