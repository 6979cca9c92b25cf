// Package failover reaches whichever of a cluster's controllers answers. It builds on every platform.
package failover

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// headStart is how long one address is tried alone. A machine that is off refuses nothing: it is just silent.
	headStart = 250 * time.Millisecond
	dialLimit = 10 * time.Second
)

// Dialer begins with the address that answered last. It is safe for concurrent use.
type Dialer struct {
	TLS  *tls.Config
	last atomic.Value // a string
}

// Dial returns the first connection whose handshake succeeds.
func (d *Dialer) Dial(ctx context.Context, addrs []string) (*tls.Conn, error) {
	if len(addrs) == 0 {
		return nil, errors.New("no controller is known")
	}
	last, _ := d.last.Load().(string)
	first := max(slices.Index(addrs, last), 0)
	ctx, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()

	type outcome struct {
		addr string
		conn net.Conn
		err  error
	}
	outcomes, over := make(chan outcome), make(chan struct{})
	defer close(over)
	try := func(addr string) {
		conn, err := (&tls.Dialer{Config: d.TLS}).DialContext(ctx, "tcp", addr)
		select {
		case outcomes <- outcome{addr, conn, err}:
		case <-over:
			if err == nil {
				conn.Close()
			}
		}
	}
	var failures []error
	for begun := 0; len(failures) < len(addrs); {
		var next <-chan time.Time
		if begun < len(addrs) {
			go try(addrs[(first+begun)%len(addrs)])
			begun, next = begun+1, time.After(headStart)
		}
		select {
		case <-next:
		case o := <-outcomes:
			if o.err == nil {
				d.last.Store(o.addr)
				return o.conn.(*tls.Conn), nil
			}
			failures = append(failures, o.err)
		}
	}
	return nil, errors.Join(failures...)
}
