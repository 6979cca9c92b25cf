package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"

	"dea/controller/scheduler"
	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	// buildLimit covers the wait in a node's queue too. The node's own limit on a build is shorter.
	buildLimit = 2 * time.Hour
	// stagerPatience lets adverts arrive, after a start or a new stack, before the lack of a stager is believed.
	stagerPatience = 2 * time.Second
	stopPatience   = 5 * time.Second
)

// build is a staging under way, as the blob URLs see it.
type build struct {
	push    *push
	created time.Time
	// Guarded by leader.mu.
	droplet store.Blob
	sha1    string
}

var errClientLeft = refusef(http.StatusConflict, "the build was ended, because dea push was")

// stage has a node turn the push into a droplet, and relays the log.
func (op *operation) stage(client context.Context, p *push, draft *release) (*droplet, error) {
	ctx, cancel := context.WithCancelCause(op.ctx)
	defer cancel(nil)
	defer context.AfterFunc(client, func() { cancel(errClientLeft) })()
	ctx, stop := context.WithTimeoutCause(ctx, buildLimit, failedf("the build did not end within %s", buildLimit))
	defer stop()
	// staging.stop ends all of an app's builds, so ours begins only when the one that it superseded is gone.
	if err := op.acquire(ctx, op.app.building); err != nil {
		return nil, err
	}
	defer func() { <-op.app.building }()

	placed, err := op.placeBuild(ctx, draft)
	if err != nil {
		return nil, err
	}
	defer op.scheduler.EndBuild(placed)
	task, b := uuid.NewString(), &build{push: p, created: time.Now().Truncate(time.Second)}
	op.mu.Lock()
	op.builds[task] = b
	op.mu.Unlock()
	defer func() {
		op.mu.Lock()
		defer op.mu.Unlock()
		delete(op.builds, task)
	}()

	op.out.stepf("Building %s", op.app.name)
	began := time.Now()
	reply, err := op.converse(ctx, placed, op.stagingRequest(placed.Node, task, p, draft))
	if err != nil {
		return nil, err
	}
	op.log.Info("built", "app", op.app.name, "node", placed.Node, "duration", time.Since(began))
	op.mu.Lock()
	defer op.mu.Unlock()
	if b.sha1 == "" || reply.SHA1 != nil && *reply.SHA1 != b.sha1 {
		return nil, failedf("node %s did not upload the droplet that it built; push again", placed.Node)
	}
	return &droplet{Blob: b.droplet, SHA1: b.sha1, Commands: commands(reply), Buildpacks: reply.Buildpacks}, nil
}

func (op *operation) placeBuild(ctx context.Context, draft *release) (*scheduler.Build, error) {
	for began := time.Now(); ; {
		placed, err := op.scheduler.BeginBuild(draft.Stack, draft.settings(api.ProcessWeb).limits())
		switch {
		case err == nil:
			return placed, nil
		case time.Since(began) > stagerPatience:
			return nil, failedf("%s", err)
		case !wait.Sleep(ctx, 10*time.Millisecond):
			return nil, context.Cause(ctx)
		}
	}
}

func (op *operation) stagingRequest(node, task string, p *push, draft *release) protocol.StagingRequest {
	web := draft.settings(api.ProcessWeb)
	request := protocol.StagingRequest{
		App: op.app.id, TaskID: task, Stack: draft.Stack, MemoryMB: web.MemoryMB, DiskMB: web.DiskMB,
		LogTicket:      op.logTicket(node, op.app.id),
		PackageURL:     op.sign(http.MethodGet, buildPath(task, "package")),
		UploadURL:      op.sign(http.MethodPost, buildPath(task, "droplet")),
		CacheUploadURL: op.sign(http.MethodPost, cachePath(op.app.id, draft.Stack)),
	}
	if cache, ok := p.pins.stateOf(op.app.name).record.Caches[draft.Stack]; ok {
		request.CacheDownloadURL = op.sign(http.MethodGet, blobPath(cache))
	}
	properties := &request.Properties
	properties.Services, properties.Env, request.Egress = op.supply(draft.unfilled(), draft.environment())
	request.Egress, properties.Meta.Command = append(request.Egress, op.stateOf(op.app).record.Egress...), web.Command
	properties.Resources.MemoryMB, properties.Resources.DiskMB, properties.Resources.FDs = web.MemoryMB, web.DiskMB, descriptors
	for _, b := range draft.Buildpacks {
		properties.Buildpacks = append(properties.Buildpacks, b.Name)
		if b.Archive != nil {
			url := op.sign(http.MethodGet, blobPath(*b.Archive))
			request.AdminBuildpacks = append(request.AdminBuildpacks, protocol.AdminBuildpack{Key: b.Name, URL: url})
		}
	}
	// The original agents take one buildpack, under these names.
	if len(draft.Buildpacks) == 1 {
		if b := draft.Buildpacks[0]; strings.Contains(b.Name, "://") {
			properties.Buildpack = b.Name
		} else {
			properties.BuildpackKey = b.Name
		}
	}
	return request
}

