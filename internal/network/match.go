package network

import (
	"net/netip"

	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// clause is part of a rule: a match or an action. This file is the vocabulary in which the table is written.
type clause = []expr.Any

var (
	accept     = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = clause{&expr.Masq{}}

	tcp  = ipProtocol(unix.IPPROTO_TCP)
	udp  = ipProtocol(unix.IPPROTO_UDP)
	icmp = ipProtocol(unix.IPPROTO_ICMP)

	answering  = connectionHas(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
	redirected = connectionHas(expr.CtKeySTATUS, 1<<5) // IPS_DST_NAT

	// forgedSource matches a packet whose answer would not leave by the interface that it came in on.
	forgedSource = clause{
		&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true},
		compare(expr.CmpOpEq, make([]byte, 4)),
	}

	loadSource      = &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 12, Len: 4}
	loadDestination = &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4}
	loadPort        = &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
)

func compare(op expr.CmpOp, data []byte) expr.Any { return &expr.Cmp{Op: op, Register: 1, Data: data} }

func goTo(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// A name without its closing NUL compares as a prefix.
func interfaceName(key expr.MetaKey, op expr.CmpOp, prefix string) clause {
	return clause{&expr.Meta{Key: key, Register: 1}, compare(op, []byte(prefix))}
}

func inFrom(prefix string) clause { return interfaceName(expr.MetaKeyIIFNAME, expr.CmpOpEq, prefix) }
func notInFrom(prefix string) clause {
	return interfaceName(expr.MetaKeyIIFNAME, expr.CmpOpNeq, prefix)
}
func outTo(prefix string) clause    { return interfaceName(expr.MetaKeyOIFNAME, expr.CmpOpEq, prefix) }
func notOutTo(prefix string) clause { return interfaceName(expr.MetaKeyOIFNAME, expr.CmpOpNeq, prefix) }

func ipProtocol(number byte) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{number})}
}

func masked(load expr.Any, mask []byte, op expr.CmpOp, value []byte) clause {
	return clause{
		load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: mask, Xor: make([]byte, 4)},
		compare(op, value),
	}
}

func connectionHas(key expr.CtKey, bits uint32) clause {
	return masked(&expr.Ct{Key: key, Register: 1}, binaryutil.NativeEndian.PutUint32(bits), expr.CmpOpNeq, make([]byte, 4))
}

func within(load expr.Any, prefix netip.Prefix) clause {
	return masked(load, ipNet(prefix.Addr(), prefix.Bits()).Mask, expr.CmpOpEq, prefix.Addr().AsSlice())
}

func from(prefix netip.Prefix) clause { return within(loadSource, prefix) }
func to(prefix netip.Prefix) clause   { return within(loadDestination, prefix) }

func toAddress(addr netip.Addr) clause {
	return clause{loadDestination, compare(expr.CmpOpEq, addr.AsSlice())}
}

func toAddresses(first, last netip.Addr) clause {
	return clause{loadDestination, compare(expr.CmpOpGte, first.AsSlice()), compare(expr.CmpOpLte, last.AsSlice())}
}

func portBytes(port uint16) []byte { return binaryutil.BigEndian.PutUint16(port) }

func toPort(port uint16) clause { return clause{loadPort, compare(expr.CmpOpEq, portBytes(port))} }

func toPorts(first, last uint16) clause {
	return clause{loadPort, compare(expr.CmpOpGte, portBytes(first)), compare(expr.CmpOpLte, portBytes(last))}
}

// icmpField matches the type (offset 0) or the code (1). Absent or -1, it matches all.
func icmpField(offset uint32, value *int) clause {
	if value == nil || *value < 0 {
		return nil
	}
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 1},
		compare(expr.CmpOpEq, []byte{byte(*value)}),
	}
}

func translate(kind expr.NATType, addr netip.Addr) clause {
	return clause{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}
}

func redirectTo(addr netip.Addr) clause { return translate(expr.NATTypeDestNAT, addr) }
func appearFrom(addr netip.Addr) clause { return translate(expr.NATTypeSourceNAT, addr) }
