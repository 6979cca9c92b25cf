// Package backend carries one client request to an app and its answer back. HTTP/1.1 runs on pooled connections,
// from the request's own goroutine, with fasthttp's header parser and spliced bodies; HTTP/2 runs on net/http's
// transport. Both heads are always written anew, so that no framing passes through.
//
// A Pool is safe for concurrent use. An Exchange belongs to its request's goroutine. Nothing is kept on disk.
package backend

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	idleLife    = 90 * time.Second
	maxIdle     = 1024
)

// ErrRetired means that the endpoint was unregistered before the request could be sent.
var ErrRetired = errors.New("the endpoint was unregistered")

// Pool holds the connections to one address.
type Pool struct {
	Addr string

	mu      sync.Mutex
	idle    []*conn // the most recently used is last
	streams *multiplexer
	retired bool
}

// Retire closes idle connections now, and busy ones when their response is done. The pool takes no more requests.
func (p *Pool) Retire() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.retired = nil, true
	p.closeUnusedStreams()
	p.mu.Unlock()
	for _, c := range idle {
		c.Close()
	}
}

// Sweep closes the idle connections that are too old, or that the app has closed.
func (p *Pool) Sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(c *conn) bool {
		if clock() < c.expires && c.isQuiet() {
			return false
		}
		c.Close()
		return true
	})
}

// take returns an idle connection, or nil.
func (p *Pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		c := p.idle[last]
		p.idle[last], p.idle = nil, p.idle[:last]
		if clock() < c.expires {
			return c
		}
		c.Close()
	}
	return nil
}

func (p *Pool) put(c *conn) {
	p.mu.Lock()
	keep := !p.retired && len(p.idle) < maxIdle
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		c.Close()
	}
}

func (p *Pool) isRetired() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.retired
}

func (p *Pool) dial(ctx context.Context) (*net.TCPConn, error) {
	if p.isRetired() {
		return nil, ErrRetired
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	c, err := dialer.DialContext(ctx, "tcp", p.Addr)
	if err != nil {
		return nil, err
	}
	// The port may have gone to another app while we dialled.
	if p.isRetired() {
		c.Close()
		return nil, ErrRetired
	}
	return c.(*net.TCPConn), nil
}

var epoch = time.Now()

// clock is monotonic, never zero, and fits in an atomic.
func clock() time.Duration { return time.Since(epoch) }
