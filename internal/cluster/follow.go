package cluster

import (
	"context"
	"errors"
	"time"

	"dea/internal/bus"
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

func (m *Machine) follow() error {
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

// checkIn gets the roster from the leader.
func (m *Machine) checkIn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	s := m.state.Load()
	welcome, err := apply(ctx, m.dialer, s.Roster.Controllers(s.Roster.Ports.API), Application{ID: s.ID, Secret: s.Secret, Address: s.Address})
	if err == nil {
		m.Adopt(welcome.Roster)
	}
	return err
}
