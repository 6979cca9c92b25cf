package network

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"dea/internal/install"
)

// TryKernel writes our table and adds a veth in a network namespace that ends with the call.
func TryKernel(in *install.Install) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, in case the thread does not get back
		host, err := netns.Get()
		if err == nil {
			defer host.Close()
			err = unix.Unshare(unix.CLONE_NEWNET)
		}
		if err != nil {
			result <- fmt.Errorf("no network namespace can be made (%w): run dea on a machine or a VM, or in a privileged container", err)
			return
		}
		result <- errors.Join(tryHere(in), netns.Set(host))
	}()
	return <-result
}

func tryHere(in *install.Install) error {
	subnets, _ := possibleSubnets()
	n := &Network{config: Config{LocalIP: loopback}, install: in, subnet: subnets[0], resolver: readResolver()}
	n.table = &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tablePrefix + in.ID}
	defer n.Leave()
	err := n.dialNftables()
	if err == nil {
		err = n.writeTable()
	}
	if err != nil {
		return fmt.Errorf("the kernel refused our rules (%w): run as root with every capability, and load the nf_tables, nft_nat and nft_fib_ipv4 modules", err)
	}
	if err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: n.vethName(0)}, PeerName: "eth0"}); err != nil {
		return fmt.Errorf("no veth can be added (%w): load the kernel's veth module", err)
	}
	return nil
}

// FindSubnet gives the subnet that an install has, or else would take. It is an error if another route has come to
// overlap it since.
func FindSubnet(in *install.Install) (_ netip.Prefix, err error) {
	n := &Network{install: in, resolver: readResolver()}
	if n.routing, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return n.subnet, err
	}
	defer n.Leave()
	subnets, names := possibleSubnets()
	if held := slices.IndexFunc(names, func(name string) bool { return install.Holder(name) == in.ID }); held >= 0 {
		n.subnet = subnets[held]
	}
	used, err := n.surveyRoutes(n.ownsRoute)
	if err != nil {
		return n.subnet, err
	}
	if n.subnet.IsValid() {
		if clash := slices.IndexFunc(used, n.subnet.Overlaps); clash >= 0 {
			err = fmt.Errorf("the containers are in %s, and this machine now also uses %s: stop dea and start it again, and it takes another subnet", n.subnet, used[clash])
		}
		return n.subnet, err
	}
	for i, subnet := range subnets {
		if install.Holder(names[i]) == "" && !slices.ContainsFunc(used, subnet.Overlaps) {
			return subnet, nil
		}
	}
	return n.subnet, noSubnet(errors.New("all are in use"))
}

func (n *Network) ownsRoute(route netlink.Route) bool {
	if !n.subnet.IsValid() {
		return false
	}
	if slices.ContainsFunc(n.routes(), func(own *netlink.Route) bool { return own.Type == route.Type && own.Dst.String() == route.Dst.String() }) {
		return true
	}
	link, err := n.routing.LinkByIndex(route.LinkIndex)
	return route.LinkIndex != 0 && (err != nil || strings.HasPrefix(link.Attrs().Name, n.ownPrefix())) // one that has gone was a container's
}

// OtherFirewalls names the chains of others that drop by default, through which we let our own traffic, and those that
// end in a rule which refuses everything, through which we do not.
func OtherFirewalls() (passed, refusing []string, err error) {
	n := &Network{}
	if err := n.dialNftables(); err != nil {
		return nil, nil, err
	}
	defer n.Leave()
	chains, err := n.otherFirewalls()
	for _, chain := range chains {
		name := chain.Name + " of table " + chain.Table.Name
		if chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop {
			passed = append(passed, name)
			continue
		}
		// The library cannot list every rule that is valid, and then we cannot tell.
		if rules, err := new(nftables.Conn).GetRules(chain.Table, chain); err == nil && len(rules) > 0 && refusesAll(rules[len(rules)-1]) {
			refusing = append(refusing, name)
		}
	}
	return passed, refusing, err
}

func refusesAll(rule *nftables.Rule) bool {
	for _, expression := range rule.Exprs {
		switch e := expression.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Reject:
			return true
		case *expr.Verdict:
			return e.Kind == expr.VerdictDrop
		case *expr.Target: // as iptables-nft writes it
			return e.Name == "REJECT"
		default:
			return false
		}
	}
	return false
}
