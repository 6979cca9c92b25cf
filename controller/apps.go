package controller

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/form"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// app is an app's records, and the work under way on it.
type app struct {
	id   protocol.AppID
	name string
	// Each holds a token. One operation at a time changes releases, and one at a time builds.
	turn, building chan struct{}

	// The rest is guarded by leader.mu.
	state
	events     []api.Event
	logs       logState
	operations map[*operation]bool
	changed    chan struct{} // closed and replaced at each change of state
	visitors   int           // sessions that keep it awake
	lastActive time.Time
}

// state can be copied and then read without a lock, since what it points to is only ever replaced.
type state struct {
	record   appRecord
	releases []*release // by number
	trial    *trial
	oneOff   *scheduler.Group
	drowsy   time.Time // since when, if it is; see sleep.go
	deleted  bool
}

// trial is a release on its way to serving. It is not stored, so a new leader goes back to the one that served.
type trial struct {
	release *release
	run     string
	counts  counts
}

var nameForm = form.Of(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func checkName(name string) error {
	if !nameForm.MatchString(name) {
		return invalidf("%.80q cannot name an app: use up to 63 letters, digits, dots, hyphens and underscores, beginning with a letter or a digit", name)
	}
	return nil
}

func errNoApp(name string) error {
	return refusef(http.StatusNotFound, "there is no app %.80q; dea apps lists them", name)
}

func (l *leader) findApp(name string) (*app, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.apps[name]; a != nil {
		return a, nil
	}
	return nil, errNoApp(name)
}

func (l *leader) appByID(id protocol.AppID) *app {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.appsByID[id]
}

func (l *leader) allApps() []*app {
	l.mu.Lock()
	apps := slices.Collect(maps.Values(l.apps))
	l.mu.Unlock()
	slices.SortFunc(apps, func(a, b *app) int { return strings.Compare(a.name, b.name) })
	return apps
}

func (l *leader) stateOf(a *app) state {
	l.mu.Lock()
	defer l.mu.Unlock()
	return a.state
}

func (l *leader) findOrCreateApp(who *caller, name string) (*app, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if a, err := l.findApp(name); err == nil {
		return a, nil
	}
	record := appRecord{ID: protocol.AppID(uuid.NewString()), Name: name, Created: time.Now().UTC()}
	if err := l.term.Put(appKey(record.ID), record); err != nil {
		return nil, err
	}
	a := l.admit(record)
	l.recordBy(who, a, "created", "the app was created")
	return a, nil
}

func (l *leader) admit(record appRecord) *app {
	a := &app{
		id: record.ID, name: record.Name, turn: make(chan struct{}, 1), building: make(chan struct{}, 1),
		state: state{record: record}, operations: map[*operation]bool{}, changed: make(chan struct{}),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.apps[a.name], l.appsByID[a.id] = a, a
	for _, route := range record.Routes {
		l.routeOwners[route] = a
	}
	return a
}

// update stores a change to an app's record. Whatever else edit changes in the state takes effect in the same moment.
func (l *leader) update(a *app, edit func(*state) error) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	next := l.stateOf(a)
	if next.deleted {
		return errNoApp(a.name)
	}
	next.record = next.record.clone()
	if err := edit(&next); err != nil {
		return err
	}
	if err := l.term.Put(appKey(a.id), next.record); err != nil {
		return err
	}
	l.replace(a, next)
	return nil
}

// updateUnstored changes what is not in the app's record.
func (l *leader) updateUnstored(a *app, edit func(*state)) {
	l.writing.Lock()
	defer l.writing.Unlock()
	next := l.stateOf(a)
	edit(&next)
	l.replace(a, next)
}

// replace makes a state the app's, and tells the nodes and the routers. The caller holds l.writing.
func (l *leader) replace(a *app, next state) {
	l.scheduler.Want(a.id, next.plan())
	l.mu.Lock()
	added, removed := without(next.record.Routes, a.record.Routes), without(a.record.Routes, next.record.Routes)
	for _, route := range added {
		l.routeOwners[route] = a
	}
	for _, route := range removed {
		delete(l.routeOwners, route)
	}
	if next.deleted && !a.deleted {
		delete(l.apps, a.name)
		delete(l.appsByID, a.id)
	}
	if next.sleep() != a.sleep() {
		added = next.record.Routes
	}
	a.state = next
	close(a.changed)
	a.changed = make(chan struct{})
	l.mu.Unlock()

	l.tellRouters(protocol.SubjectExpect, a, added)
	l.tellRouters(protocol.SubjectForget, a, removed)
	l.dispatch()
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}

// remove deletes the app's record first, which is the moment at which it is gone.
func (l *leader) remove(a *app) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	last := l.stateOf(a)
	if last.deleted {
		return nil
	}
	if err := l.term.Delete(appKey(a.id)); err != nil {
		return err
	}
	l.replace(a, state{deleted: true})
	wait.Nudge(l.wakeSweeper)
	for _, r := range last.releases {
		if err := l.term.Delete(releaseKey(a.id, r.Number)); err != nil {
			return err
		}
	}
	return errors.Join(l.term.Delete(eventsKey(a.id)), l.term.Delete(logsKey(a.id)))
}
