package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// otherFirewalls lists the chains of other tables that filter what our containers send.
func (n *Network) otherFirewalls() ([]*nftables.Chain, error) {
	chains, err := n.nft.ListChains()
	return slices.DeleteFunc(chains, func(chain *nftables.Chain) bool {
		family := chain.Table.Family
		return strings.HasPrefix(chain.Table.Name, tablePrefix) || chain.Type != nftables.ChainTypeFilter ||
			family != nftables.TableFamilyIPv4 && family != nftables.TableFamilyINet ||
			*chain.Hooknum != *nftables.ChainHookForward && *chain.Hooknum != *nftables.ChainHookInput
	}), err
}

// ourRulesIn gives the handles of the rules that we have put in another's chain. The library's listing decodes every
// expression, and fails on some that are valid, so this reads only the comments.
func (n *Network) ourRulesIn(chain *nftables.Chain) (handles []uint64, err error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	query := netlink.NewAttributeEncoder()
	query.String(unix.NFTA_RULE_TABLE, chain.Table.Name)
	query.String(unix.NFTA_RULE_CHAIN, chain.Name)
	attributes, err := query.Encode()
	if err != nil {
		return nil, err
	}
	header := []byte{byte(chain.Table.Family), unix.NFNETLINK_V0, 0, 0}
	rules, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   slices.Concat(header, attributes),
	})
	if err != nil {
		return nil, fmt.Errorf("list chain %s of table %s: %w", chain.Name, chain.Table.Name, err)
	}
	for _, rule := range rules {
		fields, err := netlink.UnmarshalAttributes(rule.Data[len(header):])
		if err != nil {
			return nil, err
		}
		var handle uint64
		for _, field := range fields { // the handle comes first
			if field.Type == unix.NFTA_RULE_HANDLE {
				handle = binary.BigEndian.Uint64(field.Data)
			} else if field.Type == unix.NFTA_RULE_USERDATA && slices.Equal(field.Data, n.ruleComment()) {
				handles = append(handles, handle)
			}
		}
	}
	return handles, nil
}

func (n *Network) ruleComment() []byte {
	return userdata.AppendString(nil, userdata.TypeComment, n.table.Name)
}

// passOtherFirewalls lets our interfaces through chains that drop by default, as Docker's and ufw's do. A packet
// must be accepted by every table, so ours still decides.
func (n *Network) passOtherFirewalls() error {
	chains, err := n.otherFirewalls()
	for _, chain := range chains {
		if chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		if ours, failure := n.ourRulesIn(chain); failure != nil || len(ours) > 0 {
			err = errors.Join(err, failure)
			continue
		}
		matches := []clause{inFrom(n.ownPrefix())}
		if *chain.Hooknum == *nftables.ChainHookForward {
			matches = append(matches, outTo(n.ownPrefix()))
		}
		for _, match := range matches {
			n.nft.InsertRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(match, accept), UserData: n.ruleComment()})
		}
		err = errors.Join(err, n.flush())
	}
	return err
}

func (n *Network) leaveOtherFirewalls() error {
	chains, err := n.otherFirewalls()
	for _, chain := range chains {
		ours, failure := n.ourRulesIn(chain)
		for _, handle := range ours {
			failure = errors.Join(failure, n.nft.DelRule(&nftables.Rule{Table: chain.Table, Chain: chain, Handle: handle}))
		}
		err = errors.Join(err, failure, n.flush())
	}
	return err
}
