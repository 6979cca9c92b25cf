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

const (
	peersSet = "peers" // a container's address, and an address and port that it may call
	// elementsAtOnce fit in a netlink attribute, whose length has 16 bits.
	elementsAtOnce = 1000
)

// toPeer matches what the container dialled, before any translation.
var toPeer = clause{
	&expr.Payload{DestRegister: unix.NFT_REG32_00, Base: loadSource.Base, Offset: loadSource.Offset, Len: loadSource.Len},
	&expr.Ct{Register: unix.NFT_REG32_01, Key: expr.CtKeyDST},
	&expr.Ct{Register: unix.NFT_REG32_02, Key: expr.CtKeyPROTODST},
	&expr.Lookup{SourceRegister: unix.NFT_REG32_00, SetName: peersSet},
}

func (n *Network) peersSet() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr, nftables.TypeInetService)
	return &nftables.Set{Table: n.table, Name: peersSet, ID: 3, KeyType: key}
}

// ListedIP is where both the host and containers reach published ports. A container has a loopback of its own, so on
// a node whose address is loopback they are published on the gateway too.
func (n *Network) ListedIP() netip.Addr { return n.fromInside(n.config.LocalIP) }

func (n *Network) fromInside(addr netip.Addr) netip.Addr {
	if addr.IsLoopback() {
		return n.Gateway()
	}
	return addr
}

// SetPeers replaces the TCP addresses that a link may call: other instances, and the registry.
// Connections that are open go on.
func (n *Network) SetPeers(index int, peers []netip.AddrPort) error {
	return n.change(index, func(link *Link) { link.Peers = peers })
}

func (n *Network) peerKeys(link Link) map[string]bool {
	keys := make(map[string]bool, len(link.Peers))
	for _, peer := range link.Peers {
		// Another node's gateway can have the address of ours, and does not mean this host.
		if peer.Addr() != n.Gateway() || n.config.LocalIP.IsLoopback() {
			keys[string(slices.Concat(n.Address(link.Index).AsSlice(), n.fromInside(peer.Addr()).AsSlice(), portBytes(peer.Port()), []byte{0, 0}))] = true
		}
	}
	return keys
}

func (n *Network) queuePeers(before, after Link) (err error) {
	queue := func(change func(*nftables.Set, []nftables.SetElement) error, keys, except map[string]bool) {
		var elements []nftables.SetElement
		for key := range keys {
			if !except[key] {
				elements = append(elements, nftables.SetElement{Key: []byte(key)})
			}
		}
		for some := range slices.Chunk(elements, elementsAtOnce) {
			err = errors.Join(err, change(n.peersSet(), some))
		}
	}
	had, has := n.peerKeys(before), n.peerKeys(after)
	queue(n.nft.SetDeleteElements, had, has)
	queue(n.nft.SetAddElements, has, had)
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
