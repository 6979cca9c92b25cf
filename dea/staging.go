package dea

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"dea/internal/protocol"
	"dea/stager"
)

// stagings are the tasks under way.
type stagings struct {
	running sync.WaitGroup
	mu      sync.Mutex
	tasks   map[*stagingTask]bool
}

type stagingTask struct {
	app    protocol.AppID
	cancel context.CancelCauseFunc
}

func newStagings() *stagings { return &stagings{tasks: map[*stagingTask]bool{}} }

func (s *stagings) start(ctx context.Context, app protocol.AppID, work func(context.Context)) {
	ctx, cancel := context.WithCancelCause(ctx)
	task := &stagingTask{app, cancel}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[task] = true
	s.running.Go(func() {
		defer cancel(nil)
		work(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.tasks, task)
	})
}

var errStagingStopped = errors.New("task stopped")

func (s *stagings) stopApp(app protocol.AppID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for task := range s.tasks {
		if task.app == app {
			task.cancel(errStagingStopped)
		}
	}
}

// stopAll returns when every task has been answered.
func (s *stagings) stopAll() {
	s.mu.Lock()
	for task := range s.tasks {
		task.cancel(errStagingStopped)
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *stagings) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.tasks)
}

// onStage answers twice, whatever happens.
func (a *Agent) onStage(request protocol.StagingRequest, inbox string) {
	first := protocol.StagingReply{TaskID: request.TaskID, App: request.App}
	limits, held := a.stager.Limits(request), &reservation{}
	if a.announcer.saidGoodbye() {
		first.Error = new("Error staging: the agent is shutting down")
	} else if short := a.capacity.reserve(held, resources{limits.MemoryMB, limits.DiskMB}, nil); short != "" {
		first.Error = new(fmt.Sprintf("Not enough %s resources available", short))
	}
	if first.Error != nil {
		a.config.Log.Warn("staging refused", "app", request.App, "task", request.TaskID, "cause", *first.Error)
		a.config.Bus.Send(inbox, first)
		a.config.Bus.Send(inbox, first)
		return
	}
	a.stagings.start(a.work, request.App, func(ctx context.Context) {
		result := a.stager.Stage(ctx, request, func() {
			first.LogURL = new(a.directory.TaskURL(request.TaskID, "logs/"+stager.LogFile))
			a.config.Bus.Send(inbox, first)
		})
		a.collector.addStaging(request)
		if first.LogURL == nil {
			a.config.Bus.Send(inbox, result.Reply)
		}
		if result.Droplet != nil {
			defer result.Droplet.Release()
			if order := request.Start; order != nil && ctx.Err() == nil {
				order.SHA1 = result.Droplet.SHA1
				a.start(*order, held)
			}
		}
		// The room is free before the reply, since the requester's next step is to use it.
		a.capacity.resize(held, resources{})
		a.announcer.advertiseAll()
		a.config.Bus.Send(inbox, result.Reply)
	})
}
