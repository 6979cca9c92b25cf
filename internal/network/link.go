package network

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"dea/internal/protocol"
)

// queueChange queues the difference between two states of one link.
func (n *Network) queueChange(before, after Link) (err error) {
	address := n.Address(after.Index).AsSlice()
	if before.Port != after.Port {
		if before.Port != 0 {
			err = n.nft.SetDeleteElements(n.portsSet(), []nftables.SetElement{{Key: portBytes(before.Port)}})
		}
		if after.Port != 0 {
			err = errors.Join(err, n.nft.SetAddElements(n.portsSet(), []nftables.SetElement{{Key: portBytes(after.Port), Val: address}}))
		}
	}
	err = errors.Join(err, n.queuePeers(before, after))
	if reflect.DeepEqual(before.Egress, after.Egress) {
		return err
	}
	chain := &nftables.Chain{Table: n.table, Name: fmt.Sprintf("egress-%03x", after.Index)}
	if len(before.Egress) > 0 {
		err = errors.Join(err, n.nft.SetDeleteElements(n.egressSet(), []nftables.SetElement{{Key: address}}))
		n.nft.DelChain(chain)
	}
	if len(after.Egress) > 0 {
		add := n.chain(chain)
		for _, rule := range after.Egress {
			err = errors.Join(err, n.queueEgress(add, rule))
		}
		jump := &expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name}
		err = errors.Join(err, n.nft.SetAddElements(n.egressSet(), []nftables.SetElement{{Key: address, VerdictData: jump}}))
	}
	return err
}

func (n *Network) queueEgress(add addRule, rule protocol.EgressRule) error {
	first, last, err := rule.Addresses()
	ports, portsErr := rule.PortRanges()
	if err := errors.Join(err, portsErr); err != nil {
		return err
	}
	match := toAddresses(first, last)
	if !loopbackNet.Contains(first) {
		// A wide rule, such as 0.0.0.0/0, does not mean the host's loopback. Only naming it does.
		match = slices.Concat(match, masked(loadDestination, []byte{0xff, 0, 0, 0}, expr.CmpOpNeq, loopbackNet.Addr().AsSlice()))
	}
	match = slices.Concat(match, map[string]clause{
		"tcp":  tcp,
		"udp":  udp,
		"icmp": slices.Concat(icmp, icmpField(0, rule.ICMPType), icmpField(1, rule.ICMPCode)),
	}[rule.Protocol])
	action := accept
	if rule.Log {
		action = slices.Concat(clause{&expr.Log{Key: 1 << unix.NFTA_LOG_PREFIX, Data: []byte("dea egress: ")}}, accept)
	}
	if len(ports) == 0 {
		add(match, action)
	}
	for _, ports := range ports {
		add(match, toPorts(ports.First, ports.Last), action)
	}
	return nil
}
