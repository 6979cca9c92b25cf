package network

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"dea/internal/install"
)

const forwardingSysctl = "ipv4/ip_forward"

// forwardingMark is a file that exists while forwarding is on only because of some install.
func forwardingMark() string {
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/thread-self/ns/net", &namespace) // without it, all namespaces share one mark
	return filepath.Join(install.SharedDir, fmt.Sprintf("forwarding-%d", namespace.Ino))
}

func (n *Network) noteForwarding() error {
	setting, err := os.ReadFile(sysctlPath(forwardingSysctl))
	if err != nil || strings.TrimSpace(string(setting)) != "0" {
		return err
	}
	return os.WriteFile(forwardingMark(), nil, 0o600)
}

func (n *Network) turnedForwardingOn() bool {
	_, err := os.Stat(forwardingMark())
	return err == nil
}

// restoreForwarding turns forwarding off again, if this is the last install.
func (n *Network) restoreForwarding() error {
	tables, err := n.nft.ListTablesOfFamily(n.table.Family)
	if err != nil || !n.turnedForwardingOn() || slices.ContainsFunc(tables, func(t *nftables.Table) bool {
		return strings.HasPrefix(t.Name, tablePrefix) && t.Name != n.table.Name
	}) {
		return err
	}
	return errors.Join(setSysctl(forwardingSysctl, "0"), os.Remove(forwardingMark()))
}

// otherFirewalls calls visit for each chain of another table that filters what our containers send, with the rules
// that we have put in it.
func (n *Network) otherFirewalls(visit func(chain *nftables.Chain, ours []*nftables.Rule) error) error {
	chains, err := n.nft.ListChains()
	if err != nil {
		return err
	}
	for _, chain := range chains {
		family := chain.Table.Family
		if strings.HasPrefix(chain.Table.Name, tablePrefix) || chain.Type != nftables.ChainTypeFilter ||
			family != nftables.TableFamilyIPv4 && family != nftables.TableFamilyINet ||
			*chain.Hooknum != *nftables.ChainHookForward && *chain.Hooknum != *nftables.ChainHookInput {
			continue
		}
		rules, err := n.nft.GetRules(chain.Table, chain)
		if err == nil {
			err = visit(chain, slices.DeleteFunc(rules, func(rule *nftables.Rule) bool {
				comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
				return comment != n.table.Name
			}))
		}
		if err != nil {
			return fmt.Errorf("firewall chain %s of table %s: %w", chain.Name, chain.Table.Name, err)
		}
	}
	return nil
}

// passOtherFirewalls lets our interfaces through chains that drop by default, as Docker's and ufw's do. A packet
// must be accepted by every table, so ours still decides.
func (n *Network) passOtherFirewalls() error {
	return n.otherFirewalls(func(chain *nftables.Chain, ours []*nftables.Rule) error {
		if len(ours) > 0 || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			return nil
		}
		matches := []clause{inFrom(n.ownPrefix())}
		if *chain.Hooknum == *nftables.ChainHookForward {
			matches = append(matches, outTo(n.ownPrefix()))
		}
		for _, match := range matches {
			n.nft.InsertRule(&nftables.Rule{
				Table: chain.Table, Chain: chain, Exprs: slices.Concat(match, accept),
				UserData: userdata.AppendString(nil, userdata.TypeComment, n.table.Name),
			})
		}
		return n.flush()
	})
}

func (n *Network) leaveOtherFirewalls() error {
	return n.otherFirewalls(func(_ *nftables.Chain, ours []*nftables.Rule) (err error) {
		for _, rule := range ours {
			err = errors.Join(err, n.nft.DelRule(rule))
		}
		return errors.Join(err, n.flush())
	})
}
