package controller

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"dea/controller/service"
	"dea/internal/api"
	"dea/internal/protocol"
)

const maxAddressRules = 100

// liveEgress is what may change under a running instance: the operator's rules, and where its services' names lead.
func (l *leader) liveEgress(a *app) []protocol.EgressRule {
	now := l.stateOf(a)
	rules := slices.Clone(now.record.Egress)
	for _, name := range now.base().Services {
		if record := l.services.get(name); record != nil && slices.ContainsFunc(record.Credentials.Addresses, service.Address.Named) {
			rules = append(rules, record.Egress...)
		}
	}
	return rules
}

// checkOpens refuses a rule that would open nothing. In a wider one, the nodes leave such addresses closed.
func (l *leader) checkOpens(rule protocol.EgressRule) error {
	first, last, _ := rule.Addresses() // it was validated
	ports, _ := rule.PortRanges()
	isOurs := func(closed netip.AddrPort) bool {
		isThere := func(n api.Node) bool { return n.IP == first.String() }
		return slices.Equal(ports, []protocol.PortRange{{First: closed.Port(), Last: closed.Port()}}) &&
			(closed.Addr() == first || closed.Addr().IsUnspecified() && (first.IsLoopback() || slices.ContainsFunc(l.scheduler.Nodes(), isThere)))
	}
	switch {
	case first.IsLinkLocalUnicast() && last.IsLinkLocalUnicast():
		return invalidf("%s is link-local, which is never opened to apps", rule.Destination)
	case first == last && first.IsLoopback() && !protocol.IsHostLoopback(first.String()):
		return invalidf("of a node's loopback, apps can reach only 127.0.0.1, and not %s", first)
	case first == last && rule.Protocol == "tcp" && (isOurs(netip.AddrPortFrom(netip.IPv4Unspecified(), l.port)) || slices.ContainsFunc(l.cfg.Closed, isOurs)):
		return invalidf("%s is one of the platform's own ports, which are never opened to apps", rule.Address())
	}
	return nil
}

func addressEgressAction() action {
	return aboutApp((*leader).changeAddressEgress).
		query("address", "an IPv4 address, block or range, or localhost; then a colon and ports, unless all are meant").
		query("protocol", "tcp if absent, udp, icmp or all")
}

// changeAddressEgress allows on a PUT and takes back on a DELETE, as changeEgress does between apps.
func (l *leader) changeAddressEgress(a *app, r *http.Request) (api.Egress, error) {
	rule, err := protocol.ParseEgress(r.URL.Query().Get("address"), r.URL.Query().Get("protocol"))
	if err != nil {
		return api.Egress{}, invalidf("%.200s; write an address such as 10.0.0.5:5432, 10.0.0.0/24:80,443 or localhost:6379, and for a host's name use dea service", err)
	}
	allow, outcome := r.Method == http.MethodPut, "it may no longer call %s"
	if allow {
		err, outcome = l.checkOpens(rule), "it may call %s"
	}
	if err = cmp.Or(err, l.awaitAddresses(r.Context())); err != nil {
		return api.Egress{}, err
	}
	if err := l.update(a, func(s *state) error {
		if !allow && !slices.Contains(s.record.Egress, rule) {
			return refusef(http.StatusNotFound, "%s has no rule for %.200s over %s; dea egress list shows those that it has", a.name, rule.Address(), rule.Protocol)
		}
		s.record.Egress = slices.DeleteFunc(slices.Clone(s.record.Egress), func(other protocol.EgressRule) bool { return other == rule })
		if allow {
			s.record.Egress = append(s.record.Egress, rule)
		}
		if protocol.EgressRanges(s.record.Egress) > maxAddressRules {
			return invalidf("%s is over the limit of %d addresses and ranges of ports; use wider ones", a.name, maxAddressRules)
		}
		return nil
	}); err != nil {
		return api.Egress{}, err
	}
	l.recordBy(callerOf(r), a, "egress", outcome, rule.Address()+" over "+rule.Protocol)
	l.applyEgress(r.Context(), a)
	return api.Egress{From: a.name, Address: rule.Address(), Protocol: rule.Protocol}, nil
}

// addressEgress lists what an app's rules and services open.
func (l *leader) addressEgress(a *app) (all []api.Egress) {
	add := func(service string, rules []protocol.EgressRule) {
		for _, rule := range rules {
			all = append(all, api.Egress{From: a.name, Address: rule.Address(), Protocol: rule.Protocol, Service: service})
		}
	}
	now := l.stateOf(a)
	add("", now.record.Egress)
	for _, name := range now.bindings() {
		if record := l.services.get(name); record != nil {
			add(name, record.Egress)
		}
	}
	return all
}
