package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/natsd"
	"dea/internal/wait"
)

// The store's folders in the data folder. One that was made alone and is started in a cluster gets deleted, so they are two.
const (
	SingleDir  = "nats"
	replicaDir = "nats-replica"
)

const (
	// subjectGrown is answered, among the replicas, by each controller that knows them to be the real store.
	subjectGrown = "cluster.grown"
	askInterval  = 100 * time.Millisecond
	longestPause = time.Minute

	growthWait, quorumWait = 30 * time.Second, 2 * time.Second
)

// servers are a controller's NATS servers. Both run only while the store is copied.
type servers struct {
	*Machine
	single, replica *natsd.Server
}

// openStore starts the server that the machine's state calls for, if any, and sees to the growth from then on.
func (m *Machine) openStore() (err error) {
	n := &servers{Machine: m}
	switch s := m.state.Load(); {
	case s.Grown:
		if err = n.startReplica(); err == nil {
			err = n.serveReplica()
		}
	case s.Founder:
		n.single, err = n.start(SingleDir, nil)
		m.door.Lead(n.single)
	}
	m.background.Go(func() {
		defer n.close()
		if err == nil && !m.state.Load().Grown {
			if err := n.grow(); err != nil && m.life.Err() == nil {
				m.fail(err)
			}
		}
		<-m.life.Done()
	})
	return err
}

func (n *servers) start(dir string, routes *natsd.Routes) (*natsd.Server, error) {
	return natsd.Start(natsd.Config{
		Addr: Loopback(0), Dir: filepath.Join(n.cfg.Dir, dir), Admit: n.admit, Routes: routes,
		BusPassword: n.cfg.BusPassword, StorePassword: n.cfg.StorePassword,
	}, n.cfg.Log)
}

func (n *servers) startReplica() (err error) {
	roster := n.Roster()
	routes := &natsd.Routes{
		Name: fmt.Sprint("controller-", n.self.Seat), Listen: netip.AddrPortFrom(n.self.Address, roster.Ports.Routes()), TLS: n.own.Clone(),
	}
	routes.TLS.ClientAuth, routes.TLS.ClientCAs = tls.RequireAndVerifyClientCert, routes.TLS.RootCAs
	routes.TLS.VerifyConnection = n.checkSeated
	for _, addr := range roster.Controllers(roster.Ports.Routes()) {
		routes.All = append(routes.All, netip.MustParseAddrPort(addr))
	}
	n.replica, err = n.start(replicaDir, routes)
	return err
}

// checkSeated keeps a controller that was replaced from coming back under its successor's name.
func (m *Machine) checkSeated(route tls.ConnectionState) error {
	for _, member := range m.Roster().Members {
		if member.Seat != 0 && route.PeerCertificates[0].VerifyHostname(member.Address.String()) == nil {
			return nil
		}
	}
	return errors.New("the peer is not one of the cluster's controllers")
}

func (n *servers) close() {
	n.door.Lead(nil)
	for _, server := range []*natsd.Server{n.single, n.replica} {
		if server != nil {
			server.Close()
		}
	}
}

// grow waits for the third controller. Then the founder copies its store, and the others wait to hear that it has.
func (n *servers) grow() error {
	for len(n.Roster().Controllers(0)) < Seats {
		if !wait.Sleep(n.life, askInterval) {
			return errClosed
		}
	}
	if err := n.startReplica(); err != nil {
		return err
	}
	replicas, err := n.replica.Connect(natsd.Store, "growth", n.cfg.Log)
	if err != nil {
		return err
	}
	defer replicas.Close()
	if n.single != nil {
		err = n.moveStore(replicas.Conn)
	} else if err = n.awaitMove(replicas.Conn); err == nil {
		err = n.markGrown()
	}
	if err != nil {
		return err
	}
	return n.serveReplica()
}

func (n *servers) markGrown() error { return n.change(func(s *state) { s.Grown = true }) }

func (n *servers) awaitMove(replicas *nats.Conn) error {
	for wait.Sleep(n.life, askInterval) {
		if _, err := replicas.Request(subjectGrown, nil, time.Second); err == nil {
			return nil
		}
	}
	return errClosed
}

// moveStore tries until it has succeeded. Between tries, and after a kill, the single store serves as before.
func (n *servers) moveStore(replicas *nats.Conn) error {
	n.cfg.Log.Info("three controllers have joined; the store is copied to three replicas once all are up")
	for pause := time.Second; ; pause = min(2*pause, longestPause) {
		if err := awaitReplicas(n.life, replicas); err != nil {
			return err
		}
		// Restarted with nobody led to it, the store has every write that it acknowledged, and takes no more.
		n.cfg.Log.Info("the store is closed for the copy; apps serve on")
		began := time.Now()
		n.door.Lead(nil)
		n.single.Close()
		var err error
		if n.single, err = n.start(SingleDir, nil); err != nil {
			return err
		}
		if err = n.copySingle(replicas); err == nil {
			// After a failure here the file may say either, so neither store may serve until a restart has read it.
			if err := n.markGrown(); err != nil {
				return err
			}
			n.cfg.Log.Info("the store has three replicas", "duration", time.Since(began))
			n.single.Close()
			n.single = nil
			return nil
		}
		n.door.Lead(n.single)
		if n.life.Err() == nil {
			n.cfg.Log.Error("the store was not copied, and serves from this machine as before", "error", err, "next_try_in", pause)
		}
		if !wait.Sleep(n.life, pause) {
			return errClosed
		}
	}
}

func (n *servers) copySingle(replicas *nats.Conn) error {
	single, err := n.single.Connect(natsd.Store, "growth", n.cfg.Log)
	if err != nil {
		return err
	}
	defer single.Close()
	return copyStreams(n.life, single.Conn, replicas)
}

func (n *servers) serveReplica() error {
	if err := os.RemoveAll(filepath.Join(n.cfg.Dir, SingleDir)); err != nil {
		return fmt.Errorf("remove the store that was copied: %w", err)
	}
	n.door.Lead(n.replica)
	n.mu.Lock()
	for _, conn := range n.conns {
		_ = conn.ForceReconnect() // fails only on a closed connection
	}
	n.mu.Unlock()
	witness, err := n.Connect(natsd.Store, "growth", n.cfg.Log)
	if err != nil {
		return err
	}
	_, err = witness.Subscribe(subjectGrown, func(question *nats.Msg) {
		_ = question.Respond(nil) // it is asked again
	})
	close(n.grown)
	return err
}

// Patiently runs a part that needs the store. The third controller's is ready once the store is replicated. But the
// machines that either needs may be yet to start, so it is not waited for long.
func (m *Machine) Patiently(run func(context.Context, func()) error) func(context.Context, func()) error {
	return func(ctx context.Context, ready func()) error {
		ready = sync.OnceFunc(ready)
		m.growthAwaited.Do(func() { m.awaitGrowth(ctx) })
		defer time.AfterFunc(quorumWait, ready).Stop()
		return run(ctx, ready)
	}
}

func (m *Machine) awaitGrowth(ctx context.Context) {
	if m.cfg.Token == nil || len(m.Roster().Controllers(0)) < Seats {
		return
	}
	select {
	case <-m.grown:
	case <-time.After(growthWait):
		m.cfg.Log.Warn("the store is not replicated yet; the first machine's log says when it is")
	case <-ctx.Done():
	}
}
