package container_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// The world is a further namespace with no way out, which holds mocks at a public, a private and a link-local address.
const (
	hostAddress      = "198.51.100.2"
	publicAddress    = "203.0.113.7"
	privateAddress   = "192.168.77.7"
	linkLocalAddress = "169.254.77.7"

	makeWorld = `
		ip netns add world
		ip link add out type veth peer name in netns world
		ip addr add ` + hostAddress + `/24 dev out; ip link set out up; ip route add default via 198.51.100.1
		ip -n world -batch - <<-END
			link set lo up
			link set in up
			addr add 198.51.100.1/24 dev in
			addr add ` + publicAddress + `/32 dev in
			addr add ` + privateAddress + `/32 dev in
			addr add ` + linkLocalAddress + `/32 dev in
			route add default via ` + hostAddress + `
		END`
)

// inNamespace runs work with its sockets in a named network namespace.
func inNamespace(t *testing.T, name string, work func()) {
	t.Helper()
	runtime.LockOSThread()
	own, ownErr := netns.Get()
	other, otherErr := netns.GetFromName(name)
	testbed.Must(t, errors.Join(ownErr, otherErr, netns.Set(other)))
	work()
	testbed.Must(t, errors.Join(netns.Set(own), own.Close(), other.Close()))
	runtime.UnlockOSThread()
}

// mock answers TCP and UDP on an address with where the client came from.
func mock(t *testing.T, address string) {
	t.Helper()
	listener, err := net.Listen("tcp4", address)
	testbed.Must(t, err)
	packets, err := net.ListenPacket("udp4", address)
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, errors.Join(listener.Close(), packets.Close())) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
			conn.Close()
		}
	}()
	go func() {
		query := make([]byte, 512)
		for n, client, err := packets.ReadFrom(query); err == nil; n, client, err = packets.ReadFrom(query) {
			ip := client.(*net.UDPAddr).IP.To4()
			answer := []byte(ip.String())
			if strings.HasSuffix(address, ":53") { // the question, as a response with one A record
				query[2], query[3], query[7] = 0x81, 0x80, 1
				answer = append(append(query[:n:n], 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4), ip...)
			}
			_, _ = packets.WriteTo(answer, client)
		}
	}()
}

func mockInWorld(t *testing.T, addresses ...string) {
	t.Helper()
	inNamespace(t, "world", func() {
		for _, address := range addresses {
			mock(t, address)
		}
	})
}

func useResolver(t *testing.T, text string) {
	t.Helper()
	testbed.Must(t, os.WriteFile("/run/resolv.conf", []byte(text), 0o644))
	testbed.Shell(t, `test /etc/resolv.conf -ef /run/resolv.conf && exit
		target=$(readlink -m /etc/resolv.conf)
		case $target in /run/*) mkdir -p "${target%/*}"; touch "$target";; esac
		mount --bind /run/resolv.conf "$target"`)
}

func ask(protocol, address string) string {
	return fmt.Sprintf("exec 3<>/dev/%s/%s && echo >&3 && timeout 30 dd bs=99 count=1 status=none <&3", protocol, strings.Replace(address, ":", "/", 1))
}

// reaches wants a connection, which the far side sees as coming from an address.
func (c box) reaches(address, seenAs string) {
	c.b.Helper()
	c.prints(strings.Replace(ask("tcp", address), "echo >&3 && ", "", 1), seenAs)
}

// isRefused wants a refusal, not a wait.
func (c box) isRefused(addresses ...string) {
	c.b.Helper()
	for _, address := range addresses {
		c.fails(ask("tcp", address), "Connection refused")
	}
}

func (c box) resolves(seenAs string) {
	c.b.Helper()
	c.prints("getent ahostsv4 shop.example.test. | { read -r address _; echo $address; }", seenAs)
}

func (b *bed) allowRouter(host, listener string) {
	b.Helper()
	testbed.Must(b, b.runtime.AllowRouter(netip.MustParseAddr(host), []netip.AddrPort{netip.MustParseAddrPort(listener)}))
}

