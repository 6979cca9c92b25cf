package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/protocol"
)

const (
	defaultMemoryMB = 1024
	defaultDiskMB   = 1024
	defaultTimeout  = 60
	descriptors     = 16384
)

// settings gives a process type's, with the defaults filled in.
func (r *release) settings(name string) process {
	p := r.Processes[name]
	if r.Droplet != nil {
		p.Command = cmp.Or(p.Command, r.Droplet.Commands[name])
	}
	check := protocol.HealthProcess
	switch name {
	case api.ProcessWeb:
		check = protocol.HealthPort
	case api.ProcessRelease:
		// It loads the same code as the web process, and is judged by its exit status alone.
		web := r.Processes[api.ProcessWeb]
		p.MemoryMB, p.DiskMB, p.HealthCheck = cmp.Or(p.MemoryMB, web.MemoryMB), cmp.Or(p.DiskMB, web.DiskMB), protocol.HealthCheck{}
	}
	p.MemoryMB, p.DiskMB = cmp.Or(p.MemoryMB, defaultMemoryMB), cmp.Or(p.DiskMB, defaultDiskMB)
	p.Timeout, p.HealthCheck.Type = cmp.Or(p.Timeout, defaultTimeout), cmp.Or(p.HealthCheck.Type, check)
	return p
}

func (r *release) has(name string) bool {
	if r.Droplet == nil {
		return false
	}
	_, staged := r.Droplet.Commands[name]
	return staged || r.Processes[name].Command != ""
}

// processTypes lists those that can be scaled, web first.
func (r *release) processTypes() []string {
	if r.Droplet == nil {
		return nil
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.Processes)), maps.Keys(r.Droplet.Commands))
	slices.SortFunc(names, scheduler.CompareProcesses)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == api.ProcessRelease || !r.has(name) })
}

func (r *release) environment() []string {
	env := make([]string, 0, len(r.Env))
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		env = append(env, name+"="+r.Env[name])
	}
	return env
}

func (p process) limits() protocol.Limits {
	return protocol.Limits{MemoryMB: p.MemoryMB, DiskMB: p.DiskMB, FDs: descriptors}
}

// template is a start message but for what the scheduler and completeStart add.
func (r *release) template(appName, name string) protocol.Start {
	p := r.settings(name)
	start := protocol.Start{
		Name: appName, Limits: p.limits(), Env: r.environment(), Services: r.unfilled(), Stack: r.Stack,
		Command: p.Command, HealthCheckTimeout: p.Timeout, HealthCheck: p.HealthCheck, RouteProtocol: r.RouteProtocol,
	}
	if r.Droplet != nil {
		start.SHA1, start.DropletURL = r.Droplet.SHA1, blobPath(r.Droplet.Blob)
	}
	return start
}

func (r *release) group(appName, name, run string, count int) scheduler.Group {
	version := scheduler.Version{Process: name, Release: r.Number, Run: run}
	return scheduler.Group{Version: version, Count: count, Labels: r.NodeLabels, Start: r.template(appName, name)}
}

func (r *release) groups(appName, run string, instances counts) []scheduler.Group {
	var groups []scheduler.Group
	for _, name := range r.processTypes() {
		groups = append(groups, r.group(appName, name, run, instances.of(name)))
	}
	return groups
}

// processEnv is what Heroku's and Cloud Foundry's apps expect to be told. It comes first, so a user's own value wins.
func processEnv(name string, index int, env []string) []string {
	return append([]string{"CF_PROCESS_TYPE=" + name, fmt.Sprintf("DYNO=%s.%d", name, index+1)}, env...)
}

func (s state) plan() scheduler.Plan {
	if s.deleted {
		return scheduler.Plan{}
	}
	plan := scheduler.Plan{URIs: s.record.Routes, Trial: s.trial != nil, KeepCrashesOf: []int{s.record.Release, s.newest().Number}}
	if r := s.serving(); r != nil && !s.record.Stopped {
		plan.Groups = r.groups(s.record.Name, s.record.Run, s.wantedCounts())
	}
	if began := s.record.Began; began != 0 {
		plan.Grown = scheduler.Grown{From: began, To: s.record.Release}
		for i := range plan.Groups {
			plan.Groups[i].Version.Release = began
		}
	}
	if s.trial != nil {
		plan.Serving, plan.Groups = plan.Groups, s.trial.release.groups(s.record.Name, s.trial.run, s.trial.counts)
	}
	if s.oneOff != nil {
		plan.Groups = append(plan.Groups, *s.oneOff)
	}
	return plan
}