// converse sends the request and returns the last reply, if that is a success.
func (op *operation) converse(ctx context.Context, placed *scheduler.Build, request protocol.StagingRequest) (reply protocol.StagingReply, err error) {
	replies := make(chan *nats.Msg, 8)
	subscription, err := op.bus.ChanSubscribe(op.bus.NewInbox(), replies)
	if err != nil {
		return reply, err
	}
	defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
	if err := op.bus.Ask(protocol.SubjectStagingStart(placed.Node), subscription.Subject, request); err != nil {
		return reply, fmt.Errorf("ask for a build: %w", err)
	}
	var log *relay
	defer func() { log.stop() }()
	for {
		select {
		case <-ctx.Done():
			op.stopBuild(replies)
			return reply, context.Cause(ctx)
		case <-placed.Lost:
			op.bus.Send(protocol.SubjectStagingStop, protocol.StagingStop{App: op.app.id})
			return reply, failedf("node %s went away during the build; push again", placed.Node)
		case msg := <-replies:
			if reply, err = decodeReply(msg); err != nil {
				return reply, failedf("node %s did not take the build (%s); push again", placed.Node, err)
			}
		}
		if !isLast(reply) {
			if log == nil {
				log = op.files.relay(ctx, *reply.LogURL, op.out)
				defer op.noteBuildLog(op.app, request.TaskID, *reply.LogURL)()
			}
			continue
		}
		finishLog(log, reply, op.out)
		if reply.Error != nil {
			return reply, failedf("the build failed: %.2000s", *reply.Error)
		}
		return reply, nil
	}
}

func decodeReply(msg *nats.Msg) (protocol.StagingReply, error) {
	if len(msg.Data) == 0 {
		return protocol.StagingReply{}, errors.New("it is not listening") // NATS's answer when nobody is subscribed
	}
	return bus.Decode[protocol.StagingReply](msg.Data)
}

func isLast(reply protocol.StagingReply) bool { return reply.Error != nil || reply.LogURL == nil }

func (op *operation) stopBuild(replies <-chan *nats.Msg) {
	op.bus.Send(protocol.SubjectStagingStop, protocol.StagingStop{App: op.app.id})
	for timeout := time.After(stopPatience); ; {
		select {
		case msg := <-replies:
			if reply, err := decodeReply(msg); err != nil || isLast(reply) {
				return
			}
		case <-timeout:
			return
		case <-op.leader.ctx.Done():
			return
		}
	}
}

// finishLog sends what the relay has not. The last reply holds the log's end, so there is seldom anything to wait for.
func finishLog(log *relay, reply protocol.StagingReply, out *stream) {
	var end string
	if reply.Log != nil {
		end = *reply.Log
	}
	size := reply.LogSize
	if size == 0 {
		size = int64(len(end))
	}
	if reply.Log == nil || size-log.sent() > int64(len(end)) {
		log.drain()
	}
	log.stop()
	switch unsent := size - log.sent(); {
	case unsent > int64(len(end)):
		out.output(fmt.Appendf(nil, "\n[%d bytes of the log are left out]\n%s", unsent-int64(len(end)), end))
	case unsent >= size:
		out.output([]byte(end))
	case unsent > 0:
		out.output([]byte(end[int64(len(end))-unsent:]))
	}
}

// commands gives each process type's. An original agent names fewer, and a 2013 one none: its droplets start themselves.
func commands(reply protocol.StagingReply) map[string]string {
	found := cloneMap(reply.Procfile)
	maps.Copy(found, reply.Processes)
	if _, hasWeb := found[api.ProcessWeb]; !hasWeb && reply.Processes == nil && reply.Buildpacks == nil {
		found[api.ProcessWeb] = ""
	}
	maps.DeleteFunc(found, func(name, _ string) bool { return !processForm.MatchString(name) })
	return found
}
