// Package socket is what lies beneath HTTP: TCP connections that take fewer and cheaper system calls than package
// net's. It parses nothing.
//
// Connections are safe for concurrent use, as net's are. Nothing is kept on disk.
package socket

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Conn reads and writes with recvfrom and sendto, which skip the kernel's file layer. They never block, so the
// scheduler is not told of them: it would hand the processor to another thread whenever one took long.
type Conn struct {
	*net.TCPConn
	Raw     syscall.RawConn
	in, out transfer
}

// transfer is one direction's call under way. It is kept so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	bytes []byte
	count int
	errno syscall.Errno
	step  func(fd uintptr) (done bool)
}

// Take makes a connection c's own.
func (c *Conn) Take(tcp *net.TCPConn) {
	c.TCPConn = tcp
	c.Raw, _ = tcp.SyscallConn() // fails only for nil
	c.in.step, c.out.step = c.in.receive, c.out.send
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.in.run(p, "read", c.Raw.Read)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) { return c.out.run(p, "write", c.Raw.Write) }

// Readable reports whether a read of the descriptor would return at once: with bytes, the end or an error.
func Readable(fd uintptr) bool {
	var b [1]byte
	_, errno := call(unix.SYS_RECVFROM, fd, b[:], unix.MSG_PEEK)
	return errno != unix.EAGAIN
}

func (t *transfer) run(p []byte, op string, whenReady func(func(uintptr) bool) error) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes, t.count, t.errno = p, 0, 0
	err := whenReady(t.step)
	t.bytes = nil
	if err == nil && t.errno != 0 {
		err = &net.OpError{Op: op, Net: "tcp", Err: os.NewSyscallError(op, t.errno)}
	}
	return t.count, err
}

func (t *transfer) receive(fd uintptr) (done bool) {
	t.count, t.errno = call(unix.SYS_RECVFROM, fd, t.bytes, 0)
	return t.errno != unix.EAGAIN
}

func (t *transfer) send(fd uintptr) (done bool) {
	for t.errno = 0; t.count < len(t.bytes) && t.errno == 0; {
		var n int
		n, t.errno = call(unix.SYS_SENDTO, fd, t.bytes[t.count:], unix.MSG_NOSIGNAL)
		t.count += n
	}
	return t.errno != unix.EAGAIN
}

func call(trap, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}
