package controller

import (
	"maps"
	"slices"
	"time"

	"dea/internal/protocol"
)

const (
	activityInterval = 500 * time.Millisecond
	// routerMemory is for how many rounds a router that has stopped answering keeps every app awake. It may be cut
	// off from NATS, and still be serving.
	routerMemory = int(2 * time.Minute / activityInterval)
)

// census is how far the routers have answered the questions about activity.
type census struct {
	round    int
	asked    [routerMemory]time.Time
	answered map[string]int // the last round, by router
}

func (c *census) nextRound() int {
	c.round++
	c.asked[c.round%routerMemory] = time.Now()
	maps.DeleteFunc(c.answered, func(_ string, round int) bool { return round <= c.round-routerMemory })
	return c.round
}

// note reports whether an earlier answer of this router's was lost, and with it the apps that it named.
func (c *census) note(answer protocol.Activity) (gap bool) {
	if answer.More || answer.Round > c.round || answer.Round <= c.round-routerMemory {
		return false
	}
	last, known := c.answered[answer.Router]
	c.answered[answer.Router] = answer.Round
	return known && answer.Round != last+1
}

// asOf is when the last question that every router has answered was asked. With no router it is zero, so nothing
// falls asleep that nobody could wake.
func (c *census) asOf() time.Time {
	if len(c.answered) == 0 {
		return time.Time{}
	}
	return c.asked[max(0, slices.Min(slices.Collect(maps.Values(c.answered))))%routerMemory]
}

// watchActivity asks the routers which apps are in use, for as long as any may sleep.
func (l *leader) watchActivity() {
	inbox := l.bus.NewInbox()
	answers, unsubscribe := l.listen(inbox)
	defer unsubscribe()
	routers := census{answered: map[string]int{}}
	take := handler(l.bus, func(answer protocol.Activity) {
		for _, id := range answer.Apps {
			if a := l.appByID(id); a != nil {
				l.noteActive(a)
			}
		}
		if routers.note(answer) {
			for _, a := range l.sleepers() {
				l.noteActive(a)
			}
		}
	})
	tick := time.NewTicker(activityInterval)
	defer tick.Stop()
	for {
		select {
		case <-l.ctx.Done():
			return
		case answer := <-answers:
			take(answer)
		case <-tick.C:
			sleepers := l.sleepers()
			if len(sleepers) == 0 {
				clear(routers.answered)
				continue
			}
			asOf, called := routers.asOf(), l.calledApps()
			for _, a := range sleepers {
				l.tendSleep(a, asOf, called[a.id])
			}
			_ = l.bus.Ask(protocol.SubjectActivity, inbox, protocol.Activity{Round: routers.nextRound()}) // no answer keeps all awake
		}
	}
}

func (l *leader) sleepers() []*app {
	return l.appsWhere(func(a *app) bool { return a.record.SleepAfter > 0 })
}

// calledApps are those that other apps may call directly.
func (l *leader) calledApps() map[protocol.AppID]bool {
	called := map[protocol.AppID]bool{}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.apps {
		for _, id := range a.record.Calls {
			called[id] = true
		}
	}
	return called
}
