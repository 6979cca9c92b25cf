package controller

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"dea/internal/api"
	"dea/internal/form"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	maxInstances    = 10_000
	maxProcessTypes = 100

	keptDroplets = 5
	keptReleases = 20
	keptNewest   = 3 // whether or not they served
	// messageSlack is what a start or a staging request may hold beyond a release: routes and URLs.
	messageSlack = 2 * maxRoutes * maxRouteBytes
)

var processForm = form.Of(`^[A-Za-z0-9_-]{1,63}$`)

func (s state) release(number int) *release {
	if i := slices.IndexFunc(s.releases, func(r *release) bool { return r.Number == number }); i >= 0 {
		return s.releases[i]
	}
	return nil
}

func (s state) newest() *release {
	if len(s.releases) == 0 {
		return &release{Stack: protocol.DefaultStack}
	}
	return s.releases[len(s.releases)-1]
}

// serving is the app's release, if it has one that can run.
func (s state) serving() *release {
	if r := s.release(s.record.Release); r != nil && r.Droplet != nil {
		return r
	}
	return nil
}

// base is what the next release starts from. Until one has served that is the newest, so that a first push which
// failed for want of a variable is mended by setting it.
func (s state) base() *release { return cmp.Or(s.serving(), s.newest()) }

// draft copies a release, to be changed and then saved.
func (r *release) draft(description string) *release {
	next := *r
	next.Number, next.Description, next.Created, next.Adopted = 0, description, time.Now().UTC(), false
	next.Env, next.Processes = cloneMap(r.Env), cloneMap(r.Processes)
	return &next
}

// apply lays a user's choices over a process type's.
func (r *release) apply(name string, chosen api.ProcessSettings, instances counts) error {
	if !processForm.MatchString(name) {
		return invalidf("%.80q cannot name a process type: use up to 63 letters, digits, hyphens and underscores", name)
	}
	for what, value := range map[string]*int{"memory": chosen.MemoryMB, "disk": chosen.DiskMB} {
		if value != nil && *value < 1 {
			return invalidf("the %s of %s must be at least 1 MB", what, name)
		}
	}
	if count := chosen.Instances; count != nil {
		if *count < 0 || *count > maxInstances {
			return invalidf("%s can have from 0 to %d instances, not %d", name, maxInstances, *count)
		}
		instances[name] = *count
	}
	p := r.Processes[name]
	set(&p.Command, chosen.Command)
	set(&p.MemoryMB, chosen.MemoryMB)
	set(&p.DiskMB, chosen.DiskMB)
	set(&p.Timeout, chosen.Timeout)
	set(&p.HealthCheck.Type, chosen.HealthCheck)
	set(&p.HealthCheck.Endpoint, chosen.Endpoint)
	set(&p.HealthCheck.InvocationTimeout, chosen.InvocationTimeout)
	set(&p.HealthCheck.Interval, chosen.Interval)
	r.Processes[name] = p
	return nil
}

func set[T any](field, chosen *T) {
	if chosen != nil {
		*field = *chosen
	}
}

// check refuses a release whose messages an agent or NATS would drop without a word.
func (l *leader) check(r *release) error {
	if err := cmp.Or(l.checkDiscovery(r), l.checkServices(r)); err != nil {
		return err
	}
	for name := range r.Env {
		if strings.Contains(name, "=") {
			return invalidf("the name of the environment variable %.64q holds an equals sign", name)
		}
	}
	if r.RouteProtocol != "" && r.RouteProtocol != protocol.HTTP1 && r.RouteProtocol != protocol.HTTP2 {
		return invalidf("the routes' protocol %.32q is not http1 or http2", r.RouteProtocol)
	}
	names := slices.AppendSeq(append(r.processTypes(), api.ProcessWeb, api.ProcessRelease), maps.Keys(r.Processes))
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > maxProcessTypes {
		return invalidf("the app is over the limit of %d process types", maxProcessTypes)
	}
	for _, name := range names {
		start := r.template("app", name)
		start.App, start.Version, start.Index, start.Env = "app", name, new(0), processEnv(name, maxInstances, start.Env)
		if err := protocol.ValidateEnv(start.Env); err != nil {
			return invalidf("%s", err)
		}
		if err := start.ValidateUnstaged(); err != nil {
			return invalidf("process %s: %s", name, err)
		}
	}
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if limit := min(l.term.MaxRecordBytes(), int(l.bus.MaxPayload())) - messageSlack; len(encoded) > limit {
		return invalidf("the app's environment and commands take %d KB as JSON, and NATS's max_payload leaves %d KB for them", len(encoded)>>10, limit>>10)
	}
	return nil
}

// save stores a release, numbering a draft. The caller has the app's turn.
func (l *leader) save(a *app, r release) (*release, error) {
	if r.Number == 0 {
		r.Number = l.stateOf(a).newest().Number + 1
	}
	if err := l.term.Put(releaseKey(a.id, r.Number), r); err != nil {
		return nil, err
	}
	l.updateUnstored(a, func(s *state) {
		s.releases = append(slices.DeleteFunc(slices.Clone(s.releases), func(old *release) bool { return old.Number == r.Number }), &r)
		slices.SortFunc(s.releases, func(a, b *release) int { return a.Number - b.Number })
	})
	return &r, nil
}

// expired lists the releases that are no longer kept.
func (s state) expired() []*release {
	var expired []*release
	droplets, kept := map[string]bool{}, 0
	for i, r := range slices.Backward(s.releases) {
		if r.Adopted && r.Droplet != nil {
			droplets[r.Droplet.ID] = true
			if kept++; len(droplets) <= keptDroplets && kept <= keptReleases {
				continue
			}
		}
		if i < len(s.releases)-keptNewest && r.Number != s.record.Release {
			expired = append(expired, r)
		}
	}
	return expired
}

// prune forgets expired releases, and the sweep then takes their blobs. The caller has the app's turn.
func (l *leader) prune(a *app) {
	for _, r := range l.stateOf(a).expired() {
		if err := l.term.Delete(releaseKey(a.id, r.Number)); err != nil {
			if l.ctx.Err() == nil {
				l.log.Error("old release not removed", "app", a.name, "error", err)
			}
			return
		}
		l.updateUnstored(a, func(s *state) {
			s.releases = slices.DeleteFunc(slices.Clone(s.releases), func(old *release) bool { return old == r })
		})
		wait.Nudge(l.wakeSweeper)
	}
}
