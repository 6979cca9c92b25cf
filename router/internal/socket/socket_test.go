package socket

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"dea/internal/testbed"
)

func connect(t *testing.T) (*Client, *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testbed.Must(t, err)
	defer listener.Close()
	peer, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	testbed.Must(t, err)
	accepted, err := listener.AcceptTCP()
	testbed.Must(t, err)
	client := NewClient(accepted, Pauses{})
	t.Cleanup(func() { _, _ = client.Close(), peer.Close() })
	return client, peer
}

func startRead(c *Client) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := c.Read(make([]byte, 1))
		ended <- err
	}()
	return ended
}

func wantWaiting(t *testing.T, ended <-chan error) {
	t.Helper()
	select {
	case err := <-ended:
		t.Fatalf("the read ended early, with %v", err)
	case <-time.After(100 * time.Millisecond):
	}
}

func wantEnd(t *testing.T, ended <-chan error, wanted error) {
	t.Helper()
	select {
	case err := <-ended:
		if !errors.Is(err, wanted) {
			t.Fatalf("the read ended with %v, want %v", err, wanted)
		}
	case <-time.After(testbed.Patience):
		t.Fatalf("the read goes on, want %v", wanted)
	}
}

func TestOnlyTheLatestDeadlineCounts(t *testing.T) {
	t.Parallel()
	c, _ := connect(t)
	for _, later := range []time.Time{{}, time.Now().Add(time.Hour)} {
		_ = c.SetReadDeadline(time.Now().Add(time.Millisecond))
		wantEnd(t, startRead(c), os.ErrDeadlineExceeded)
		_ = c.SetReadDeadline(later)
		ended := startRead(c)
		wantWaiting(t, ended)
		_ = c.SetReadDeadline(time.Now().Add(time.Millisecond))
		wantEnd(t, ended, os.ErrDeadlineExceeded)
	}
}

func TestWhatEndsAHush(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		act  func(*Client)
		ends error
	}{
		"Listen":          {(*Client).Listen, nil},
		"Close":           {func(c *Client) { c.Close() }, net.ErrClosed},
		"a deadline":      {func(c *Client) { _ = c.SetReadDeadline(time.Now().Add(time.Hour)) }, nil},
		"a past deadline": {func(c *Client) { _ = c.SetDeadline(time.Unix(1, 0)) }, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, peer := connect(t)
			_, _ = peer.Write([]byte("x"))
			client.Hush()
			_ = client.SetReadDeadline(time.Time{})
			ended := startRead(client)
			wantWaiting(t, ended)
			c.act(client)
			wantEnd(t, ended, c.ends)
		})
	}
}

func TestAWriteLargerThanTheKernelsBufferArrivesWhole(t *testing.T) {
	t.Parallel()
	c, peer := connect(t)
	sent := bytes.Repeat([]byte("0123456"), 2<<20)
	go func() {
		_, _ = c.Write(sent)
		c.Close()
	}()
	if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes came, and then %v", len(got), len(sent), err)
	}
}

func TestAnEndIsToldFromAReset(t *testing.T) {
	t.Parallel()
	for linger, wanted := range map[int]error{-1: io.EOF, 0: syscall.ECONNRESET} {
		c, peer := connect(t)
		testbed.Must(t, errors.Join(peer.SetLinger(linger), peer.Close()))
		wantEnd(t, startRead(c), wanted)
	}
}

func TestADiversionTakesOnlyReadsIntoItsBuffer(t *testing.T) {
	t.Parallel()
	c, peer := connect(t)
	toApp, app := connect(t)
	_, _ = peer.Write([]byte("bodynext"))
	peer.Close()
	buffer, other := make([]byte, 4096), make([]byte, 4)
	d := c.Divert(buffer)
	defer d.End()

	if n, err := c.Read(buffer[:4]); n != 4 || !d.Holds() || buffer[0] != 0 {
		t.Fatalf("a diverted read gave %q, %v", buffer[:n], err)
	}
	testbed.Must(t, d.Drain(&toApp.Conn))
	toApp.Close()
	if got, err := io.ReadAll(app); string(got) != "body" {
		t.Errorf("the app got %q, %v", got, err)
	}
	if _, err := c.Read(other); string(other) != "next" || d.Holds() {
		t.Errorf("another read gave %q, %v", other, err)
	}
	if _, err := c.Read(buffer); !errors.Is(err, io.EOF) {
		t.Errorf("the end came as %v", err)
	}
}
