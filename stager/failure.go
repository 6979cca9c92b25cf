package stager

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"dea/internal/promise"
	"dea/internal/protocol"
)

// failure is why a staging ended, in words for the app's owner.
type failure struct {
	kind    protocol.StagingErrorType
	summary string
	cause   error // may be nil
}

// summaries begin with the original's words, which controllers and people know.
var summaries = map[protocol.StagingErrorType]string{
	protocol.StagingNoAppDetected:     "An application could not be detected by any available buildpack",
	protocol.StagingCompileFailed:     "Buildpack compilation step failed",
	protocol.StagingReleaseFailed:     "Release info failed",
	protocol.StagingBuildpackUnusable: "Error getting a buildpack",
	protocol.StagingBadProcfile:       "Invalid Procfile",
	protocol.StagingDownloadFailed:    "Error downloading",
	protocol.StagingUploadFailed:      "Error uploading",
	protocol.StagingTimedOut:          "Staging in container timed out",
	protocol.StagingOutOfMemory:       "Staging ran out of memory",
	protocol.StagingOutOfDisk:         "Staging ran out of disk space",
}

func fail(kind protocol.StagingErrorType, format string, args ...any) *failure {
	return &failure{kind, summaries[kind], fmt.Errorf(format, args...)}
}

func (f *failure) Unwrap() error { return f.cause }

func (f *failure) Error() string {
	if f.cause == nil {
		return f.summary
	}
	// A cause may quote what a buildpack wrote, and must fit a message.
	return fmt.Sprintf("%s: %.2000s", f.summary, f.cause)
}

func (f *failure) fill(reply *protocol.StagingReply) {
	reply.Error = new(f.Error())
	reply.ErrorInfo = &protocol.StagingError{Type: f.kind, Message: f.summary}
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return &failure{protocol.StagingInternal, "Error staging", err}
}

// explain puts the true cause before the failure that it brought about.
func (t *task) explain(ctx context.Context, err error) *failure {
	_, timedOut := errors.AsType[*promise.TimeoutError](err)
	switch {
	case ctx.Err() != nil:
		return &failure{kind: protocol.StagingStopped, summary: "Error staging: task stopped"}
	case timedOut:
		return fail(protocol.StagingTimedOut, "the build took over %s, which an operator can raise with staging.max_staging_duration", t.cfg.Timeout)
	case t.outOfMemory:
		return fail(protocol.StagingOutOfMemory, "the build needs over %d MB; push with a larger -m", t.limits.MemoryMB)
	case t.outOfDisk || errors.Is(err, errOverQuota):
		return fail(protocol.StagingOutOfDisk, "the app, its build and its cache need over %d MB or %d files; push with a larger -k, or clear the cache",
			t.limits.DiskMB, t.cfg.Inodes)
	}
	if failure := *asFailure(err); len(t.refusals) > 0 && failure.cause != nil {
		failure.cause = fmt.Errorf("%w; %s", failure.cause, t.refusals[0].Explain("APP"))
		return &failure
	}
	return asFailure(err)
}

var errOverQuota = errors.New("over the container's disk quota")

// inQuota marks a full disk in the container, to tell it from a full disk on the host.
func inQuota(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errOverQuota
	}
	return err
}

// diagnose notes, while there is a container to ask, whether a script failed for want of memory or disk. A tool may
// have deleted its files before it gave up, and then only its last words tell.
func (t *task) diagnose() {
	t.outOfMemory, t.refusals = t.box.OutOfMemory(), t.box.Refusals()
	recent := t.log.recent()
	t.outOfDisk = t.tmp.isFull() || strings.Contains(strings.ToLower(recent[max(0, len(recent)-4096):]), syscall.ENOSPC.Error())
}
