package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/protocol"
)

const (
	// stallLimit, on top of the health check's own limit, ends a rollout in which no further instance comes up.
	stallLimit = 15 * time.Minute
	// leaveLimit bounds the wait for nodes to say that replaced instances are out of the routers.
	leaveLimit = 5 * time.Second
)

// deployment is a release, and what else changes when it becomes the app's.
type deployment struct {
	release    *release
	counts     counts
	start      bool // else the app is left stopped
	dropRoutes bool
	began      int // see appRecord.Began
}

// deploy makes a release the app's. If that fails, the one that served goes on serving. The caller has the app's turn.
func (op *operation) deploy(d deployment) error {
	err := cmp.Or(op.check(d.release), op.caller.checkRegistryUse(op.stateOf(op.app).base(), d.release))
	if err == nil && d.release.Number == 0 {
		d.release, err = op.save(op.app, *d.release)
	}
	if err != nil {
		return err
	}
	if !d.start || d.release.Droplet == nil {
		return op.adopt(d, "")
	}
	began := time.Now()
	if err = op.prepare(&d); err == nil {
		err = op.rollOut(d)
	}
	if err != nil {
		return op.giveUp(d, err)
	}
	op.awaitRouters()
	op.log.Info("rolled out", "app", op.app.name, "release", d.release.Number, "duration", time.Since(began))
	return op.explainWaiting()
}

// prepare runs the release process, if there is one that has not yet succeeded.
func (op *operation) prepare(d *deployment) (err error) {
	if d.release.Prepared || !d.release.has(api.ProcessRelease) {
		return nil
	}
	if err := op.runReleaseProcess(d.release); err != nil {
		return err
	}
	prepared := *d.release
	prepared.Prepared = true
	saved, err := op.save(op.app, prepared)
	if err == nil {
		d.release = saved
	}
	return err
}

func (op *operation) rollOut(d deployment) error {
	if op.ctx.Err() != nil {
		return context.Cause(op.ctx)
	}
	var parts []string
	longest := 0
	for _, name := range d.release.processTypes() {
		parts = append(parts, fmt.Sprintf("%d %s", d.counts.of(name), name))
		longest = max(longest, d.release.settings(name).Timeout)
	}
	op.out.stepf("Starting release %d (%s)", d.release.Number, strings.Join(parts, ", "))
	run := randomName(8)
	op.updateUnstored(op.app, func(s *state) { s.trial = &trial{release: d.release, run: run, counts: d.counts} })
	status, err := op.awaitInstances(nil, stallLimit+time.Duration(longest)*time.Second)
	if err != nil {
		return err
	}
	if status.Healthy < status.Wanted && status.Displacing {
		return failedf("the new instances cannot start beside the old ones: %s. Ask for less, make room, or run dea stop %s first",
			status.Reason, op.app.name)
	}
	return op.adopt(d, run)
}

// awaitInstances returns when the scheduler has done what it can, or at the first crash that is not among known.
func (op *operation) awaitInstances(known []scheduler.Instance, patience time.Duration) (scheduler.Status, error) {
	stalled := time.NewTimer(patience)
	defer stalled.Stop()
	slow, told := time.Tick(warningsInterval), map[string]bool{}
	for healthy, reason := 0, ""; ; {
		report := op.scheduler.Report(op.app.id)
		for _, crash := range report.Ended {
			if crash.Process != api.ProcessRelease && !slices.ContainsFunc(known, func(in scheduler.Instance) bool { return in.ID == crash.ID }) {
				failure := failedf("%s instance %d crashed: %s", crash.Process, crash.Index, describeExit(crash))
				if crash.ExitStatus == 0 && strings.HasSuffix(crash.ExitDescription, "status 0") {
					failure.message += "; its command must keep running, in the foreground. For one that ends, use dea run"
				}
				failure.log = op.lastLines(op.ctx, op.app, crash.ID)
				return report.Status, failure
			}
		}
		if report.Healthy > healthy {
			healthy = report.Healthy
			stalled.Reset(patience)
			if report.Wanted > 1 {
				op.out.stepf("%d of %d instances are up", healthy, report.Wanted)
			}
		}
		if !report.Busy {
			return report.Status, nil
		}
		if report.Reason != "" && reason == "" {
			reason = report.Reason
			op.out.stepf("Waiting: %s", reason)
		}
		select {
		case <-report.Changed:
		case <-op.ctx.Done():
			return report.Status, context.Cause(op.ctx)
		case <-slow:
			op.tellWarnings(report.Instances, told)
		case <-stalled.C:
			return report.Status, failedf("no instance has come up for %s; see the agents' logs", patience)
		}
	}
}

