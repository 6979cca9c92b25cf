package dea_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"dea/dea"
	"dea/dea/config"
	"dea/internal/install"
	"dea/internal/promise"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

type work = func(context.Context) error

// stepRig is an agent in the test's own process, whose pipelines can be upset at any step.
type stepRig struct {
	*testbed.Agent
	t    *testing.T
	idle []string // the footprint with nothing to do
	apps int

	mu     sync.Mutex
	seen   []string
	step   string
	upset  func(context.Context, work) error
	struck bool
}

func inStepRig(t *testing.T, body func(*stepRig)) {
	testbed.Isolated(t, func(t *testing.T) {
		hook := filepath.Join(testbed.Folder(t, map[string]string{"hook": "true"}), "hook")
		r := &stepRig{t: t, Agent: testbed.NewAgent(t,
			fmt.Sprintf("pool_size: 0\nhooks: {before_start: %s, after_start: %[1]s, before_stop: %[1]s, after_stop: %[1]s}", hook))}
		settings, _, err := config.Load(r.ConfigFile)
		testbed.Must(t, err)
		in, err := install.Open(r.DataDir)
		testbed.Must(t, err)
		defer in.Close()
		testbed.Binary(t, "dea-static")
		agent, err := dea.New(dea.Config{
			Config: settings, Install: in, ToolsDir: filepath.Dir(testbed.Binary(t, "dea-init")),
			Bus: testbed.Connect(t, r.NATS), Log: testbed.Logger(t), DirectoryLog: testbed.Logger(t),
		})
		testbed.Must(t, err)
		ctx, stop := context.WithCancel(promise.Intercept(t.Context(), r.intercept))
		ready, ended := make(chan struct{}), make(chan error, 1)
		go func() { ended <- agent.Run(ctx, func() { close(ready) }) }()
		defer func() {
			stop()
			testbed.Must(t, <-ended)
		}()
		<-ready
		r.ID, r.idle = agent.ID(), testbed.Footprint(t, r.DataDir)
		body(r)
	})
}

func (r *stepRig) intercept(ctx context.Context, step string, do work) error {
	r.mu.Lock()
	r.seen = append(r.seen, step)
	upset := r.upset
	if step != r.step {
		upset = nil
	}
	r.struck = r.struck || upset != nil
	r.mu.Unlock()
	if upset == nil {
		return do(ctx)
	}
	return upset(ctx, do)
}

// steps names those that run during the call.
func (r *stepRig) steps(during func()) []string {
	r.mu.Lock()
	r.seen = nil
	r.mu.Unlock()
	during()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.t.Log("steps:", strings.Join(r.seen, ", "))
	if len(r.seen) < 5 {
		r.t.Fatal("too few steps were seen")
	}
	return slices.Clone(r.seen)
}

var errPlanted = errors.New("a planted fault")

func fail(context.Context, work) error { return errPlanted }

// stops are a stop that comes as a step begins, and one that comes as it succeeds.
func (r *stepRig) stops(app func() protocol.AppID) map[string]func(context.Context, work) error {
	stop := func(ctx context.Context) {
		r.stop(app())
		<-ctx.Done()
	}
	return map[string]func(context.Context, work) error{
		"stopped before": func(ctx context.Context, do work) error {
			stop(ctx)
			return do(ctx)
		},
		"stopped after": func(ctx context.Context, do work) error {
			defer stop(ctx)
			return do(ctx)
		},
	}
}

func (r *stepRig) stop(app protocol.AppID, states ...protocol.State) {
	r.Bus.Send(protocol.SubjectStop, protocol.Stop{Filter: protocol.Filter{App: app, States: states}})
}

