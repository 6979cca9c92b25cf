package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	retryInterval = 250 * time.Millisecond
	// storeUser before a controller's id asks for the store's account.
	storeUser = "store-"
)

func inboxOf(id string) string { return "_INBOX." + id }

// workerLimits is all that an agent and a router say and hear.
func workerLimits(id string) *natsd.Limits {
	const routers = "router.*"
	return &natsd.Limits{
		Own: []string{inboxOf(id) + ".", "dea." + id + ".", "staging." + id + "."},
		Subscribe: []string{
			routers, subjectRoster,
			protocol.SubjectStop, protocol.SubjectUpdate, protocol.SubjectPeers, protocol.SubjectFindDroplet, protocol.SubjectDiscover,
			protocol.SubjectStatus, protocol.SubjectDropletStatus, protocol.SubjectLocate, protocol.SubjectEndpointsLocate,
			protocol.SubjectHealthManager, protocol.SubjectComponentDiscover,
			protocol.SubjectStaging, protocol.SubjectStagingStop, protocol.SubjectStagingLocate,
		},
		Publish: []string{
			"node." + id + ".>", routers,
			"_INBOX.>", // answers. Nobody else's inbox can be read or guessed
			protocol.SubjectHello, protocol.SubjectAdvertise, protocol.SubjectStagingAdvertise, protocol.SubjectHeartbeat,
			protocol.SubjectExited, protocol.SubjectShutdown, protocol.SubjectEndpoints, protocol.SubjectComponentAnnounce,
		},
		NeverPublish: []string{protocol.SubjectExpect, protocol.SubjectForget, protocol.SubjectDoubt, protocol.SubjectActivity},
	}
}

func (m *Machine) admit(user, secret string) (natsd.Grant, bool) {
	id, wantsStore := strings.CutPrefix(user, storeUser)
	switch member, known := m.Roster().Recognize(id, secret); {
	case !known, wantsStore && member.Seat == 0:
		return natsd.Grant{}, false
	case wantsStore:
		return natsd.Grant{Account: natsd.Store}, true
	case member.Seat != 0:
		return natsd.Grant{Account: natsd.Bus}, true
	}
	return natsd.Grant{Account: natsd.Bus, Limits: workerLimits(id)}, true
}

// Access is by this machine's loopback, which leads where Connect does.
func (m *Machine) Access(account natsd.Account) bus.Access {
	s, user := m.state.Load(), m.self.ID
	if account == natsd.Store {
		user = storeUser + user
	}
	address := url.URL{Scheme: "nats", User: url.UserPassword(user, s.Secret), Host: Loopback(s.Roster.Ports.NATS)}
	return bus.Access{URL: address.String(), Inbox: inboxOf(m.self.ID)}
}

// Connect reaches this machine's NATS server if it has one, and else any controller's. Close closes the connection.
func (m *Machine) Connect(account natsd.Account, name string, log *slog.Logger) (*bus.Bus, error) {
	conn, err := m.Access(account).Connect(name, log, nats.InProcessServer(nearestServer{m}))
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns = append(m.conns, conn)
	return conn, nil
}

// nearestServer is asked at each reconnection.
type nearestServer struct{ *Machine }

func (n nearestServer) InProcessConn() (net.Conn, error) {
	if conn, err := n.door.Enter(); !errors.Is(err, natsd.ErrShut) {
		return conn, err
	}
	return n.dialController(n.Roster().Ports.NATS)
}

func (m *Machine) dialController(port uint16) (net.Conn, error) {
	conn, err := m.dialer.Dial(m.life, m.Roster().Controllers(port))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// awaitNATS lets the machines of a cluster start in any order.
func (m *Machine) awaitNATS(ctx context.Context) (*bus.Bus, error) {
	for told := false; ; told = true {
		conn, err := m.Connect(natsd.Bus, "cluster", m.cfg.Log)
		if err == nil {
			return conn, nil
		}
		if !told {
			m.cfg.Log.Warn("waiting for a controller", "at", m.Roster().Controllers(m.Roster().Ports.NATS), "error", errors.Unwrap(err))
		}
		if err := m.checkIn(ctx); errors.Is(err, ErrRevoked) {
			return nil, err
		}
		if !wait.Sleep(ctx, retryInterval) {
			return nil, context.Cause(ctx)
		}
	}
}
