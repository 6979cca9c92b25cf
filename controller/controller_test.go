package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sys/unix"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestARestartedControllerKeepsEverythingAndRestartsNothing(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	second := startAgent(t, p.nats.URL(natsd.Bus), "n2", 8192)
	eventuallyEqual(t, func() int { return len(must(p.Nodes(ctx))(t)) }, 2)
	before := p.push("shop", withWeb(procfile("web: serve"), api.ProcessSettings{Instances: new(4)})).app
	must(p.AddRoute(ctx, api.Route{Route: "old", Address: "127.0.0.1:3000"}))(t)
	routes, events := must(p.Routes(ctx))(t), must(p.Events(ctx, "shop"))(t)
	byHand := protocol.Start{App: "x", Version: "v", Name: "x", Index: new(0), Partition: "default", Command: "foreign"}
	byHand.SHA1, byHand.Limits = strings.Repeat("0", 40), protocol.Limits{MemoryMB: 1, DiskMB: 1, FDs: 1}
	second.bus.Send(protocol.SubjectStart("n2"), byHand)
	eventuallyEqual(t, func() (stored []api.Event) {
		must(p.controller.leading.Load().term.Get(ctx, eventsKey(protocol.AppID(before.ID)), &stored))(t)
		return stored
	}, events)
	p.stop()

	// The second node is slow to answer. The first has room for its instances, and must not get them.
	second.mu.Lock()
	p.startController()
	eventuallyEqual(t, func() int { return must(p.App(ctx, "shop"))(t).Processes[0].Running }, 2)
	second.mu.Unlock()
	eventuallyEqual(t, func() api.App { return must(p.App(ctx, "shop"))(t) }, before)
	equal(t, must(p.Routes(ctx))(t), routes)
	equal(t, must(p.Events(ctx, "shop"))(t), events)
	equal(t, len(p.agent.started()), 2)
	equal(t, second.holds(), []string{"foreign RUNNING", "serve RUNNING", "serve RUNNING"})
	equal(t, p.push("shop", procfile("web: serve")).upload, api.Upload{})
}

func TestARolloutThatIsCutShortIsUndone(t *testing.T) {
	p := newPlatform(t)
	p.push("shop", procfile("web: old"))
	done := p.pushInBackground("shop", procfile("web: hang"))
	eventuallyEqual(t, p.agent.holds, []string{"hang STARTING", "old RUNNING"})
	p.stop()
	refused(t, (<-done).err, http.StatusServiceUnavailable, "stopping")
	p.startController()
	eventuallyEqual(t, p.agent.holds, []string{"old RUNNING"})
	equal(t, p.timesStarted("old"), 1)
	equal(t, p.releases("shop"), []string{"1 current push", "2 failed push"})
}

func TestAStandbyTakesOver(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	id := p.push("shop", procfile("web: serve")).app.Instances[0].ID
	leader, stopLeader := p.controller.URL(), p.stop
	p.startController()
	equal(t, must(p.App(ctx, "shop"))(t).Instances[0].ID, id)
	must(download(ctx, strings.Replace(p.agent.started()[0].DropletURL, leader, p.controller.URL(), 1)))(t)
	equal(t, p.push("cart", procfile("web: cart")).app.Release, 1)
	testbed.Must(t, p.Delete(ctx, "cart"))
	eventuallyEqual(t, p.agent.holds, []string{"serve RUNNING"})
	equal(t, p.controller.leading.Load() == nil, true)
	stopLeader()
	p.agent.crash(id, "while nobody led")
	eventuallyEqual(t, p.agent.holds, []string{"serve CRASHED", "serve RUNNING"})
	equal(t, must(p.App(ctx, "shop"))(t).Instances[0].ExitDescription, "while nobody led")
}

func TestDownloadsWaitForMemory(t *testing.T) {
	p := newPlatform(t)
	p.push("shop", procfile("web: serve"))
	url := p.agent.started()[0].DropletURL
	testbed.Must(t, p.controller.downloads.Acquire(t.Context(), downloadBytes))
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := download(brief, url); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with no memory to spare, a download got %v", err)
	}
	p.controller.downloads.Release(downloadBytes)
	must(download(t.Context(), url))(t)
	eventuallyEqual(t, func() bool { return p.controller.downloads.TryAcquire(downloadBytes) }, true)
}

