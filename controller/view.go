package controller

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"time"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/protocol"
)

func (l *leader) view(a *app) api.App { return l.describe(l.stateOf(a), l.scheduler.Report(a.id)) }

func (l *leader) describe(now state, report scheduler.Report) api.App {
	shown, instances := now.base(), now.record.Counts
	if now.trial != nil {
		shown, instances = now.trial.release, now.trial.counts
	}
	view := api.App{
		ID: string(now.record.ID), Name: now.record.Name, State: api.AppRunning, Release: now.record.Release,
		Stack: shown.Stack, NodeLabels: shown.NodeLabels, Created: now.record.Created, Buildpacks: []string{}, Routes: append([]string{}, now.record.Routes...),
		URLs: []string{}, Processes: []api.Process{}, Instances: []api.Instance{}, Crashes: []api.Instance{},
	}
	for _, route := range view.Routes {
		view.URLs = append(view.URLs, l.routeURL(route))
	}
	for _, b := range shown.Buildpacks {
		view.Buildpacks = append(view.Buildpacks, withoutCredentials(b.Name))
	}
	if len(view.Buildpacks) == 0 && shown.Droplet != nil {
		for _, detected := range shown.Droplet.Buildpacks {
			view.Buildpacks = append(view.Buildpacks, detected.Name)
		}
	}
	running := map[string]int{}
	for _, in := range report.Instances {
		view.Instances = append(view.Instances, in.Instance)
		if in.Wanted && in.State == string(protocol.Running) {
			running[in.Process]++
		}
		if in.Wanted && (in.State != string(protocol.Running) || in.Reason != "") {
			view.State = api.AppDegraded
		}
	}
	for _, crash := range report.Crashes {
		view.Crashes = append(view.Crashes, crash.Instance)
	}
	for _, name := range shown.processTypes() {
		p := shown.settings(name)
		view.Processes = append(view.Processes, api.Process{
			Type: name, Command: p.Command, Instances: instances.of(name), Running: running[name],
			MemoryMB: p.MemoryMB, DiskMB: p.DiskMB, HealthCheck: p.HealthCheck,
		})
	}
	if now.trial != nil || now.oneOff != nil {
		view.State = api.AppDeploying
	} else if now.record.Stopped || now.serving() == nil {
		view.State = api.AppStopped
	} else if now.asleep() && now.sleep().Sleeps {
		view.AsleepSince = now.record.Asleep
		if view.State == api.AppRunning {
			view.State = api.AppSleeping
		}
	}
	view.SleepAfterSeconds = now.record.SleepAfter
	return view
}

// withoutCredentials hides the token in a private repository's URL.
func withoutCredentials(name string) string {
	if parsed, err := url.Parse(name); err == nil && parsed.Host != "" {
		parsed.User, parsed.RawQuery = nil, ""
		return parsed.String()
	}
	return name
}

func (l *leader) serveApps(_ http.ResponseWriter, r *http.Request) ([]api.App, error) {
	views := []api.App{}
	for _, a := range l.appsOf(callerOf(r)) {
		if now := l.stateOf(a); !now.deleted {
			views = append(views, l.describe(now, l.scheduler.Report(a.id)))
		}
	}
	return views, nil
}

// quoteLimit is short, because no answer comes for a crash whose node or files are gone.
const quoteLimit = 2 * time.Second

func (l *leader) serveApp(a *app, r *http.Request) (api.App, error) {
	view := l.view(a)
	if r.URL.Query().Get("usage") != "true" {
		return view, nil
	}
	quoted := map[string]bool{}
	for i, in := range view.Instances {
		if in.Flapping && !quoted[in.Process] {
			ctx, cancel := context.WithTimeout(r.Context(), quoteLimit)
			quoted[in.Process], view.Instances[i].LastLines = true, l.lastLines(ctx, a, in.ID)
			cancel()
		}
	}
	l.addUsage(r.Context(), &view)
	return view, nil
}

func (l *leader) serveWatch(w http.ResponseWriter, r *http.Request) error {
	a, err := l.findApp(r.PathValue("app"))
	if err != nil {
		return err
	}
	out := newStream(w, r)
	defer out.close()
	for last := (api.App{}); ; {
		l.mu.Lock()
		now, changed := a.state, a.changed
		l.mu.Unlock()
		if now.deleted {
			out.send(api.Progress{Error: l.explain(errNoApp(a.name))})
			return nil
		}
		report := l.scheduler.Report(a.id)
		if view := l.describe(now, report); !reflect.DeepEqual(view, last) {
			out.send(api.Progress{App: &view})
			last = view
		}
		select {
		case <-changed:
		case <-report.Changed:
		case <-r.Context().Done():
			return nil
		case <-l.ctx.Done():
			out.send(api.Progress{Error: l.explain(l.ctx.Err())})
			return nil
		}
	}
}

func (l *leader) serveReleases(a *app, _ *http.Request) ([]api.Release, error) {
	now := l.stateOf(a)
	views := []api.Release{}
	for _, r := range now.releases {
		view := api.Release{Number: r.Number, State: api.ReleaseFailed, Description: r.Description, Created: r.Created}
		switch {
		case r.Number == now.record.Release:
			view.State = api.ReleaseCurrent
		case now.trial != nil && now.trial.release.Number == r.Number, now.oneOff != nil && now.oneOff.Version.Release == r.Number:
			view.State = api.ReleaseDeploying
		case r.Adopted:
			view.State = api.ReleaseSuperseded
		}
		if r.Droplet != nil {
			view.Droplet, view.Buildpacks = r.Droplet.SHA1, r.Droplet.Buildpacks
		}
		views = append(views, view)
	}
	return views, nil
}
