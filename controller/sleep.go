package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
)

// An idle app first turns drowsy: routers hold its new requests, while its instances still run. It falls asleep only
// once every router has said, after that, that it has none open. So no request meets an instance that is being stopped.

const (
	maxSleepAfter = 365 * 24 * time.Hour
	wakesAtOnce   = 256
)

var errStirred = errors.New("the app is no longer idle")

func (s state) isDrowsy() bool { return !s.drowsy.IsZero() }
func (s state) asleep() bool   { return !s.record.Asleep.IsZero() }

func (s *state) markAwake() { s.drowsy, s.record.Asleep = time.Time{}, time.Time{} }

// sleep is what the routers are told.
func (s state) sleep() protocol.Sleep {
	if s.record.SleepAfter == 0 || s.record.Stopped || s.serving() == nil || !s.serving().has(api.ProcessWeb) || s.record.Counts.of(api.ProcessWeb) == 0 {
		return protocol.Sleep{}
	}
	return protocol.Sleep{Sleeps: true, Asleep: s.isDrowsy() || s.asleep()}
}

// wantedCounts is the counts that should run now. Only web sleeps: no request could wake a worker.
func (s state) wantedCounts() counts {
	if !s.asleep() {
		return s.record.Counts
	}
	wanted := cloneMap(s.record.Counts)
	wanted[api.ProcessWeb] = 0
	return wanted
}

// keepAwake counts as a request that is open until release.
func (l *leader) keepAwake(a *app) (release func()) {
	add := func(n int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		a.visitors, a.lastActive = a.visitors+n, time.Now()
	}
	add(1)
	return func() { add(-1) }
}

func (l *leader) noteActive(a *app) { l.keepAwake(a)() }

// wake returns once the starts are sent.
func (l *leader) wake(a *app) error {
	l.noteActive(a)
	if l.stateOf(a).isDrowsy() {
		l.updateUnstored(a, func(s *state) { s.drowsy = time.Time{} })
	}
	if !l.stateOf(a).asleep() {
		return nil
	}
	// If it has only just fallen asleep, routers must first lose the instances that are being stopped.
	l.dispatch()
	l.awaitLeaving(a)
	// The request waits for no disk: the start is sent first.
	l.updateUnstored(a, (*state).markAwake)
	return l.update(a, func(*state) error { return nil })
}

// answerWakes serves the routers that hold requests.
func (l *leader) answerWakes() {
	var waking errgroup.Group
	waking.SetLimit(wakesAtOnce)
	defer func() { _ = waking.Wait() }() // none fails
	questions, unsubscribe := l.listen(protocol.SubjectWake)
	defer unsubscribe()
	answer := bus.Handler(l.bus, func(m protocol.Wake, reply string) {
		if a := l.appByID(m.App); a != nil {
			l.logUnstored(a, l.wake(a))
			report := l.scheduler.Report(a.id)
			l.bus.Send(reply, protocol.WakeAnswer{Failed: !report.Busy && !hasWeb(report, protocol.Starting, protocol.Running)})
		}
	})
	for {
		select {
		case <-l.ctx.Done():
			return
		case question := <-questions:
			waking.Go(func() error { answer(question); return nil })
		}
	}
}

// listen gives a channel that stays empty if the connection has been closed, which ends the term anyway.
func (l *leader) listen(subject string) (_ <-chan *nats.Msg, unsubscribe func()) {
	messages := make(chan *nats.Msg, inboxSize)
	intake, stop := l.bus.Feed(messages)
	subscription, err := l.bus.ChanSubscribe(subject, intake)
	if err != nil {
		stop()
		l.log.Error("not subscribed", "subject", subject, "error", err)
		return nil, func() {}
	}
	return messages, func() {
		_ = subscription.Unsubscribe() // fails only on a closed connection
		stop()
	}
}

func hasWeb(report scheduler.Report, states ...protocol.State) bool {
	return slices.ContainsFunc(report.Instances, func(in scheduler.Instance) bool {
		return in.Process == api.ProcessWeb && slices.Contains(states, protocol.State(in.State))
	})
}

func (l *leader) logUnstored(a *app, err error) {
	if err != nil && !errors.Is(err, errStirred) && !errors.Is(err, context.Canceled) && !l.stateOf(a).deleted {
		l.log.Error("whether the app sleeps was not stored", "app", a.name, "error", err)
	}
}

// tendSleep takes an app one step toward sleep, or back. Every router has answered a question that was asked at asOf.
func (l *leader) tendSleep(a *app, asOf time.Time, called bool) {
	l.mu.Lock()
	now, lastActive, inUse := a.state, a.lastActive, a.visitors > 0 || len(a.operations) > 0
	l.mu.Unlock()
	unwakeable := called || len(now.record.Routes) == 0 // what reaches it passes no router
	switch {
	case !now.sleep().Sleeps, now.asleep() && !unwakeable:
	// An app that cannot start stays awake, so that its back-off holds and its owner sees the failure.
	case unwakeable, inUse, lastActive.IsZero(), !hasWeb(l.scheduler.Report(a.id), protocol.Running):
		l.logUnstored(a, l.wake(a))
	// A node that is unhealthy or drained goes on serving an app, but would not start it again.
	case asOf.Sub(lastActive) < time.Duration(now.record.SleepAfter)*time.Second, !l.scheduler.HasNodeFor(a.id, api.ProcessWeb):
		if now.isDrowsy() {
			l.logUnstored(a, l.wake(a))
		}
	case !now.isDrowsy():
		l.updateUnstored(a, func(s *state) { s.drowsy = time.Now() })
	case asOf.After(now.drowsy):
		l.logUnstored(a, l.update(a, func(s *state) error {
			if !s.isDrowsy() || s.trial != nil {
				return errStirred
			}
			s.drowsy, s.record.Asleep = time.Time{}, time.Now().UTC()
			return nil
		}))
	}
}

// setSleepAfter does nothing for nil. The caller has the app's turn.
func (op *operation) setSleepAfter(process string, seconds *int) error {
	switch {
	case seconds == nil:
		return nil
	case process != api.ProcessWeb:
		return invalidf("only the web process can sleep, since no request could wake %s; leave out --process", process)
	case *seconds < 0 || *seconds > int(maxSleepAfter.Seconds()):
		return invalidf("the time before sleep must be from 1 second to 365 days, or 0 for never")
	case *seconds == op.stateOf(op.app).record.SleepAfter:
		return nil
	}
	if *seconds == 0 && op.stateOf(op.app).sleep().Asleep {
		// Routers must go on holding requests until it is up. A crash is no reason to keep the setting.
		if err := op.wake(op.app); err != nil {
			return err
		}
		_, _ = op.awaitInstances(nil, stallLimit)
	}
	op.noteActive(op.app)
	err := op.update(op.app, func(s *state) error {
		if s.record.SleepAfter = *seconds; *seconds == 0 {
			s.markAwake()
		}
		return nil
	})
	switch {
	case err != nil:
	case *seconds == 0:
		op.record(op.app, "scaled", "web no longer sleeps")
	default:
		op.record(op.app, "scaled", "web now sleeps after %s without a request", time.Duration(*seconds)*time.Second)
	}
	return err
}
