package cluster

import (
	"context"
	"errors"
	"time"

	"dea/internal/bus"
	"dea/internal/protocol"
)

const (
	// subjectRoster carries only the version, so that a large cluster can be told often.
	subjectRoster = "cluster.roster"
	// AnnounceInterval is how often the leader should call Announce.
	AnnounceInterval = 2 * time.Second
	// silenceLimit without that word, a machine asks whether it still belongs.
	silenceLimit = 2 * AnnounceInterval
)

type announcement struct {
	Version int64 `json:"version"`
}

// Announce tells every machine which roster the leader has. Those with an older one ask for it.
func (m *Machine) Announce() { m.bus.Send(subjectRoster, announcement{m.Roster().Version}) }

func subjectUp(id string) string { return "dea." + id + ".up" }

// IsUp says whether a machine is connected to NATS.
func (m *Machine) IsUp(id string) bool {
	_, err := m.bus.Request(subjectUp(id), nil, time.Second)
	return err == nil
}

func (m *Machine) follow() error {
	if _, err := bus.Subscribe(m.bus, subjectUp(m.self.ID), func(_ protocol.Empty, reply string) { m.bus.Send(reply, protocol.Empty{}) }); err != nil {
		return err
	}
	heard := make(chan int64, 16)
	_, err := bus.Subscribe(m.bus, subjectRoster, func(a announcement, _ string) {
		select {
		case heard <- a.Version:
		default: // it is repeated
		}
	})
	m.background.Go(func() {
		for {
			select {
			case <-m.life.Done():
				return
			case version := <-heard:
				if version <= m.Roster().Version {
					continue
				}
			case <-time.After(silenceLimit):
			}
			// Any other failure means that no controller leads or can be reached, which the parts report.
			if err := m.checkIn(m.life); errors.Is(err, ErrRevoked) {
				m.fail(err)
				return
			}
		}
	})
	return err
}

// checkIn gets the roster from the leader. It asks each controller in turn, since one that answers may know of none.
func (m *Machine) checkIn(ctx context.Context) (err error) {
	for _, controller := range m.Roster().Controllers(m.Roster().Ports.API) {
		if err = m.checkInAt(ctx, controller); err == nil || errors.Is(err, ErrRevoked) {
			break
		}
	}
	return err
}

func (m *Machine) checkInAt(ctx context.Context, controller string) error {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	s := m.state.Load()
	welcome, err := apply(ctx, m.dialer, []string{controller}, Application{ID: s.ID, Secret: s.Secret, Address: s.Address})
	if err == nil {
		m.Adopt(welcome.Roster)
	} else if errors.Is(err, ErrRevoked) {
		err = errors.Join(err, m.change(func(s *state) { s.Roster = s.Roster.Without(s.ID) }))
	}
	return err
}
