package backend

import (
	"errors"

	"golang.org/x/sys/unix"
)

// smallRequest fits in any receiver's buffer, so a machine that is up acknowledges it however busy the app is.
const smallRequest = 16 << 10

// expectAcknowledgement has the kernel break the connection when what we send is not acknowledged in the time that a
// dial gets. Otherwise a request on an idle connection to a machine that has died would wait for a quarter of an hour.
// It must be off for an upload, since the kernel counts an app that is slow to read as silent too.
func (c *conn) expectAcknowledgement(on bool) {
	if on == c.impatient {
		return
	}
	limit := 0
	if c.impatient = on; on {
		limit = int(dialTimeout.Milliseconds())
	}
	// Both fail only on a closed connection.
	_ = c.Raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, limit) })
}

// wentUnacknowledged knows the errors with which the kernel then breaks it.
func wentUnacknowledged(err error) bool {
	return errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH)
}
