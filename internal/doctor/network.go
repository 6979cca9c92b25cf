package doctor

import (
	"os"
	"slices"
	"strings"

	"dea/internal/listen"
	"dea/internal/network"
)

func checkNftables(e *exam) string {
	e.noteError(Failed, network.TryKernel(e.Install))
	return "the kernel takes our rules, and has veths"
}

func checkSubnet(e *exam) string {
	subnet, err := network.FindSubnet(e.Install)
	e.noteError(Failed, err)
	return "containers' addresses are from " + subnet.String() + ", which nothing else here uses"
}

func checkFirewalls(e *exam) string {
	passed, refusing, err := network.OtherFirewalls()
	if err != nil {
		e.note(Warning, "mend nftables first", "other firewalls cannot be listed (%v)", err)
	}
	for _, chain := range refusing {
		fix := `unless it does already, have it accept iifname "dea*" and oifname "dea*" before that rule`
		if strings.HasSuffix(chain, " firewalld") {
			fix = "unless you have already, run firewall-cmd --permanent --zone=trusted --add-interface=dea+ && firewall-cmd --reload"
		}
		e.note(Warning, fix, "the chain %s ends in a rule that refuses everything, and may cut apps off", chain)
	}
	legacy, _ := os.ReadFile("/proc/net/ip_tables_names") // absent without the module
	if slices.Contains(strings.Fields(string(legacy)), "filter") {
		e.note(Warning, "if it drops packets, run iptables-legacy -I with each of INPUT -i, FORWARD -i and FORWARD -o, followed by dea+ -j ACCEPT",
			"iptables-legacy has a filter table, in which dea can add no rule")
	}
	if len(passed) > 0 {
		return "dea lets its apps through " + strings.Join(passed, " and ") + "; open the router's ports there yourself"
	}
	return "no other firewall is in the way"
}

func checkPorts(e *exam) string {
	if e.Install.InUse() {
		return "not tried, since the platform is running"
	}
	var free []string
	for _, l := range e.Listeners {
		listener, err := listen.TCP(l.Addr, l.Flag)
		if e.noteError(Failed, err); err == nil {
			defer listener.Close() // held until the end, so that two flags with one port clash
			free = append(free, l.Addr)
		}
	}
	return strings.Join(free, ", ") + " are free"
}
