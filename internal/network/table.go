package network

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// tablePrefix begins the table names of every install.
const tablePrefix = "dea-"

const (
	portsMap    = "ports"  // host port to container address
	egressMap   = "egress" // container address to its chain of egress rules
	refuseChain = "refuse"
	dnsPort     = 53
)

var (
	loopbackNet = netip.MustParsePrefix("127.0.0.0/8")
	linkLocal   = netip.MustParsePrefix("169.254.0.0/16")
	// notPublic ends with the one address of Azure's host agent, which lies in public space.
	notPublic = prefixes("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.0.0.0/24",
		"192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "168.63.129.16/32")
)

// addRule queues a rule at the end of one chain.
type addRule func(clauses ...clause)

func (n *Network) chain(chain *nftables.Chain) addRule {
	chain.Table = n.table
	n.nft.AddChain(chain)
	return func(clauses ...clause) {
		n.nft.AddRule(&nftables.Rule{Table: n.table, Chain: chain, Exprs: slices.Concat(clauses...)})
	}
}

func (n *Network) hook(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) addRule {
	return n.chain(&nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: priority})
}

func (n *Network) portsSet() *nftables.Set {
	return &nftables.Set{Table: n.table, Name: portsMap, ID: 1, IsMap: true, KeyType: nftables.TypeInetService, DataType: nftables.TypeIPAddr}
}

func (n *Network) egressSet() *nftables.Set {
	return &nftables.Set{Table: n.table, Name: egressMap, ID: 2, IsMap: true, KeyType: nftables.TypeIPAddr, DataType: nftables.TypeVerdict}
}

// writeTable replaces the whole table in one transaction.
func (n *Network) writeTable() error {
	n.nft.AddTable(n.table) // so that deleting cannot miss
	n.nft.DelTable(n.table)
	n.nft.AddTable(n.table)
	err := errors.Join(n.nft.AddSet(n.portsSet(), nil), n.nft.AddSet(n.egressSet(), nil),
		n.nft.AddSet(n.peersSet(), nil), n.nft.AddSet(n.localPeersSet(), nil))
	err = errors.Join(err, n.queueMembers())
	err = errors.Join(err, n.nft.AddSet(n.refusalsSet(), nil))
	n.queueTranslation()
	n.queueFilters()
	for _, link := range n.links {
		err = errors.Join(err, n.queueChange(Link{Index: link.Index}, link))
	}
	return errors.Join(err, n.flush())
}

func (n *Network) queueTranslation() {
	ours := n.ownPrefix()
	publishedPort := slices.Concat(tcp, clause{
		loadPort,
		&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: portsMap},
		&expr.Immediate{Register: 2, Data: portBytes(ContainerPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2},
	})

	arriving := n.hook("arriving", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	for i := range resolverCount {
		arriving(inFrom(ours), toAddress(n.Address(firstResolverIndex+i)), redirectTo(n.resolver.servers[i%len(n.resolver.servers)]))
	}
	arriving(inFrom(interfacePrefix), toAddress(n.ListedIP()), publishedPort) // the caller's filter decides
	arriving(inFrom(ours), toAddress(n.Gateway()), redirectTo(loopback))
	if !n.config.LocalIP.IsLoopback() { // or a neighbour could address 127.0.0.1 and be let in
		arriving(toAddress(n.config.LocalIP), n.fromTrusted(), publishedPort)
	}

	sending := n.hook("sending", nftables.ChainTypeNAT, nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	for _, addr := range slices.Compact([]netip.Addr{n.config.LocalIP, n.ListedIP()}) {
		sending(toAddress(addr), publishedPort)
	}

	leaving := n.hook("leaving", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	leaving(outTo(ours), from(loopbackNet), appearFrom(n.Gateway()))
	leaving(from(n.subnet), outTo(interfacePrefix), appearFrom(n.Gateway())) // or one that calls itself would get no answer
	leaving(from(n.subnet), notOutTo(ours), masquerade)

	// A service on loopback expects its clients there too. The router must see who is asking.
	delivering := n.hook("delivering", nftables.ChainTypeNAT, nftables.ChainHookInput, nftables.ChainPriorityNATSource)
	for _, router := range n.routers {
		delivering(inFrom(ours), toListener(router), accept)
	}
	delivering(inFrom(ours), to(loopbackNet), appearFrom(loopback))
}

func (n *Network) queueFilters() {
	ours := n.ownPrefix()

	refuse := n.chain(&nftables.Chain{Name: refuseChain})
	noteRefusals(refuse)
	refuse(tcp, clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	refuse(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: 3}}) // port unreachable

	guard := n.hook("guard", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, nftables.ChainPriorityRaw)
	guard(inFrom(ours), forgedSource, drop)
	guard(inFrom(ours), to(loopbackNet), drop)

	// outbound is what holds for a container's packet, whether it is for the host or beyond.
	outbound := func(rule addRule, pick func([]netip.AddrPort) []netip.AddrPort) {
		rule(answering, accept)
		for _, server := range n.resolver.servers {
			rule(toAddress(server), udp, toPort(dnsPort), accept)
			rule(toAddress(server), tcp, toPort(dnsPort), accept)
		}
		rule(to(linkLocal), goTo(refuseChain))
		for _, listener := range pick(n.config.Closed) {
			rule(toListener(listener), goTo(refuseChain))
		}
		rule(toLocalPeer(), accept)
		rule(outTo(interfacePrefix), goTo(refuseChain))
		rule(toPeer(), accept)
		n.closeMembers(rule)
		for _, listener := range pick(n.config.Guarded) {
			rule(toListener(listener), goTo(refuseChain))
		}
		for _, listener := range pick(n.routers) {
			rule(toListener(listener), accept)
		}
		rule(clause{loadSource, &expr.Lookup{SourceRegister: 1, IsDestRegSet: true, SetName: egressMap}})
	}

	input := n.hook("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter)
	n.closeToStrangers(input)
	input(notInFrom(ours), accept)
	outbound(input, slices.Clone)
	input(goTo(refuseChain))

	forward := n.hook("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter)
	forward(notInFrom(ours), outTo(ours), answering, accept)
	forward(notInFrom(ours), outTo(ours), redirected, accept)
	forward(notInFrom(ours), outTo(ours), drop)
	if n.turnedForwardingOn() {
		forward(notInFrom(interfacePrefix), notOutTo(interfacePrefix), drop)
	}
	forward(notInFrom(ours), accept)
	outbound(forward, withOwnAddress)
	forward(toMember(), goTo(refuseChain))
	for _, prefix := range notPublic {
		forward(to(prefix), goTo(refuseChain))
	}
}

// withOwnAddress leaves out the listeners that are on every address of this host, and so on none beyond it.
func withOwnAddress(listeners []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(listeners), func(l netip.AddrPort) bool { return l.Addr().IsUnspecified() })
}

// toListener matches TCP for a server's address.
func toListener(listener netip.AddrPort) clause {
	if addr := listener.Addr().Unmap(); addr.Is4() && !addr.IsUnspecified() {
		return slices.Concat(toAddress(addr), tcp, toPort(listener.Port()))
	}
	return slices.Concat(tcp, toPort(listener.Port()))
}
