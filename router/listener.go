package router

import (
	"fmt"
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/listen"
	"dea/router/internal/socket"
)

// listenForClients has the kernel drop a client that takes no bytes for the given time. Accepted sockets inherit the
// option, so it costs a request nothing, and it holds for TLS, tunnels and spliced bodies alike.
func listenForClients(addr, setting string, stall time.Duration) (net.Listener, error) {
	listener, err := listen.TCP(addr, setting)
	if err != nil {
		return nil, err
	}
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { // fails only on a closed socket
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(stall.Milliseconds(), math.MaxInt32)))
		})
	}
	if err != nil {
		listener.Close()
		return nil, fmt.Errorf("limit slow clients on %s: %w", addr, err)
	}
	return listener, nil
}

// clientListener gives net/http the router's own kind of connection.
type clientListener struct {
	net.Listener
	pauses socket.Pauses
}

func (l clientListener) Accept() (net.Conn, error) {
	tcp, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return socket.NewClient(tcp.(*net.TCPConn), l.pauses), nil
}
