package router

import (
	"fmt"
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/listen"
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

// batchingListener goes beneath TLS. net/http's HTTP/2 server writes as soon as it has a frame, and queues the frames
// that come during a write, so a write that first lets other streams run sends many responses at once.
type batchingListener struct {
	net.Listener
	yield func()
}

type batchingConn struct {
	*net.TCPConn
	yield func()
}

func (l batchingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &batchingConn{c.(*net.TCPConn), l.yield}, nil
}

func (c *batchingConn) Write(p []byte) (int, error) {
	c.yield()
	return c.TCPConn.Write(p)
}
