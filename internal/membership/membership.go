// Package membership is a node's side of the node protocol: it registers, sends numbered heartbeats that carry only
// what has changed, and repeats each change until it is acknowledged. With no controller of ours, it sends a small
// heartbeat now and then and nothing else.
//
// A Session is safe for concurrent use, and stores nothing: a new agent registers with what it has adopted.
package membership

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	// answerPatience is how long changes gather behind a heartbeat that has no answer yet.
	answerPatience = time.Second
	// lapseAfter ends a session in which nothing is answered.
	lapseAfter    = 15 * time.Second
	probeInterval = 5 * time.Second
	// wholeInterval is how soon a mistake on either side is put right.
	wholeInterval = time.Minute
	// startingDelay lets a quick start be told once, when it is over, and keeps the telling out of its way.
	startingDelay = 25 * time.Millisecond
	maxExits      = 256
)

// Config is all required.
type Config struct {
	ID     string
	Facts  protocol.NodeFacts
	Status func() protocol.NodeStatus
	Apply  func(protocol.NodeLimits) // is called when they change
	Send   func(subject string, message any)
	Log    *slog.Logger
}

// Session is one agent's standing with whichever controller leads.
type Session struct {
	config  Config
	boot    string
	wake    chan struct{}
	sending sync.Mutex // keeps heartbeats in the order of their numbers

	mu        sync.Mutex
	instances map[string]protocol.InstanceStatus
	changed   map[string]uint64 // the first heartbeat to have each instance's last change; kept only within a session
	exits     []protocol.NodeExit
	newsDue   time.Time // when what has changed must be sent; zero if nothing has

	number       uint64 // of the last heartbeat
	base         uint64 // of the last one that was answered, or of the registration; 0 with no session
	registration uint64
	answered     uint64
	mustRegister bool
	invited      bool                // a controller has asked for the registration
	answer       protocol.NodeAnswer // the last

	sentAt, wholeAt, heardAt time.Time
}

// New makes a session that registers when it first sends.
func New(config Config) *Session {
	return &Session{
		config: config, boot: rand.Text()[:8], wake: make(chan struct{}, 1), mustRegister: true,
		instances: map[string]protocol.InstanceStatus{}, changed: map[string]uint64{},
	}
}

// Note takes an instance's new state.
func (s *Session) Note(status protocol.InstanceStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[status.ID] = status
	if status.State == protocol.Starting {
		s.noteChange(status.ID, startingDelay)
	} else {
		s.noteChange(status.ID, 0)
	}
}

// NoteCrash is Note for a crash that has just happened. It is told until it is acknowledged, even after Drop.
func (s *Session) NoteCrash(status protocol.InstanceStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[status.ID] = status
	s.exits = append(s.exits[max(0, len(s.exits)-maxExits+1):], protocol.NodeExit{InstanceStatus: status, First: s.number + 1})
	s.noteChange(status.ID, 0)
}

// Drop takes an instance off the list.
func (s *Session) Drop(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.instances, id)
	s.noteChange(id, 0)
}

func (s *Session) noteChange(id string, delay time.Duration) {
	if s.base != 0 {
		s.changed[id] = s.number + 1
		s.touch(delay)
	}
}

// Touch says that the status has changed.
func (s *Session) Touch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.touch(0)
}

func (s *Session) touch(delay time.Duration) {
	if due := time.Now().Add(delay); s.newsDue.IsZero() || due.Before(s.newsDue) {
		s.newsDue = due
		wait.Nudge(s.wake)
	}
}

// Header is for the original protocol's adverts and heartbeats. It marks them while a controller has no need of them.
func (s *Session) Header() nats.Header {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered() {
		return nil
	}
	return nats.Header{protocol.HeaderRegistered: {"true"}}
}

// registered says whether a controller answers.
func (s *Session) registered() bool { return s.base != 0 && s.answered >= s.registration }

