package network

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	membersSet = "members"
	// ruleTTL marks an app's call to a member that only an egress rule allows. A TTL never rises on the way, and the
	// members' own packets begin with 64.
	ruleTTL   = 16
	ttlOffset = 8
)

// Cluster is the machines that this one trusts. In its zero value, published ports are open to all who reach them.
type Cluster struct {
	Members []netip.Addr `json:"members"`
	Private []uint16     `json:"private"` // ports on the local address that, like published ones, are for members alone
}

// clusterFile keeps strangers out from the next agent's first moment.
func (n *Network) clusterFile() string { return filepath.Join(n.install.RunDir, "cluster") }

func (n *Network) loadCluster() {
	text, _ := os.ReadFile(n.clusterFile())
	_ = json.Unmarshal(text, &n.cluster) // without it, SetCluster follows at once
}

// SetCluster opens published ports to the members alone, and closes the members to apps.
func (n *Network) SetCluster(cluster Cluster) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.removed || slices.Equal(cluster.Members, n.cluster.Members) && slices.Equal(cluster.Private, n.cluster.Private) {
		return nil
	}
	n.cluster = cluster
	text, err := json.Marshal(cluster)
	return errors.Join(err, n.writeTable(), renameio.WriteFile(n.clusterFile(), text, 0o600))
}

func (n *Network) queueMembers() error {
	set := &nftables.Set{Table: n.table, Name: membersSet, ID: 50, KeyType: nftables.TypeIPAddr}
	err := n.nft.AddSet(set, nil)
	for some := range slices.Chunk(n.cluster.Members, elementsAtOnce) {
		var elements []nftables.SetElement
		for _, member := range some {
			elements = append(elements, nftables.SetElement{Key: member.AsSlice()})
		}
		err = errors.Join(err, n.nft.SetAddElements(set, elements))
	}
	return err
}

func toMember() clause {
	return clause{loadDestination, &expr.Lookup{SourceRegister: 1, SetName: membersSet}}
}

// fromTrusted matches everyone on a machine that is in no cluster.
func (n *Network) fromTrusted() clause {
	if len(n.cluster.Members) == 0 {
		return nil
	}
	return clause{
		loadSource, &expr.Lookup{SourceRegister: 1, SetName: membersSet},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: ttlOffset, Len: 1}, compare(expr.CmpOpGt, []byte{ruleTTL}),
	}
}

// distrusted keeps a TCP packet from the published ports of the member that it goes to. The protocol is written too,
// since the checksum is mended a word at a time.
func distrusted() clause {
	const checksumOffset = 10
	return clause{
		&expr.Immediate{Register: 1, Data: []byte{ruleTTL, unix.IPPROTO_TCP}},
		&expr.Payload{
			OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: ttlOffset, Len: 2,
			CsumType: expr.CsumTypeInet, CsumOffset: checksumOffset,
		},
	}
}

func (n *Network) closeToStrangers(input addRule) {
	fromStranger := clause{loadSource, &expr.Lookup{SourceRegister: 1, SetName: membersSet, Invert: true}}
	for _, port := range n.cluster.Private {
		input(notInFrom("lo"), fromStranger, toListener(netip.AddrPortFrom(n.config.LocalIP, port)), goTo(refuseChain))
	}
}

// closeMembers holds whatever the egress rules say. An app's packets leave with this machine's address, which the
// other members trust, so it is here that their instances and the platform's own ports are kept from it.
func (n *Network) closeMembers(rule addRule) {
	if len(n.cluster.Members) == 0 {
		return
	}
	for _, listener := range slices.Concat(n.config.Closed, n.config.Guarded) {
		if listener.Addr().IsUnspecified() {
			rule(toMember(), toListener(listener), goTo(refuseChain))
		}
	}
	usual, spare := portRanges[0], portRanges[1]
	rule(toMember(), tcp, toPorts(usual.First, usual.Last), goTo(refuseChain))
	// The spare range also has servers, such as MongoDB, and only the other machine knows which port is an instance's.
	rule(toMember(), tcp, toPorts(spare.First, spare.Last), distrusted())
}
