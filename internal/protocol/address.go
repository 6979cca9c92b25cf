package protocol

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// HostName is the node's loopback, from inside a container.
const HostName = "host.dea.internal"

// IsHostLoopback says whether a user means this machine by a host.
func IsHostLoopback(host string) bool {
	return slices.Contains([]string{"localhost", "localhost.", "127.0.0.1", "::1", "[::1]", "0.0.0.0", HostName}, strings.ToLower(host))
}

// ParseEgress reads DESTINATION[:PORTS], as a user writes it. The protocol is tcp unless one is given.
func ParseEgress(address, protocol string) (EgressRule, error) {
	rule := EgressRule{Protocol: cmp.Or(strings.ToLower(protocol), "tcp")}
	var hasPorts bool
	rule.Destination, rule.Ports, hasPorts = strings.Cut(strings.ReplaceAll(address, " ", ""), ":")
	switch {
	case hasPorts && rule.Ports == "": // as from a shell's empty variable; it must not open them all
		return rule, errors.New("no port follows the colon")
	case rule.Destination == "0.0.0.0":
		return rule, errors.New("0.0.0.0 is no destination: every address is 0.0.0.0/0")
	case IsHostLoopback(rule.Destination):
		rule.Destination = "127.0.0.1"
	}
	return rule, rule.Validate()
}

// Address is the inverse of ParseEgress.
func (r EgressRule) Address() string { return strings.TrimSuffix(r.Destination+":"+r.Ports, ":") }
