package controller

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"dea/controller/source"
	"dea/internal/api"
)

const (
	maxHashesBytes = 80 * api.MaxPackageFiles
	maxBuildpacks  = 32
)

// push is an upload that has arrived whole.
type push struct {
	*source.Upload
	stored     source.Stored
	buildpacks []buildpack // nil keeps the app's
	routes     []string
	pins       *pins
	caller     *caller
}

func (l *leader) missing(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("app")
	if err := checkName(name); err != nil {
		return err
	}
	held := l.newPins()
	defer held.release()
	w.Header().Set("Content-Type", "application/json")
	return source.Missing(l.term.Store, held.stateOf(name).record.Source, http.MaxBytesReader(w, r.Body, maxHashesBytes), w)
}

func (l *leader) servePush(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("app")
	if err := checkName(name); err != nil {
		return err
	}
	held := l.newPins()
	defer held.release()
	// The upload is an operation of its own, which a stop or a delete ends but which supersedes no push.
	ctx := l.ctx
	a, err := l.findApp(name)
	if err == nil {
		upload := l.begin(callerOf(r), a, nil, false)
		defer upload.end()
		ctx = upload.ctx
	}
	p := &push{pins: held, caller: callerOf(r)}
	err = l.receive(ctx, name, w, r, p)
	if p.Upload != nil {
		defer p.Close()
	}
	if err = cmp.Or(context.Cause(ctx), err); err == nil && a == nil {
		a, err = l.findOrCreateApp(callerOf(r), name)
	}
	if err != nil {
		return err
	}
	// Stored now, so that the push after a failed build does not upload everything again.
	if err := l.update(a, func(s *state) error { s.record.Source = p.stored; return nil }); err != nil {
		return err
	}
	l.operate(w, r, a, true, func(op *operation) error { return op.push(r.Context(), p) })
	return nil
}

// receive refuses all that it can before it reads any content.
func (l *leader) receive(ctx context.Context, name string, w http.ResponseWriter, r *http.Request, p *push) (err error) {
	body, done := watchedBody(ctx, w, r)
	defer done()
	if p.Upload, err = source.Begin(l.term.Store, body); err != nil {
		return err
	}
	now := p.pins.stateOf(name)
	if err := p.admitBindings(callerOf(r), now); err != nil {
		return err
	}
	if err := l.vet(name, now, p); err != nil {
		return err
	}
	if p.stored, err = p.Receive(now.record.Source, p.pins.save); err != nil {
		return err
	}
	return p.storeBuildpacks()
}

// vet tries the push's settings and routes on the app as it is now.
func (l *leader) vet(name string, now state, p *push) error {
	if len(p.Buildpacks) > maxBuildpacks {
		return invalidf("the app is over the limit of %d buildpacks", maxBuildpacks)
	}
	for _, b := range p.Buildpacks {
		if b.Name == "" || len(b.Name) > 2048 {
			return invalidf("a buildpack needs a name or a URL, of at most 2048 bytes")
		}
	}
	for _, text := range p.Routes {
		route, err := l.parseRoute(text)
		if err != nil {
			return err
		}
		p.routes = append(p.routes, route)
	}
	draft, _, err := p.draft(now)
	if err != nil {
		return err
	}
	now.record = now.record.clone()
	now.record.Name = name
	if err := cmp.Or(l.check(draft), p.caller.checkRegistryUse(now.base(), draft)); err != nil {
		return err
	}
	// Unless it is given a command, only the build can tell whether there is a web process to want the default route.
	return l.claimPushed(&now.record, p, draft.Processes[api.ProcessWeb].Command != "")
}

func (p *push) storeBuildpacks() error {
	if p.Buildpacks != nil {
		p.buildpacks = []buildpack{}
	}
	for i, given := range p.Buildpacks {
		b := buildpack{Name: given.Name}
		if len(given.Files) > 0 {
			// The label is the folder's key in the staging request, so no other buildpack may have it.
			for slices.ContainsFunc(p.Buildpacks[i+1:], func(other api.Buildpack) bool { return other.Name == b.Name }) ||
				slices.ContainsFunc(p.buildpacks, func(other buildpack) bool { return other.Name == b.Name }) {
				b.Name += "-local"
			}
			archive, err := p.pins.save(func(to io.Writer) error { return p.WritePackage(to, i, time.Now()) })
			if err != nil {
				return err
			}
			b.Archive = &archive
		}
		p.buildpacks = append(p.buildpacks, b)
	}
	return nil
}

// draft lays the push's settings over the app's. It has no droplet yet.
func (p *push) draft(now state) (*release, counts, error) {
	next, instances := now.base().draft("push"), cloneMap(now.record.Counts)
	next.Droplet, next.Prepared, next.Services = nil, false, withNames(next.Services, p.Services...)
	next.Stack, next.RouteProtocol = cmp.Or(p.Stack, next.Stack), cmp.Or(p.RouteProtocol, next.RouteProtocol)
	if p.buildpacks != nil {
		next.Buildpacks = p.buildpacks
	}
	if p.NodeLabels != nil {
		if err := p.NodeLabels.Validate(); err != nil {
			return nil, nil, invalidf("%s", err)
		}
		next.NodeLabels = p.NodeLabels
	}
	maps.Copy(next.Env, p.Env)
	for name, chosen := range p.Processes {
		if err := next.apply(name, chosen, instances); err != nil {
			return nil, nil, err
		}
	}
	return next, instances, nil
}

// push builds outside the app's turn, so that a long build holds up no other change. client ends only the build.
func (op *operation) push(client context.Context, p *push) error {
	built, _, err := p.draft(p.pins.stateOf(op.app.name))
	if err != nil {
		return err
	}
	if built.Droplet, err = op.stage(client, p, built); err != nil {
		op.record(op.app, "failed", "%s", err)
		return err
	}
	return op.inTurn(func(now state) error {
		// Drafted again, since a variable may have been set during the build.
		next, instances, err := p.draft(now)
		if err != nil {
			return err
		}
		next.Droplet, next.Stack, next.Buildpacks = built.Droplet, built.Stack, built.Buildpacks
		if err := op.checkProcesses(p, next, instances); err != nil {
			return err
		}
		if err := op.update(op.app, func(s *state) error { return op.claimPushed(&s.record, p, next.has(api.ProcessWeb)) }); err != nil {
			return err
		}
		return op.deploy(deployment{release: next, counts: instances, start: !p.NoStart, dropRoutes: p.NoRoute})
	})
}

// checkProcesses compares what the build found with what the user expects to run.
func (op *operation) checkProcesses(p *push, next *release, instances counts) error {
	types := next.processTypes()
	if len(types) == 0 {
		return failedf("the build found no command to run; add a Procfile with a line such as \"web: ./server\", or pass one with -c")
	}
	for name := range p.Processes {
		if name != api.ProcessWeb && !next.has(name) {
			return failedf("the process type %s has no command; give it one in the manifest or the Procfile, which has %s", name, strings.Join(types, ", "))
		}
	}
	for _, name := range types {
		if _, chosen := instances[name]; !chosen && name != api.ProcessWeb {
			op.out.stepf("%s has no instances; to run it: dea scale %s --process %s -i 1", name, op.app.name, name)
		}
	}
	return nil
}