// with runs one case, and then checks that the agent has nothing left and nothing more to say.
func (r *stepRig) with(what, step string, upset func(context.Context, work) error, run func(app protocol.AppID)) {
	r.t.Log(what, step)
	r.mu.Lock()
	r.step, r.upset, r.struck = step, upset, step == ""
	r.apps++
	r.mu.Unlock()
	run(r.app())
	testbed.Eventually(r.t, func() error {
		status := testbed.Collect[protocol.Status](r.Agent, protocol.SubjectStatus, nil)[0]
		if found := r.Find(protocol.FindDroplet{Filter: protocol.Filter{App: r.app()}}); len(found) > 0 || status.ReservedMemoryMB != 0 {
			return fmt.Errorf("%d MB are reserved for %+v", status.ReservedMemoryMB, found)
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.struck || len(r.Exited.C) > 0 {
		r.t.Fatalf("%s %s: the step was reached: %t; further exits: %d", what, step, r.struck, len(r.Exited.C))
	}
}

func (r *stepRig) app() protocol.AppID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return protocol.AppID(fmt.Sprint("app", r.apps))
}

func (r *stepRig) wantExit(app protocol.AppID, reason protocol.ExitReason, description string) {
	r.t.Helper()
	if exit := r.Exited.Next(); exit.App != app || exit.Reason != reason || !strings.Contains(exit.Description, description) {
		r.t.Fatalf("got %+v, want %s with %q", exit, reason, description)
	}
}

// wantClean also pairs each route that was registered with its unregistration.
func (r *stepRig) wantClean() {
	testbed.AwaitFootprint(r.t, r.DataDir, r.idle)
	routed := map[protocol.AppID]bool{}
	for len(r.Registered.C) > 0 {
		routed[r.Registered.Next().App] = true
	}
	for len(r.Unregistered.C) > 0 {
		delete(routed, r.Unregistered.Next().App)
	}
	if len(routed) > 0 {
		r.t.Errorf("still routed: %v", routed)
	}
}

func TestAnInstanceFailedOrStoppedAtEachStep(t *testing.T) {
	inStepRig(t, func(r *stepRig) {
		// Each case has a droplet of its own, so that the fetch is a real one.
		order := func(app protocol.AppID) protocol.Start {
			return r.Order(string(app), map[string]string{
				"app/probe.pl": testbed.ProbeApp, "app/name": string(app), "staging_info.yml": "start_command: perl probe.pl\n",
			})
		}
		runAndStop := func(app protocol.AppID) {
			r.Run(order(app))
			testbed.Eventually(r.t, func() error { return r.lastSeen("after_start") })
			r.stop(app)
			r.wantExit(app, protocol.ReasonStopped, "")
		}
		all := r.steps(func() { r.with("untouched", "", nil, runAndStop) })
		firstOfStop := slices.Index(all, "after_start") + 1
		for _, step := range all[:firstOfStop] {
			r.with("failed at", step, fail, func(app protocol.AppID) {
				r.Send(order(app))
				r.wantExit(app, protocol.ReasonCrashed, step+": "+errPlanted.Error())
				r.stop(app, protocol.Crashed)
			})
			for what, upset := range r.stops(r.app) {
				r.with(what, step, upset, func(app protocol.AppID) {
					r.Send(order(app))
					r.wantExit(app, protocol.ReasonStopped, "")
				})
			}
		}
		for _, step := range all[firstOfStop:] {
			r.with("failed at", step, fail, runAndStop)
		}
		r.wantClean()
	})
}

func (r *stepRig) lastSeen(step string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.seen) == 0 || r.seen[len(r.seen)-1] != step {
		return fmt.Errorf("%s has not begun", step)
	}
	return nil
}

func TestAStagingFailedOrStoppedAtEachStep(t *testing.T) {
	inStepRig(t, func(r *stepRig) {
		t := r.t
		store := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body) // an upload may be cut
		}))
		defer store.Close()
		replies := testbed.Listen[protocol.StagingReply](t, r.Bus, "replies")
		blob := func(files map[string]string) string { return r.Order("blob", files).DropletURL }
		stage := func(app protocol.AppID) (failure string) {
			testbed.Must(t, r.Bus.Ask(protocol.SubjectStagingStart(r.ID), "replies", protocol.StagingRequest{
				App: app, TaskID: string(app), PackageURL: blob(map[string]string{"Procfile": "web: true"}), UploadURL: store.URL,
				CacheDownloadURL: blob(map[string]string{"kept": "x"}), CacheUploadURL: store.URL,
				AdminBuildpacks: []protocol.AdminBuildpack{{Key: "mine", URL: blob(map[string]string{
					"bin/detect": "#!/bin/sh\necho Mine", "bin/compile": "#!/bin/sh\ntouch $2/new; sleep 1000 &",
				})}},
			}))
			first, second := replies.Next(), replies.Next()
			if first.TaskID != string(app) || second.TaskID != string(app) || first.LogURL == nil || (second.SHA1 == nil) == (second.Error == nil) {
				t.Fatalf("the replies are %+v and %+v", first, second)
			}
			if second.Error != nil {
				return *second.Error
			}
			return ""
		}
		want := func(causes ...string) func(protocol.AppID) {
			return func(app protocol.AppID) {
				failure := stage(app)
				if !slices.ContainsFunc(causes, func(cause string) bool { return strings.Contains(failure, cause) && (cause == "") == (failure == "") }) {
					t.Fatalf("the failure is %q, want one of %q", failure, causes)
				}
			}
		}
		for _, step := range r.steps(func() { r.with("untouched", "", nil, want("")) }) {
			r.with("failed at", step, fail, want(errPlanted.Error()))
			for what, upset := range r.stops(r.app) {
				outcomes := []string{"task stopped"}
				if strings.HasPrefix(step, "upload") {
					outcomes = append(outcomes, "") // the stop may come too late to matter
				}
				r.with(what, step, upset, want(outcomes...))
			}
		}
		if r.wantClean(); len(replies.C) > 0 {
			t.Errorf("a third reply: %+v", replies.Next())
		}
	})
}