func TestAStoreOfAnotherFormatIsLeftAlone(t *testing.T) {
	p := newPlatform(t)
	testbed.Must(t, p.controller.leading.Load().term.Put(installKey, install{Format: storeFormat + 1}))
	p.stop()
	if err := p.newController().Run(t.Context(), func() { t.Error("ready") }); !errors.Is(err, bus.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestTheStoreLevelsOffAndEmpties(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	js := must(jetstream.New(testbed.Connect(t, p.nats.URL(natsd.Store)).Conn))(t)
	blobs := func() int { return int(must(js.Stream(ctx, "OBJ_dea"))(t).CachedInfo().State.NumSubjects / 2) }
	for i := range 12 {
		p.push("shop", procfile(fmt.Sprint("web: serve", i)))
	}
	equal(t, p.releases("shop"), []string{"8 superseded push", "9 superseded push", "10 superseded push", "11 superseded push", "12 current push"})
	eventuallyEqual(t, blobs, keptDroplets+3) // and a pack, an index and a cache
	must(p.Rollback(ctx, "shop", api.Rollback{Release: 8}, nil))(t)
	starts := p.agent.started()
	must(download(ctx, starts[len(starts)-1].DropletURL))(t)
	_, err := download(ctx, starts[0].DropletURL)
	contains(t, fmt.Sprint(err), "404")

	testbed.Must(t, p.Delete(ctx, "shop"))
	equal(t, p.agent.holds(), nil)
	eventuallyEqual(t, blobs, 0)
	equal(t, must(must(js.KeyValue(ctx, "dea"))(t).Keys(ctx))(t), []string{"install", "leader", "nodes"})
}

func TestAnUploadNeverFillsTheDisk(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dir := t.TempDir()
		testbed.Must(t, unix.Mount("small", dir, "tmpfs", 0, "size=160m"))
		t.Cleanup(func() { testbed.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		p := newPlatformIn(t, dir)
		testbed.Must(t, os.WriteFile(filepath.Join(dir, "another's"), make([]byte, 90<<20), 0o600))
		large := api.Push{Files: tree(map[string]string{"large": strings.Repeat("x", 80<<20)})}
		refused(t, p.tryPush("shop", large).err, http.StatusInsufficientStorage, "nearly full")
		testbed.Eventually(t, func() error { return p.tryPush("shop", procfile("web: serve")).err })
	})
}

func TestNothingIsServedWithoutTheTokenOrASignature(t *testing.T) {
	p, ctx := newPlatform(t), t.Context()
	p.push("shop", procfile("web: serve"))
	stranger := must(api.NewClient(api.Config{API: p.controller.URL(), Token: testToken + "!"}))(t)
	refused(t, errOf(stranger.Env(ctx, "shop")), http.StatusUnauthorized)
	refused(t, stranger.Delete(ctx, "shop"), http.StatusUnauthorized)

	url, request := p.agent.started()[0].DropletURL, p.agent.built()[0].request
	bare, query, _ := strings.Cut(url, "?")
	path := strings.TrimPrefix(bare, p.controller.URL())
	l := p.controller.leading.Load()
	for _, c := range []struct {
		method, url string
		want        int
	}{
		{http.MethodGet, url + "&async=true", http.StatusOK},
		{http.MethodGet, bare, http.StatusForbidden},
		{http.MethodGet, bare + "0?" + query, http.StatusForbidden},
		{http.MethodGet, strings.Replace(url, "expires=", "expires=9", 1), http.StatusForbidden},
		{http.MethodGet, l.signUntil(http.MethodGet, path, time.Now().Add(-2*time.Second)), http.StatusForbidden},
		{http.MethodGet, l.sign(http.MethodPost, path), http.StatusForbidden},
		{http.MethodGet, request.CacheUploadURL, http.StatusUnauthorized},
		{http.MethodPost, request.CacheUploadURL, http.StatusBadRequest},
		{http.MethodPost, request.UploadURL, http.StatusNotFound},
		{http.MethodGet, request.PackageURL, http.StatusNotFound},
	} {
		response := must(p.HTTP.Do(must(http.NewRequest(c.method, c.url, nil))(t)))(t)
		response.Body.Close()
		if response.StatusCode != c.want {
			t.Errorf("%s %s gave %d, want %d", c.method, c.url, response.StatusCode, c.want)
		}
	}
}
