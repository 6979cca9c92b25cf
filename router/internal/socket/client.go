package socket

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// longAgo is after the deadlines that are set only to end a read, and before all others.
var longAgo = time.Unix(1<<20, 0)

// Client is a client's connection, for net/http to serve. For each request net/http moves the read deadline five
// times, and starts a read whose only use is to see the client leave. A Client makes both nearly free.
type Client struct {
	Conn
	pauses   Pauses
	answered atomic.Bool // since the last read

	mu        sync.Mutex
	unhushed  sync.Cond
	hushed    bool
	readers   int
	deadline  time.Time // for reads
	armed     time.Time // the deadline that the socket has; during a read it is never the later one
	diversion *Diversion
}

// Pauses are where a busy server does well to let other goroutines run. Either may be nil.
type Pauses struct {
	// AfterAnswer comes before a read that follows a write. At once, it would find nothing; a little later it often
	// finds the next request, which saves a system call and a wait.
	AfterAnswer func()
	// BeforeWrite lets net/http's HTTP/2 server queue other streams' frames, which then go out in one write.
	BeforeWrite func()
}

// NewClient wraps an accepted connection.
func NewClient(tcp *net.TCPConn, pauses Pauses) *Client {
	c := &Client{pauses: pauses}
	c.Take(tcp)
	c.unhushed.L = &c.mu
	return c
}

type clientKey struct{}

// WithClient is an http.Server's ConnContext. The connection may be TLS over a Client.
func WithClient(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(interface{ NetConn() net.Conn }); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, clientKey{}, c)
}

// ClientOf returns the connection of a request whose server has WithClient.
func ClientOf(ctx context.Context) *Client { return ctx.Value(clientKey{}).(*Client) }

// Hush keeps reads that begin from now on off the socket, until Listen, Close or a read deadline. The server must
// have an IdleTimeout: if net/http has no read under way when a request ends, only that deadline ends the hush.
func (c *Client) Hush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hushed = true
}

// Listen undoes Hush.
func (c *Client) Listen() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listenLocked()
}

func (c *Client) listenLocked() {
	c.hushed = false
	c.unhushed.Broadcast()
}

func (c *Client) Read(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.hushed {
		c.unhushed.Wait()
	}
	if !c.deadline.IsZero() && c.deadline.Before(longAgo) {
		return 0, os.ErrDeadlineExceeded
	}
	c.armIfSooner()
	for {
		diversion := c.diversion
		c.readers++
		c.mu.Unlock()
		if c.answered.Swap(false) && c.pauses.AfterAnswer != nil {
			c.pauses.AfterAnswer()
		}
		if diversion.takes(p) {
			n, err = diversion.fill(len(p))
		} else {
			n, err = c.Conn.Read(p)
		}
		c.mu.Lock()
		c.readers--
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) || !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
			return n, err
		}
		c.arm() // what passed was a deadline that has since been put off
	}
}

func (c *Client) Write(p []byte) (int, error) {
	if c.pauses.BeforeWrite != nil {
		c.pauses.BeforeWrite()
	}
	c.answered.Store(true)
	return c.Conn.Write(p)
}

// SetReadDeadline only takes note, unless a read is under way.
func (c *Client) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = deadline
	if c.hushed && !deadline.IsZero() {
		c.listenLocked()
	}
	if c.readers > 0 {
		c.armIfSooner()
	}
	return nil
}

// SetDeadline sets both deadlines.
func (c *Client) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}

// Close also ends a read that is hushed.
func (c *Client) Close() error {
	defer c.Listen()
	return c.Conn.Close()
}

func (c *Client) armIfSooner() {
	if !c.deadline.IsZero() && (c.armed.IsZero() || c.deadline.Before(c.armed)) {
		c.arm()
	}
}

func (c *Client) arm() {
	c.armed = c.deadline
	_ = c.Conn.SetReadDeadline(c.armed) // fails only on a closed socket, and then so does the read
}
