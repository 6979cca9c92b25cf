package controller

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"dea/internal/api"
)

func errNotBuilt(a *app) error {
	return refusef(http.StatusConflict, "%s has never been built; run dea push first", a.name)
}

// redeploy rolls out a release with the app's counts, unless the app is stopped.
func (op *operation) redeploy(now state, r *release) error {
	if now.record.Stopped {
		op.out.stepf("%s is stopped; the change takes effect when it starts", op.app.name)
	}
	return op.deploy(deployment{release: r, counts: now.record.Counts, start: !now.record.Stopped})
}

func (op *operation) start(struct{}) error {
	return op.inTurn(func(now state) error {
		if now.serving() == nil || now.record.Stopped {
			return op.runAfresh(now, "started")
		}
		if !now.asleep() {
			op.out.stepf("%s is already started", op.app.name)
		}
		if err := op.wake(op.app); err != nil {
			return err
		}
		if _, err := op.awaitInstances(op.scheduler.Report(op.app.id).Ended, stallLimit); err != nil {
			return err
		}
		op.awaitRouters()
		return op.explainWaiting()
	})
}

func (op *operation) restart(struct{}) error {
	return op.inTurn(func(now state) error { return op.runAfresh(now, "restarted") })
}

func (op *operation) runAfresh(now state, event string) error {
	if now.base().Droplet == nil {
		return errNotBuilt(op.app)
	}
	if err := op.deploy(deployment{release: now.base(), counts: now.record.Counts, start: true}); err != nil {
		return err
	}
	op.record(op.app, event, "the app was %s", event)
	return nil
}

func (op *operation) stop(struct{}) error {
	op.abortOthers(refusef(http.StatusConflict, "%s was stopped meanwhile", op.app.name))
	return op.inTurn(func(now state) error {
		if !now.record.Stopped {
			if err := op.update(op.app, func(s *state) error { s.record.Stopped = true; return nil }); err != nil {
				return err
			}
			op.record(op.app, "stopped", "the app was stopped")
		}
		op.awaitRouters()
		return nil
	})
}

func (op *operation) delete() error {
	op.abortOthers(refusef(http.StatusConflict, "%s was deleted meanwhile", op.app.name))
	return op.inTurn(func(state) error {
		if err := op.remove(op.app); err != nil {
			return err
		}
		op.log.Info("app deleted", "app", op.app.name)
		op.awaitRouters()
		return nil
	})
}

func (op *operation) scale(scale api.Scale) error {
	name := cmp.Or(scale.Process, api.ProcessWeb)
	known := op.scheduler.Report(op.app.id).Ended
	countOnly := false
	err := op.inTurn(func(now state) error {
		base := now.base()
		if base.Droplet == nil {
			return errNotBuilt(op.app)
		}
		if !slices.Contains(base.processTypes(), name) {
			return invalidf("%s has no process type %.80q to scale; choose one of %s with --process",
				op.app.name, name, strings.Join(base.processTypes(), ", "))
		}
		next, instances := base.draft("resize "+name), cloneMap(now.record.Counts)
		chosen := api.ProcessSettings{Instances: scale.Instances, MemoryMB: scale.MemoryMB, DiskMB: scale.DiskMB}
		if err := next.apply(name, chosen, instances); err != nil {
			return err
		}
		if err := op.setSleepAfter(name, scale.SleepAfterSeconds); err != nil {
			return err
		}
		if growsInPlace(now, next, name, instances) {
			return op.grow(now, next, name)
		}
		if countOnly = next.settings(name) == base.settings(name); !countOnly {
			now.record.Counts = instances
			return op.redeploy(now, next)
		}
		if instances.of(name) == now.record.Counts.of(name) {
			return nil
		}
		if err := op.update(op.app, func(s *state) error { s.record.Counts = instances; return nil }); err != nil {
			return err
		}
		op.record(op.app, "scaled", "%s was scaled from %d to %d", name, now.record.Counts.of(name), instances.of(name))
		return nil
	})
	if err != nil || !countOnly {
		return err
	}
	// The count is stored, so others need not wait with us.
	if _, err := op.awaitInstances(known, stallLimit); err != nil {
		return err
	}
	op.awaitRouters()
	return op.explainWaiting()
}

func (op *operation) changeEnv(change api.EnvChange) error {
	var parts []string
	if len(change.Set) > 0 {
		parts = append(parts, fmt.Sprintf("set %.200s", strings.Join(slices.Sorted(maps.Keys(change.Set)), ", ")))
	}
	if len(change.Unset) > 0 {
		parts = append(parts, fmt.Sprintf("unset %.200s", strings.Join(change.Unset, ", ")))
	}
	return op.inTurn(func(now state) error {
		next := now.base().draft(strings.Join(parts, "; "))
		for _, name := range change.Unset {
			if _, ok := next.Env[name]; !ok {
				op.out.stepf("%.80q is not set", name)
			}
			delete(next.Env, name)
		}
		maps.Copy(next.Env, change.Set)
		if maps.Equal(next.Env, now.base().Env) {
			op.out.stepf("Nothing changed")
			return nil
		}
		next.Prepared = false
		return op.redeploy(now, next)
	})
}

func (op *operation) rollback(to api.Rollback) error {
	return op.inTurn(func(now state) error {
		target := now.release(to.Release)
		if to.Release == 0 {
			for _, r := range now.releases {
				if r.Adopted && r.Droplet != nil && r.Number < now.record.Release {
					target = r
				}
			}
		}
		switch {
		case target == nil && to.Release == 0:
			return refusef(http.StatusConflict, "%s has no earlier release to roll back to", op.app.name)
		case target == nil:
			return refusef(http.StatusNotFound, "%s has no release %d; dea releases lists those that are kept", op.app.name, to.Release)
		case target.Droplet == nil:
			return refusef(http.StatusConflict, "release %d is from before the first build, and has nothing to run", target.Number)
		}
		op.out.stepf("Rolling back to release %d", target.Number)
		next := target.draft(fmt.Sprintf("rollback to %d", target.Number))
		next.Services = now.base().Services // only an operator binds and unbinds
		return op.redeploy(now, next)
	})
}
