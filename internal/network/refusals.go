package network

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The kernel notes each call that it refuses, and forgets it again. Past the size, more are refused without a note.
const (
	refusalsSet  = "refusals"
	refusalsSize = 1024
	// RefusalMemory is how long a refusal is listed after the last try.
	RefusalMemory = 10 * time.Second
)

// Refusal is a call of a container's that the rules refused.
type Refusal struct {
	Protocol string // tcp or udp
	To       netip.AddrPort
	Kind     RefusalKind
	At       time.Time // of the last try
}

// RefusalKind says what would open the way.
type RefusalKind int

// In the order of how likely each is to be what broke an app.
const (
	NeedsRule RefusalKind = iota
	NeedsPeer
	NeedsRegistry
	NeverOpens
)

// Explain is for the app's developer.
func (r Refusal) Explain(app string) string {
	switch r.Kind {
	case NeedsPeer:
		return fmt.Sprintf("a call to %s, which is kept for instances, was refused; to open another app: dea egress allow %s --app OTHER", r.To, app)
	case NeedsRegistry:
		return fmt.Sprintf("a call to the registry was refused; to open it: dea env set %s DEA_REGISTRY=true", app)
	case NeverOpens:
		return fmt.Sprintf("a call to %s was refused: link-local addresses and the platform's own ports never open", r.To)
	}
	text := fmt.Sprintf("a call to %s was refused by the egress rules; an operator opens it with: dea egress allow %s --address %[1]s", r.To, app)
	if r.Protocol == "udp" {
		text += " --protocol udp"
	}
	return text
}

func (n *Network) refusalsSet() *nftables.Set {
	key := nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService)
	return &nftables.Set{
		Table: n.table, Name: refusalsSet, ID: 20, KeyType: key, Dynamic: true, HasTimeout: true, Timeout: RefusalMemory, Size: refusalsSize,
	}
}

// noteRefusals leaves out the stray packets of connections that have ended, which are refused too.
func noteRefusals(rule addRule) {
	const flagsOffset, syn, ack = 13, 0x02, 0x10
	opening := clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		compare(expr.CmpOpEq, []byte{syn}),
	}
	note := clause{
		loadInto(unix.NFT_REG32_00, loadSource), loadInto(unix.NFT_REG32_01, loadDestination),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: unix.NFT_REG32_02}, loadInto(unix.NFT_REG32_03, loadPort),
		&expr.Dynset{SrcRegKey: unix.NFT_REG32_00, SetName: refusalsSet, Operation: unix.NFT_DYNSET_OP_UPDATE},
	}
	rule(tcp, opening, note)
	rule(udp, note)
}

// Refusals lists the latest, by the address of the container that called.
func (n *Network) Refusals() (map[netip.Addr][]Refusal, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	elements, err := n.nft.GetSetElements(n.refusalsSet())
	if err != nil {
		return nil, fmt.Errorf("list refused calls: %w", err)
	}
	refusals := map[netip.Addr][]Refusal{}
	for _, element := range elements {
		key := element.Key // each field fills a register
		caller, to := netip.AddrFrom4([4]byte(key)), netip.AddrPortFrom(netip.AddrFrom4([4]byte(key[4:])), binary.BigEndian.Uint16(key[12:]))
		refusal := Refusal{Protocol: "udp", To: to, At: time.Now().Add(element.Expires - RefusalMemory)}
		if key[8] == unix.IPPROTO_TCP {
			refusal.Protocol = "tcp"
		}
		refusal.Kind = n.kindOf(refusal)
		refusals[caller] = append(refusals[caller], refusal)
	}
	for _, list := range refusals {
		slices.SortFunc(list, func(a, b Refusal) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), a.To.Compare(b.To)) })
	}
	return refusals, nil
}

func (n *Network) kindOf(r Refusal) RefusalKind {
	addr, port := r.To.Addr(), r.To.Port()
	onANode := slices.Contains(n.cluster.Members, addr)
	among := func(listeners []netip.AddrPort) bool {
		return r.Protocol == "tcp" && slices.ContainsFunc(listeners, func(l netip.AddrPort) bool {
			return l.Port() == port && (l.Addr().Unmap() == addr || l.Addr().IsUnspecified() && (onANode || n.isLocal(addr)))
		})
	}
	switch {
	case linkLocal.Contains(addr), among(n.config.Closed):
		return NeverOpens
	case among(n.config.Guarded):
		return NeedsRegistry
	case n.subnet.Contains(addr), onANode && r.Protocol == "tcp" && portRanges[0].First <= port && port <= portRanges[0].Last:
		return NeedsPeer
	}
	return NeedsRule
}