func describeExit(crash scheduler.Instance) string {
	text := fmt.Sprintf("%.500s", crash.ExitDescription)
	if text == "" {
		text = "its node gave no cause"
	}
	if crash.ExitStatus >= 0 && !strings.Contains(text, "status") {
		text += fmt.Sprintf(" (exit status %d)", crash.ExitStatus)
	}
	return text
}

// adopt is the moment at which a release becomes the app's, and survives a crash of the controller.
func (op *operation) adopt(d deployment, run string) error {
	isNew := !d.release.Adopted
	if isNew {
		adopted := *d.release
		adopted.Adopted = true
		if _, err := op.save(op.app, adopted); err != nil {
			return err
		}
	}
	op.noteActive(op.app)
	err := op.update(op.app, func(s *state) error {
		s.record.Release, s.record.Run, s.record.Counts, s.record.Stopped = d.release.Number, run, d.counts, !d.start
		s.record.Began = d.began
		if d.dropRoutes {
			s.record.Routes, s.record.RoutesChosen = nil, true
		}
		s.trial = nil
		s.markAwake()
		return nil
	})
	if err == nil && isNew {
		op.record(op.app, "release", "release %d: %s", d.release.Number, d.release.Description)
	}
	return err
}

// giveUp goes back to the release that served, and says how things now stand.
func (op *operation) giveUp(d deployment, cause error) error {
	op.updateUnstored(op.app, func(s *state) { s.trial = nil })
	op.record(op.app, "failed", "release %d did not start: %s", d.release.Number, cause)
	op.awaitRouters()
	now := op.stateOf(op.app)
	if now.serving() == nil {
		// The failed release is the base of the next, and the counts that came with it belong to it.
		if err := op.update(op.app, func(s *state) error { s.record.Counts = d.counts; return nil }); err != nil {
			return err
		}
	}
	if failure, ok := errors.AsType[*refusal](cause); ok && failure.status == statusFailed {
		if now.serving() != nil && !now.record.Stopped {
			failure.message += fmt.Sprintf("; release %d is still serving", now.record.Release)
		}
		failure.message += d.release.localhostHint()
	}
	return cause
}

// awaitRouters returns when a request that is sent next meets the app as it now is.
func (op *operation) awaitRouters() {
	op.awaitLeaving(op.app)
	op.greetRouters()
}

// awaitLeaving returns when the instances that were stopped have been unregistered.
func (l *leader) awaitLeaving(a *app) {
	ctx, cancel := context.WithTimeout(l.ctx, leaveLimit)
	defer cancel()
	for report := l.scheduler.Report(a.id); report.Leaving > 0; report = l.scheduler.Report(a.id) {
		select {
		case <-report.Changed:
		case <-ctx.Done():
			return
		}
	}
}

// explainWaiting tells of instances that wait. It is a failure only if a process type has none that runs.
func (op *operation) explainWaiting() error {
	view := op.view(op.app)
	for _, p := range view.Processes {
		i := slices.IndexFunc(view.Instances, func(in api.Instance) bool { return in.Process == p.Type && in.Reason != "" })
		switch {
		case i < 0 || view.Instances[i].State == string(protocol.Running):
		case p.Running == 0:
			return failedf("%s is not running: %s. The change is saved, and it starts as soon as it can", p.Type, view.Instances[i].Reason)
		default:
			op.out.stepf("%d of %d %s instances wait: %s", p.Instances-p.Running, p.Instances, p.Type, view.Instances[i].Reason)
		}
	}
	return nil
}

// statusFailed is that of a request which was sound, and whose build or start failed.
const statusFailed = http.StatusUnprocessableEntity

func failedf(format string, args ...any) *refusal { return refusef(statusFailed, format, args...) }
