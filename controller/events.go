package controller

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/wait"
)

const keptEvents = 100

// record notes what the platform did or saw by itself.
func (l *leader) record(a *app, kind, format string, args ...any) {
	l.recordBy(&caller{}, a, kind, format, args...)
}

// record hides the leader's, so that whatever an operation does bears its caller's name.
func (op *operation) record(a *app, kind, format string, args ...any) {
	op.recordBy(op.caller, a, kind, format, args...)
}

// recordBy notes an event. It is stored a moment later, off the path of whatever caused it.
func (l *leader) recordBy(who *caller, a *app, kind, format string, args ...any) {
	event := api.Event{Time: time.Now().UTC(), Type: kind, Actor: who.name, Message: fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...))}
	l.mu.Lock()
	defer l.mu.Unlock()
	a.events = append(slices.Clone(a.events[max(0, len(a.events)-keptEvents+1):]), event)
	l.unsavedEvents[a] = true
	wait.Nudge(l.wakeEvents)
}

func (l *leader) recordCrash(crash scheduler.Crash) {
	// How the release process ended is told by its rollout.
	if a := l.appByID(crash.App); a != nil && crash.Process != api.ProcessRelease {
		l.record(a, "crashed", "%s instance %d of release %d crashed: %s", crash.Process, crash.Index, crash.Release, describeExit(crash.Instance))
	}
}

func (l *leader) eventsOf(a *app) []api.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]api.Event{}, a.events...)
}

func (l *leader) saveEvents() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.wakeEvents:
		}
		l.mu.Lock()
		apps := slices.Collect(maps.Keys(l.unsavedEvents))
		clear(l.unsavedEvents)
		l.mu.Unlock()
		for _, a := range apps {
			if err := l.saveEventsOf(a); err != nil && l.ctx.Err() == nil {
				l.log.Error("events not stored", "app", a.name, "error", err)
			}
		}
	}
}

func (l *leader) saveEventsOf(a *app) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.stateOf(a).deleted {
		return nil
	}
	return l.term.Put(eventsKey(a.id), l.eventsOf(a))
}