// Lag is how long the original protocol's whole lists may wait after a change. While a controller has each change at
// once anyway, it grows with the list, so that a burst of starts does not cost the square of their number.
func (s *Session) Lag() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered() {
		return 0
	}
	return time.Duration(1+len(s.instances)) * 40 * time.Millisecond
}

// Answer takes a message from SubjectNodeAnswer.
func (s *Session) Answer(answer protocol.NodeAnswer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answer.Number > s.number || answer.Number < max(s.registration, s.answered) {
		return // it is for an earlier agent, or has been overtaken
	}
	defer wait.Nudge(s.wake)
	if answer.Resync {
		s.mustRegister, s.invited = true, true
		return
	}
	if s.base == 0 {
		return
	}
	if answer.NodeLimits != s.answer.NodeLimits {
		s.config.Apply(answer.NodeLimits)
		s.touch(0)
	}
	if answer.Refused != "" && answer.Refused != s.answer.Refused {
		s.config.Log.Error("the controller refuses this node, and gives it no work", "reason", answer.Refused)
	}
	s.answer, s.base, s.answered, s.heardAt = answer, answer.Number, answer.Number, time.Now()
	maps.DeleteFunc(s.changed, func(_ string, first uint64) bool { return first <= answer.Number })
	s.exits = slices.DeleteFunc(s.exits, func(exit protocol.NodeExit) bool { return exit.First <= answer.Number })
}

// Run sends until the context ends.
func (s *Session) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-timer.C:
		}
		if time.Until(s.due()) <= 0 {
			s.Beat()
		}
		timer.Reset(time.Until(s.due()))
	}
}

func (s *Session) due() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.mustRegister:
		return time.Time{}
	case s.base == 0:
		return s.sentAt.Add(probeInterval)
	case s.answered < s.number:
		return s.sentAt.Add(answerPatience)
	case !s.newsDue.IsZero():
		return s.newsDue
	}
	return s.sentAt.Add(s.answer.Pause())
}

// Greet is for when a controller may have appeared. It sends at once, and registers unless one has answered.
func (s *Session) Greet() {
	s.mu.Lock()
	s.mustRegister = s.mustRegister || !s.registered() && !s.invited
	s.mu.Unlock()
	s.Beat()
	wait.Nudge(s.wake)
}

// Beat sends a heartbeat now.
func (s *Session) Beat() {
	s.sending.Lock()
	defer s.sending.Unlock()
	beat, registers := s.next()
	// The room is read after the changes, so it never leaves out an instance that they list.
	beat.Boot, beat.NodeStatus = s.boot, s.config.Status()
	if registers {
		s.config.Send(protocol.SubjectNodeRegister(s.config.ID), protocol.NodeRegistration{NodeFacts: s.config.Facts, NodeHeartbeat: beat})
	} else {
		s.config.Send(protocol.SubjectNodeHeartbeat(s.config.ID), beat)
	}
}

func (s *Session) next() (beat protocol.NodeHeartbeat, registers bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.number++
	s.sentAt, s.newsDue = time.Now(), time.Time{}
	switch registers, s.mustRegister = s.mustRegister, false; {
	case registers:
		s.base, s.registration, s.heardAt = s.number, s.number, s.sentAt
		clear(s.changed)
	case time.Since(s.heardAt) > lapseAfter:
		s.base, s.invited = 0, false
		clear(s.changed)
		return protocol.NodeHeartbeat{Number: s.number}, false
	}
	beat = protocol.NodeHeartbeat{Number: s.number, Base: s.base, Limits: s.answer.NodeLimits, Exits: slices.Clone(s.exits)}
	if registers || time.Since(s.wholeAt) >= wholeInterval {
		s.wholeAt, beat.Whole, beat.Instances = s.sentAt, true, slices.Collect(maps.Values(s.instances))
		return beat, registers
	}
	for id := range s.changed {
		if status, listed := s.instances[id]; listed {
			beat.Instances = append(beat.Instances, status)
		} else {
			beat.Gone = append(beat.Gone, id)
		}
	}
	return beat, false
}