func TestWhatAnAppReaches(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Shell(t, makeWorld)
		mockInWorld(t, publicAddress+":80", privateAddress+":80", privateAddress+":81", privateAddress+":443", privateAddress+":4222", linkLocalAddress+":80", privateAddress+":53")
		for _, address := range []string{"127.0.0.1:8080", "0.0.0.0:4222", "127.0.0.1:5432", hostAddress + ":22"} {
			mock(t, address)
		}
		useResolver(t, "nameserver "+privateAddress+"\n")
		config := containertest.Config(t)
		config.Network.Closed = []netip.AddrPort{netip.MustParseAddrPort("0.0.0.0:4222"), netip.MustParseAddrPort(privateAddress + ":4222")}
		b := openBed(t, config)
		b.allowRouter("127.0.0.1", "127.0.0.1:8080")
		b.allowRouter(privateAddress, "[::]:443")
		b.allowRouter(privateAddress, "127.0.0.1:5432") // another machine's loopback
		neighbour := b.claim("")
		neighbour.serve()
		const host = "host.dea.internal"
		never := []string{
			linkLocalAddress + ":80", host + ":4222", hostAddress + ":4222", privateAddress + ":4222",
			neighbour.Address().String(), fmt.Sprint(host, ":", neighbour.Handle().Port),
		}
		with := func(rules ...protocol.EgressRule) box {
			return b.claim("", func(spec *container.Spec) { spec.Egress = rules })
		}

		c := with()
		c.reaches(publicAddress+":80", hostAddress)
		c.prints(ask("udp", publicAddress+":80"), hostAddress)
		c.reaches(host+":8080", c.Address().Addr().String())
		c.reaches(privateAddress+":443", hostAddress)
		c.resolves(hostAddress)
		c.isRefused(append(never, privateAddress+":80", host+":5432", hostAddress+":22")...)
		c.fails(ask("udp", privateAddress+":80"), "Connection refused")
		c.prints("grep -vc ' lo$' /proc/net/if_inet6 || true", "0")

		some := with(protocol.EgressRule{Protocol: "tcp", Destination: "192.168.0.0/16", Ports: "70-80,90", Log: true},
			protocol.EgressRule{Protocol: "tcp", Destination: "127.0.0.1", Ports: "5432,4222"},
			protocol.EgressRule{Protocol: "icmp", Destination: "0.0.0.0/0", ICMPType: new(8), ICMPCode: new(-1)})
		some.reaches(privateAddress+":80", hostAddress)
		some.reaches(host+":5432", "127.0.0.1")
		some.isRefused(append(never, privateAddress+":81", hostAddress+":22")...)
		some.fails(ask("udp", privateAddress+":80"), "Connection refused")
		c.isRefused(privateAddress + ":80")

		all := with(protocol.EgressRule{Protocol: "all", Destination: "0.0.0.0-255.255.255.255"})
		all.reaches(privateAddress+":81", hostAddress)
		all.reaches(hostAddress+":22", all.Address().Addr().String())
		all.isRefused(append(never, host+":5432")...)

		testbed.Must(t, errors.Join(some.Destroy(), all.Destroy()))
		if rules := testbed.Shell(t, "nft list ruleset"); strings.Contains(rules, "egress-") {
			t.Errorf("rules outlived their containers:\n%s", rules)
		}

		// Whoever flushes the ruleset, or changes the resolver to a stub on loopback, is soon caught up with.
		mock(t, "127.0.1.1:53")
		useResolver(t, "nameserver 127.0.1.1\n")
		testbed.Shell(t, "nft flush ruleset")
		testbed.Eventually(t, func() error {
			if !strings.Contains(testbed.Shell(t, "nft list ruleset"), "127.0.1.1") {
				return errors.New("the table is not back")
			}
			return nil
		})
		c.resolves("127.0.0.1")
		c.isRefused(never...)
		neighbour.answers()
	})
}

func TestAnAppCannotForgeItsAddress(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Shell(t, makeWorld)
		var heard net.PacketConn
		inNamespace(t, "world", func() {
			var err error
			heard, err = net.ListenPacket("udp4", publicAddress+":9")
			testbed.Must(t, err)
		})
		defer heard.Close()
		b := openBed(t, containertest.Config(t))
		c, victim := b.claim(""), b.claim("").Address().Addr().String()
		send := func(source, text string) string {
			return fmt.Sprintf(`perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Proto => "udp", LocalAddr => "%s", PeerAddr => "%s:9") or die $!; send $s, "%s", 0'`,
				source, publicAddress, text)
		}
		c.fails(send(victim, "forged"), "Cannot assign requested address")
		c.fails(`perl -e 'socket(S, 2, 3, 17) or die $!'`, "Operation not permitted")

		// Even with the address handed to it, the host drops what it sends.
		testbed.Shell(t, `nsenter -n -t "$1" ip addr add "$2/32" dev eth0`, fmt.Sprint(c.Handle().Pid), victim)
		c.prints(send(victim, "forged")+"; "+send(c.Address().Addr().String(), "honest"), "")
		testbed.Must(t, heard.SetDeadline(time.Now().Add(testbed.Patience)))
		text := make([]byte, 16)
		if n, _, err := heard.ReadFrom(text); string(text[:n]) != "honest" {
			t.Errorf("the first packet to arrive was %q (%v)", text[:n], err)
		}
	})
}

