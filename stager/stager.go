// Package stager turns an app's package into a droplet, by running buildpacks in a container. It knows nothing of
// NATS or of the node's capacity.
//
// A Stager is safe for concurrent use. Nothing survives a crash: New empties its folder, and the requester asks again.
// All that is in a staging container is hostile to the host, and is read only through workspace.
package stager

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"dea/internal/container"
	"dea/internal/droplet"
	"dea/internal/metrics"
	"dea/internal/protocol"
	"dea/internal/stack"
)

// Config is what a Stager needs. A zero limit takes its default.
type Config struct {
	Containers *container.Runtime
	Stacks     *stack.Store
	Droplets   *droplet.Store
	Dir        string // the stager's own, for logs and files in transit
	Logger     *slog.Logger

	Concurrency       int           // the number of cores; more stagings queue
	Timeout           time.Duration // for fetching and running buildpacks; 15 minutes
	MemoryMB, DiskMB  int           // the least that a staging gets; 1024 and 2048
	Inodes, CPUShares int           // 200,000 and 512

	Env          []string // NAME=value, for every build; an app's own variables win
	Certificates []byte   // PEM, trusted beside the stack's own
	Egress       []protocol.EgressRule
}

// Limits that suit compilers and package managers, whatever the app's own are.
const (
	maxFDs       = 16384
	maxProcesses = 2048
)

// Stager runs stagings.
type Stager struct {
	cfg   Config
	turns chan struct{}
	logs  logShelf

	clearing sync.WaitGroup
	failures *prometheus.CounterVec
}

// New empties cfg.Dir.
func New(cfg Config) (*Stager, error) {
	cfg.Concurrency = cmp.Or(cfg.Concurrency, runtime.NumCPU())
	cfg.Timeout = cmp.Or(cfg.Timeout, 15*time.Minute)
	cfg.MemoryMB, cfg.DiskMB = cmp.Or(cfg.MemoryMB, 1024), cmp.Or(cfg.DiskMB, 2048)
	cfg.Inodes, cfg.CPUShares = cmp.Or(cfg.Inodes, 200_000), cmp.Or(cfg.CPUShares, 512)
	if err := os.RemoveAll(cfg.Dir); err != nil {
		return nil, fmt.Errorf("empty the staging folder: %w", err)
	}
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the staging folder: %w", err)
	}
	s := &Stager{cfg: cfg, turns: make(chan struct{}, cfg.Concurrency), logs: logShelf{dir: cfg.Dir}}
	set := metrics.NewSet("stager")
	set.Gauge("tasks", "Stagings under way, those in the queue too.", s.logs.countRunning)
	set.Gauge("concurrency", "Stagings that may run at once.", func() int { return cfg.Concurrency })
	s.failures = set.Counters("failures_total", "Stagings that failed, by the type in their reply.", "type")
	return s, nil
}

// Close waits for the last containers to go, and deletes the logs. Call it after every Stage has returned.
func (s *Stager) Close() {
	s.clearing.Wait()
	s.logs.clear()
}

// Limits is what a request's container will be given, for the caller to reserve.
func (s *Stager) Limits(request protocol.StagingRequest) protocol.Limits {
	app := appLimits(request)
	return protocol.Limits{MemoryMB: max(s.cfg.MemoryMB, app.MemoryMB), DiskMB: max(s.cfg.DiskMB, app.DiskMB), FDs: maxFDs}
}

func appLimits(request protocol.StagingRequest) protocol.Limits {
	var started protocol.Limits
	if request.Start != nil {
		started = request.Start.Limits
	}
	return protocol.Limits{
		MemoryMB: cmp.Or(request.MemoryMB, started.MemoryMB, request.Properties.Resources.MemoryMB),
		DiskMB:   cmp.Or(request.DiskMB, started.DiskMB, request.Properties.Resources.DiskMB),
	}
}

// Log gives the folder that holds a task's LogFile, and a channel that closes when the log is complete. The root
// stays the stager's. The logs of the last few finished tasks are kept, for readers who come late.
func (s *Stager) Log(taskID string) (root *os.Root, done <-chan struct{}, ok bool) {
	log := s.logs.find(taskID)
	if log == nil {
		return nil, nil, false
	}
	return log.root, log.done, true
}

// Result is how a staging ended.
type Result struct {
	// Reply is the second reply, whole.
	Reply protocol.StagingReply
	// Droplet is nil after a failure. It is uploaded, and held in the node's store until the caller releases it.
	Droplet *droplet.Droplet
}

// Stage builds a valid request, and returns once none of its processes is left. Ending ctx stops it at any step.
// It calls started as soon as the log can be read, before any wait in the queue, unless the request is refused.
func (s *Stager) Stage(ctx context.Context, request protocol.StagingRequest, started func()) Result {
	reply := protocol.StagingReply{TaskID: request.TaskID, App: request.App}
	logger := s.cfg.Logger.With("app", request.App, "task", request.TaskID)
	t, err := s.newTask(request)
	if err != nil {
		logger.Warn("staging refused", "error", err)
		asFailure(err).fill(&reply)
		return Result{Reply: reply}
	}
	started()

	pipeline := t.pipeline()
	if err := metrics.Resolve(ctx, "stage", pipeline); err != nil {
		failed := t.explain(ctx, err)
		logger.Warn("staging failed", "type", failed.kind, "error", err, "took", pipeline)
		t.log.line("Staging failed: ", failed.Error())
		failed.fill(&reply)
		s.failures.WithLabelValues(string(failed.kind)).Inc()
		t.droplet = nil
	} else {
		logger.Info("staged", "sha1", t.droplet.SHA1, "took", pipeline)
		t.fill(&reply)
		// Freeing a well-filled disk takes a good part of a second, which the push need not wait for.
		s.clearing.Go(func() {
			if err := t.clearUp(context.WithoutCancel(ctx)); err != nil {
				logger.Error("staging container not destroyed", "error", err)
			}
		})
	}
	tail, size := s.logs.finish(t.log)
	reply.Log, reply.LogSize = &tail, size
	return Result{Reply: reply, Droplet: t.droplet}
}

// scratch is a file with no name, which is gone once it is closed.
func (s *Stager) scratch() (*os.File, error) {
	file, err := os.CreateTemp(s.cfg.Dir, "transit-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
