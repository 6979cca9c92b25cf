package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"dea/controller/scheduler"
	"dea/internal/api"
)

const releaseLimit = time.Hour

// runReleaseProcess runs it once, beside the serving instances, and relays its output.
func (op *operation) runReleaseProcess(r *release) error {
	group := r.group(op.app.name, api.ProcessRelease, randomName(8), 1)
	group.Once = true
	op.out.stepf("Running the release process")
	op.updateUnstored(op.app, func(s *state) { s.oneOff = &group })
	defer op.updateUnstored(op.app, func(s *state) { s.oneOff = nil })

	ctx, cancel := context.WithTimeoutCause(op.firm, releaseLimit, failedf("the release process did not end within %s", releaseLimit))
	defer cancel()
	isOurs := func(in scheduler.Instance) bool { return in.Process == api.ProcessRelease && in.Wanted }
	var relays []*relay
	defer func() {
		for _, relay := range relays {
			relay.stop()
		}
	}()
	for {
		report := op.scheduler.Report(op.app.id)
		var now scheduler.Instance
		ended := slices.IndexFunc(report.Ended, isOurs)
		if ended >= 0 {
			now = report.Ended[ended]
		} else if i := slices.IndexFunc(report.Instances, isOurs); i >= 0 {
			now = report.Instances[i]
		}
		if now.ID != "" && relays == nil {
			for _, path := range logPaths {
				if url, err := op.fileURL(ctx, op.app, now.ID, path); err == nil {
					relays = append(relays, op.files.relay(ctx, url, op.out))
				}
			}
		}
		if ended >= 0 {
			for _, relay := range relays {
				relay.readRest(ctx)
			}
			if now.ExitStatus != 0 {
				return failedf("the release process failed: %s", describeExit(now))
			}
			op.scheduler.Discard(now)
			return nil
		}
		if !report.Busy {
			return failedf("the release process could not run to its end: %s", cmp.Or(now.Reason, "its node lost it"))
		}
		select {
		case <-report.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