func TestBesideDockerAndUfwAndSystemd(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Shell(t, makeWorld+`
			ip route add 10.252.0.0/21 via 198.51.100.1
			echo 1 >/proc/sys/net/ipv4/ip_forward
			nft 'table ip filter {
				chain FORWARD { type filter hook forward priority 0; policy drop; ct original ip daddr 192.0.2.1 accept; }
				chain INPUT { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; }
			}'
			mkdir -p /run/systemd/resolve; echo nameserver `+privateAddress+` >/run/systemd/resolve/resolv.conf`)
		useResolver(t, "nameserver 127.0.0.53\nsearch corp.test\n")
		mockInWorld(t, publicAddress+":80", privateAddress+":53")
		mock(t, "127.0.0.1:8080")
		config := containertest.Config(t)
		config.Network.LocalIP = netip.MustParseAddr(hostAddress)
		before := testbed.Footprint(t, config.Install.Dir)
		t.Cleanup(func() { testbed.AwaitFootprint(t, config.Install.Dir, before) })

		c := openBed(t, config).claim("")
		c.b.allowRouter(hostAddress, "[::]:8080")
		if netip.MustParsePrefix("10.252.0.0/20").Contains(c.Address().Addr()) {
			t.Errorf("%s is in a subnet that overlaps a route of the host's", c.Address())
		}
		c.reaches(publicAddress+":80", hostAddress)
		c.reaches("host.dea.internal:8080", c.Address().Addr().String())
		c.resolves(hostAddress)
		c.prints("grep search /etc/resolv.conf", "search corp.test")
		c.serve()
		inNamespace(t, "world", func() {
			if peer, err := hear(fmt.Sprint(hostAddress, ":", c.Handle().Port)); peer != "198.51.100.1" {
				t.Errorf("the app saw a client from another host as %q (%v)", peer, err)
			}
		})
		if _, err := hear(c.hostPort()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("the port on another address than local_ip: %v", err)
		}
	})
}

func TestNothingElseIsForwardedAndInstallsKeepApart(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Shell(t, makeWorld+`
			echo 1 >/proc/sys/net/ipv4/ip_forward
			ip netns add lan
			ip link add lan type veth peer name in netns lan
			ip addr add 192.0.2.1/24 dev lan; ip link set lan up
			ip -n lan addr add 192.0.2.2/24 dev in; ip -n lan link set in up; ip -n lan route add default via 192.0.2.1`)
		mockInWorld(t, publicAddress+":80")
		stays := openBed(t, containertest.Config(t)).claim("")
		stays.serve()
		testbed.Shell(t, "echo 0 >/proc/sys/net/ipv4/ip_forward")
		testbed.Eventually(t, func() error {
			if testbed.Shell(t, "cat /proc/sys/net/ipv4/ip_forward") != "1" {
				return errors.New("forwarding is still off")
			}
			return nil
		})
		t.Run("a second install", func(t *testing.T) {
			c := openBed(t, containertest.Config(t)).claim("", func(spec *container.Spec) {
				spec.Egress = []protocol.EgressRule{{Protocol: "all", Destination: "10.0.0.0/8"}}
			})
			c.reaches(publicAddress+":80", hostAddress)
			c.fails("timeout 1 bash -c '"+ask("tcp", stays.Address().String())+"'", "")
			if ours, theirs := c.Address().Addr().As4(), stays.Address().Addr().As4(); ours[2]>>4 == theirs[2]>>4 ||
				c.Owner()>>24 == stays.Owner()>>24 || c.Handle().Port == stays.Handle().Port {
				t.Errorf("they share a subnet, a block of uids or a port: %+v, %+v", c.Handle(), stays.Handle())
			}
		})
		stays.reaches(publicAddress+":80", hostAddress)
		stays.answers()

		inNamespace(t, "lan", func() {
			for _, address := range []string{publicAddress + ":80", stays.Address().String()} {
				if conn, err := net.DialTimeout("tcp4", address, 500*time.Millisecond); err == nil {
					conn.Close()
					t.Errorf("a neighbouring host reached %s through this one", address)
				}
			}
		})
	})
}
