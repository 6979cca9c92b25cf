package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"dea/internal/listen"
	"dea/internal/wait"
)

const handshakeLimit = 10 * time.Second

// Loopback is where a machine's own parts and clients find one of the cluster's ports.
func Loopback(port uint16) string {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port).String()
}

// listen opens, on a controller, the TLS side of what its parts serve on loopback. On a worker it opens the loopback
// side of what the controllers serve.
func (m *Machine) listen() (err error) {
	ports := m.Roster().Ports
	if err := m.accept(Loopback(ports.NATS), "--nats", func(client net.Conn) { m.carry(client, nearestServer{m}.InProcessConn) }); err != nil {
		return err
	}
	if !m.IsController() {
		toController := func(port uint16) func(net.Conn) {
			return func(client net.Conn) { m.carry(client, func() (net.Conn, error) { return m.dialController(port) }) }
		}
		return errors.Join(
			m.accept(Loopback(ports.API), "--api", toController(ports.API)),
			m.accept(Loopback(ports.Registry), "--registry", toController(ports.Registry)))
	}
	if m.own, err = m.Authority().issue(m.self.Address); err != nil {
		return fmt.Errorf("make this controller's certificate: %w", err)
	}
	outside := func(port uint16) string { return netip.AddrPortFrom(m.self.Address, port).String() }
	return errors.Join(
		m.accept(outside(ports.API), "--api", m.unwrapTo(ports.API)),
		m.accept(outside(ports.Registry), "--registry", m.unwrapTo(ports.Registry)),
		m.accept(outside(ports.NATS), "--nats", func(client net.Conn) { m.door.Host(m.life, tls.Server(client, m.own)) }))
}

func (m *Machine) accept(addr, setting string, serve func(net.Conn)) error {
	listener, err := listen.TCP(addr, setting)
	if err == nil {
		m.serve(listener, serve)
	}
	return err
}

func (m *Machine) serve(listener net.Listener, serve func(net.Conn)) {
	context.AfterFunc(m.life, func() { listener.Close() })
	m.background.Go(func() {
		for m.life.Err() == nil {
			client, err := listener.Accept()
			if err != nil { // out of descriptors, or closed
				wait.Sleep(m.life, retryInterval)
				continue
			}
			m.background.Go(func() {
				defer client.Close()
				defer context.AfterFunc(m.life, func() { client.Close() })()
				serve(client)
			})
		}
	})
}

// unwrapTo shakes hands only once the part has answered, so that a client passes over a controller that is not serving.
func (m *Machine) unwrapTo(port uint16) func(net.Conn) {
	return func(raw net.Conn) {
		client := tls.Server(raw, m.own)
		m.carry(client, func() (net.Conn, error) {
			ctx, cancel := context.WithTimeout(m.life, handshakeLimit)
			defer cancel()
			part, err := new(net.Dialer).DialContext(ctx, "tcp4", Loopback(port))
			if err != nil {
				return nil, err
			}
			if err := client.HandshakeContext(ctx); err != nil {
				part.Close()
				return nil, err
			}
			return part, nil
		})
	}
}

// carry copies both ways until the server has finished. A failure shows as a closed connection.
func (m *Machine) carry(client net.Conn, dial func() (net.Conn, error)) {
	server, err := dial()
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(m.life, func() { server.Close() })()
	var requests sync.WaitGroup
	requests.Go(func() { pour(server, client) })
	pour(client, server)
	// Closing on unread bytes would reset the connection, and could take the end of the answer with it.
	_ = client.SetReadDeadline(time.Now().Add(time.Second))
	requests.Wait()
}

// pour passes the end of the bytes on too.
func pour(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if half, ok := to.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil || err != nil && !errors.Is(err, net.ErrClosed) {
		to.Close()
	}
}
