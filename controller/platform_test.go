package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"dea/internal/api"
	"dea/internal/natsd"
	"dea/internal/testbed"
)

const testToken = "open sesame"

// platform is real NATS, a controller and a scripted agent.
type platform struct {
	*api.Client
	t          *testing.T
	nats       *natsd.Server
	controller *Controller
	stop       func() // the controller
	agent      *agent
	storeDir   string
}

func newPlatform(t *testing.T) *platform {
	t.Parallel()
	return newPlatformIn(t, t.TempDir())
}

func newPlatformIn(t *testing.T, dir string) *platform {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: dir, BusPassword: "bus-secret", StorePassword: "store-secret"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	p := &platform{t: t, nats: server, storeDir: dir, agent: startAgent(t, server.URL(natsd.Bus), "n1", 8192)}
	p.startController()
	eventuallyEqual(t, func() bool {
		nodes := must(p.Nodes(t.Context()))(t)
		return len(nodes) == 1 && nodes[0].Stages
	}, true)
	return p
}

func (p *platform) newController() *Controller {
	cfg := Config{Addr: "127.0.0.1:0", Token: testToken, Domain: "apps.test", RouterPort: 8080, RouteAPI: true, StoreDir: p.storeDir}
	c, err := New(cfg, testbed.Connect(p.t, p.nats.URL(natsd.Bus)), testbed.Connect(p.t, p.nats.URL(natsd.Store)), testbed.Logger(p.t))
	testbed.Must(p.t, err)
	return c
}

// startController makes a new controller the one that the client calls.
func (p *platform) startController() {
	c := p.newController()
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- c.Run(ctx, func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-ended:
		p.t.Fatal(err)
	}
	client, err := api.NewClient(api.Config{API: c.URL(), Token: testToken})
	testbed.Must(p.t, err)
	p.controller, p.Client = c, client
	p.stop = sync.OnceFunc(func() {
		client.HTTP.CloseIdleConnections()
		cancel()
		if err := <-ended; err != nil {
			p.t.Error(err)
		}
	})
	p.t.Cleanup(p.stop)
}

// tree is the inverse of downloadTree.
func tree(contents map[string]string) api.Listing { return api.List(filesOf(contents)...) }

func filesOf(contents map[string]string) []api.File {
	var files []api.File
	for name, content := range contents {
		file := api.File{Path: api.Name(name), Mode: 0o644}
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			file.Link = api.Name(target)
		} else if file.Dir = content == "/"; !file.Dir {
			file.Size, file.Hash = int64(len(content)), sha256.Sum256([]byte(content))
			file.Open = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }
		}
		files = append(files, file)
	}
	return files
}

func procfile(lines ...string) api.Push {
	return api.Push{Files: tree(map[string]string{"Procfile": strings.Join(lines, "\n")})}
}

func withWeb(push api.Push, settings api.ProcessSettings) api.Push {
	push.Processes = map[string]api.ProcessSettings{api.ProcessWeb: settings}
	return push
}

// outcome is all that a user sees of an operation.
type outcome struct {
	app           api.App
	err           error
	steps, output string
	upload        api.Upload
}

func (o *outcome) watch(progress api.Progress) {
	o.steps += progress.Step + "\n"
	o.output += string(progress.Output)
}

func (p *platform) tryPush(name string, push api.Push) *outcome {
	o := &outcome{}
	o.app, o.err = p.Push(p.t.Context(), name, push, func(upload api.Upload) { o.upload = upload }, o.watch)
	return o
}

func (p *platform) push(name string, push api.Push) *outcome {
	p.t.Helper()
	o := p.tryPush(name, push)
	testbed.Must(p.t, o.err)
	return o
}

func (p *platform) pushInBackground(name string, push api.Push) <-chan *outcome {
	done := make(chan *outcome, 1)
	go func() { done <- p.tryPush(name, push) }()
	return done
}

// must unwraps a call's result.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testbed.Must(t, err)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func eventuallyEqual[T any](t *testing.T, get func() T, want T) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if diff := cmp.Diff(want, get(), cmpopts.EquateEmpty()); diff != "" {
			return fmt.Errorf("-want +got:\n%s", diff)
		}
		return nil
	})
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in %q", part, text)
		}
	}
}

func refused(t *testing.T, err error, status int, parts ...string) (log string) {
	t.Helper()
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Status != status {
		t.Fatalf("got %#v, want status %d", err, status)
	}
	contains(t, refusal.Message, parts...)
	return refusal.Log
}

// releases lists "number state description".
func (p *platform) releases(name string) []string {
	var lines []string
	for _, r := range must(p.Releases(p.t.Context(), name))(p.t) {
		lines = append(lines, fmt.Sprintf("%d %s %s", r.Number, r.State, r.Description))
	}
	return lines
}

func (p *platform) timesStarted(command string) (n int) {
	for _, start := range p.agent.started() {
		if start.Command == command {
			n++
		}
	}
	return n
}
