package logs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"dea/directory"
	"dea/internal/api"
	"dea/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a real directory server, and a controller whose every word the test chooses.
type fixture struct {
	t          *testing.T
	dir        string
	controller *httptest.Server
	client     *api.Client
	fileBytes  atomic.Int64 // that the client has been sent in ranges
	tails      atomic.Int64
	offline    atomic.Bool // the node cannot be reached
	stall      sync.Mutex  // held, it is a terminal that does not read

	mu      sync.Mutex
	trees   map[string]directory.Tree
	app     *api.App
	changed chan struct{}
	printed strings.Builder
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), trees: map[string]directory.Tree{}, app: &api.App{}, changed: make(chan struct{})}
	files, err := directory.New(directory.Config{
		V1Addr: "127.0.0.1:0", V2Addr: "127.0.0.1:0", Key: "key", IdleTimeout: 20 * time.Millisecond,
		Instance: f.lookUp, Log: testbed.Logger(t),
	})
	testbed.Must(t, err)
	var running sync.WaitGroup
	running.Go(func() { _ = files.Run(t.Context(), func() {}) })
	t.Cleanup(running.Wait)

	routes := http.NewServeMux()
	routes.HandleFunc("/v1/apps/a", func(w http.ResponseWriter, _ *http.Request) {
		app, _ := f.now()
		_ = json.NewEncoder(w).Encode(app)
	})
	routes.HandleFunc("/v1/apps/a/watch", f.serveWatch)
	routes.HandleFunc("/v1/apps/a/instances/{id}/url", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(api.FileURL{URL: files.InstanceURL(r.PathValue("id"), r.FormValue("path"))})
	})
	f.controller = httptest.NewServer(routes)
	t.Cleanup(f.controller.Close)
	f.client, err = api.NewClient(api.Config{API: f.controller.URL})
	testbed.Must(t, err)
	transport := api.NewTransport()
	t.Cleanup(transport.CloseIdleConnections)
	f.client.HTTP.Transport = meter{f, transport}
	return f
}

type meter struct {
	*fixture
	next http.RoundTripper
}

func (m meter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("tail") {
		m.tails.Add(1)
	}
	if r.URL.Query().Has("hmac") && m.offline.Load() {
		return nil, os.ErrDeadlineExceeded
	}
	response, err := m.next.RoundTrip(r)
	if err == nil && r.Header.Get("Range") != "" {
		m.fileBytes.Add(response.ContentLength)
	}
	return response, err
}

func (f *fixture) lookUp(id string) (directory.Tree, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if tree, ok := f.trees[id]; ok {
		return tree, nil
	}
	return directory.Tree{}, directory.ErrUnknown
}

func (f *fixture) now() (*api.App, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.app, f.changed
}

func (f *fixture) serveWatch(w http.ResponseWriter, r *http.Request) {
	for r.Context().Err() == nil {
		app, changed := f.now()
		event := api.Progress{App: app}
		if app == nil {
			event.Error = &api.Error{Status: http.StatusNotFound, Message: "no such app"}
		}
		_ = json.NewEncoder(w).Encode(event)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
	}
}

func (f *fixture) report(app *api.App) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.app, f.changed = app, make(chan struct{})
}

func running(id string) api.Instance { return api.Instance{ID: id, Process: "web", State: "RUNNING"} }

func crash(id string) api.Instance {
	return api.Instance{ID: id, Process: "web", State: "CRASHED"}
}

func (f *fixture) list(instances ...api.Instance) { f.report(&api.App{Instances: instances}) }

// create gives an instance its empty logs, and returns what ends it.
func (f *fixture) create(id string) (end func()) {
	testbed.Must(f.t, os.Mkdir(filepath.Join(f.dir, id), 0o700))
	f.write(id, "stdout", "")
	f.write(id, "stderr", "")
	root, err := os.OpenRoot(filepath.Join(f.dir, id))
	testbed.Must(f.t, err)
	f.t.Cleanup(func() { root.Close() })
	done := make(chan struct{})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.trees[id] = directory.Tree{Logs: root, Done: done}
	return func() { close(done) }
}

func (f *fixture) write(id, stream, text string) {
	file, err := os.OpenFile(filepath.Join(f.dir, id, stream+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testbed.Must(f.t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	testbed.Must(f.t, err)
}

func (f *fixture) rotate(id string) {
	path := filepath.Join(f.dir, id, "stdout.log")
	testbed.Must(f.t, os.Rename(path, path+".1"))
	f.write(id, "stdout", "")
}

// Write is the terminal.
func (f *fixture) Write(data []byte) (int, error) {
	f.mu.Lock()
	f.printed.Write(data)
	f.mu.Unlock()
	f.stall.Lock()
	defer f.stall.Unlock()
	return len(data), nil
}

func (f *fixture) reader(lines int) *Reader {
	return &Reader{Client: f.client, App: "a", Lines: lines, Out: f, Notef: f.t.Logf}
}

func (f *fixture) follow(lines int) (interrupt func(), result <-chan error) {
	ctx, cancel := context.WithCancel(f.t.Context())
	ended := make(chan error, 1)
	var following sync.WaitGroup
	following.Go(func() { ended <- f.reader(lines).Follow(ctx) })
	f.t.Cleanup(following.Wait)
	return cancel, ended
}

// lines is what has been printed for one source of one instance.
func (f *fixture) lines(id, source string) (lines []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for line := range strings.Lines(f.printed.String()) {
		if text, ok := strings.CutPrefix(line, fmt.Sprintf("web.0 %s %-6s | ", id, source)); ok {
			lines = append(lines, strings.TrimSuffix(text, "\n"))
		}
	}
	return lines
}

func (f *fixture) await(id, source string, want ...string) {
	f.t.Helper()
	testbed.Eventually(f.t, func() error {
		if got := f.lines(id, source); !slices.Equal(got, want) {
			return fmt.Errorf("%s %s: got %.60q, want %.60q", id, source, got, want)
		}
		return nil
	})
}

// awaitTails waits for more tails to be asked for, as they are after each silence or failure.
func (f *fixture) awaitTails(more int64) {
	f.t.Helper()
	want := f.tails.Load() + more
	testbed.Eventually(f.t, func() error {
		if got := f.tails.Load(); got < want {
			return fmt.Errorf("%d tails, not %d", got, want)
		}
		return nil
	})
}
