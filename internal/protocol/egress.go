package protocol

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// EgressRule lets a container reach more than public addresses.
type EgressRule struct {
	Protocol    string `json:"protocol" yaml:"protocol"`       // tcp, udp, icmp or all
	Destination string `json:"destination" yaml:"destination"` // an address, a CIDR block, or first-last
	Ports       string `json:"ports,omitempty" yaml:"ports"`   // such as "80,8000-8100"; empty is all
	ICMPType    *int   `json:"type,omitempty" yaml:"type"`     // -1 or absent is all
	ICMPCode    *int   `json:"code,omitempty" yaml:"code"`
	Log         bool   `json:"log,omitempty" yaml:"log"`
}

// PortRange includes both ends.
type PortRange struct{ First, Last uint16 }

const maxEgressRanges = 1000

// ValidateEgress checks a list of rules.
func ValidateEgress(rules []EgressRule) error {
	for i, rule := range rules {
		if err := rule.Validate(); err != nil {
			return fmt.Errorf("egress rule %d: %w", i+1, err)
		}
	}
	if ranges := EgressRanges(rules); ranges > maxEgressRanges {
		return fmt.Errorf("the egress rules hold %d ranges, over the limit of %d", ranges, maxEgressRanges)
	}
	return nil
}

// EgressRanges is how many rules of the firewall a list takes.
func EgressRanges(rules []EgressRule) (ranges int) {
	for _, rule := range rules {
		ranges += 1 + strings.Count(rule.Ports, ",")
	}
	return ranges
}

// Validate checks one rule.
func (r EgressRule) Validate() error {
	switch r.Protocol {
	case "tcp", "udp":
	case "icmp", "all":
		if r.Ports != "" {
			return fmt.Errorf("ports go with tcp or udp, not %s", r.Protocol)
		}
	default:
		return fmt.Errorf("protocol %q is not tcp, udp, icmp or all", r.Protocol)
	}
	for _, n := range []*int{r.ICMPType, r.ICMPCode} {
		if n != nil && (*n < -1 || *n > 255) {
			return fmt.Errorf("ICMP type or code %d is not from -1 to 255", *n)
		}
	}
	if _, _, err := r.Addresses(); err != nil {
		return err
	}
	_, err := r.PortRanges()
	return err
}

// Addresses gives the ends of the destination.
func (r EgressRule) Addresses() (first, last netip.Addr, err error) {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(r.Destination)); err == nil && prefix.Addr().Is4() {
		first = prefix.Masked().Addr()
		end := first.As4()
		binary.BigEndian.PutUint32(end[:], binary.BigEndian.Uint32(end[:])|^uint32(0)>>prefix.Bits())
		return first, netip.AddrFrom4(end), nil
	}
	from, to := splitRange(r.Destination)
	first, _ = netip.ParseAddr(from)
	last, _ = netip.ParseAddr(to)
	if !first.Is4() || !last.Is4() || last.Less(first) {
		return first, last, fmt.Errorf("destination %q is not an IPv4 address, CIDR block or range", r.Destination)
	}
	return first, last, nil
}

// PortRanges gives the ports; none means all.
func (r EgressRule) PortRanges() ([]PortRange, error) {
	if r.Ports == "" {
		return nil, nil
	}
	var ranges []PortRange
	for part := range strings.SplitSeq(r.Ports, ",") {
		from, to := splitRange(part)
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, fmt.Errorf("ports %q is not a list such as 80,8000-8100", r.Ports)
		}
		ranges = append(ranges, PortRange{uint16(first), uint16(last)})
	}
	return ranges, nil
}

func splitRange(text string) (from, to string) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	return strings.TrimSpace(from), strings.TrimSpace(to)
}
