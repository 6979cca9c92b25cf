package stager

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/droplet"
	"dea/internal/protocol"
	"dea/internal/stack"
	"dea/internal/testbed"
)

// rig is a stager with real containers, a blob store and a private mirror.
type rig struct {
	*Stager
	t      *testing.T
	stack  *stack.Stack
	blobs  *blobStore
	mirror *testbed.Mirror

	dataDir   string
	footprint []string
}

func inRig(t *testing.T, configure func(*Config), body func(*testing.T, *rig)) {
	testbed.Isolated(t, func(t *testing.T) {
		node := containertest.Config(t)
		r := &rig{t: t, blobs: newBlobStore(t), mirror: testbed.NewMirror(t), dataDir: node.Install.Dir}
		r.mirror.HandleFunc("/stalled/", r.blobs.stall)
		droplets, err := droplet.Open(droplet.Config{Dir: filepath.Join(r.dataDir, "droplets")})
		testbed.Must(t, err)
		cfg := Config{
			Containers: containertest.Open(t, node), Stacks: node.Stacks, Droplets: droplets,
			Dir: filepath.Join(r.dataDir, "staging"), Logger: testbed.Logger(t),
			Certificates: r.mirror.Certificate, Egress: []protocol.EgressRule{r.mirror.Egress},
		}
		if configure != nil {
			configure(&cfg)
		}
		r.Stager, err = New(cfg)
		testbed.Must(t, err)
		defer r.Close()
		r.stack, err = node.Stacks.Get("")
		testbed.Must(t, err)
		r.footprint = testbed.Footprint(t, r.dataDir)
		body(t, r)
	})
}

func (r *rig) mirrorURL(path string) string { return r.mirror.URL + path }

// request stages an app with buildpacks that were sent with it. All requests share one cache.
func (r *rig) request(app files, buildpacks ...files) protocol.StagingRequest {
	id := uuid.NewString()
	request := protocol.StagingRequest{
		App: "app", TaskID: id,
		PackageURL: r.blobs.put(id, app.tar(r.t)), UploadURL: r.blobs.url(id + ".tgz"),
		CacheDownloadURL: r.blobs.url("cache"), CacheUploadURL: r.blobs.url("cache"),
	}
	for i, buildpack := range buildpacks {
		key := fmt.Sprint("pack", i)
		request.AdminBuildpacks = append(request.AdminBuildpacks, protocol.AdminBuildpack{Key: key, URL: r.blobs.put(id+key, buildpack.tgz(r.t))})
		request.Properties.Buildpacks = append(request.Properties.Buildpacks, key)
	}
	return request
}

type result struct{ Result }

func (r *rig) stage(ctx context.Context, request protocol.StagingRequest) result {
	r.t.Helper()
	built := result{r.Stage(ctx, request, func() {})}
	if built.Droplet != nil {
		r.t.Cleanup(built.Droplet.Release)
	}
	if said := built.said() + fmt.Sprint(built.Reply.Buildpacks); strings.Contains(said, "blob-secret") || strings.Contains(said, "hunter2") {
		r.t.Errorf("a secret is in the reply:\n%s", said)
	}
	return built
}

func (r *rig) mustStage(request protocol.StagingRequest) result {
	r.t.Helper()
	built := r.stage(r.t.Context(), request)
	if built.Reply.Error != nil {
		r.t.Fatal(built.said())
	}
	return built
}

// said is the error and the log.
func (b result) said() string {
	var said string
	for _, text := range []*string{b.Reply.Error, b.Reply.Log} {
		if text != nil {
			said += *text + "\n"
		}
	}
	return said
}

func (b result) file(t *testing.T, name string) string {
	content, err := os.ReadFile(filepath.Join(b.Droplet.Dir, name))
	testbed.Must(t, err)
	return string(content)
}

func (r *rig) logOf(taskID string) string {
	root, _, ok := r.Log(taskID)
	if !ok {
		r.t.Fatal("the task has no log")
	}
	log, err := root.ReadFile(LogFile)
	testbed.Must(r.t, err)
	return string(log)
}

// wantOutput starts a droplet as the agent does, in a container that cannot reach the mirror.
func (r *rig) wantOutput(built result, want string) {
	r.t.Helper()
	limits := containertest.Limits
	limits.MemoryMB = 256
	box, err := r.cfg.Containers.Claim(r.t.Context(), container.Spec{Stack: r.stack, Limits: limits})
	testbed.Must(r.t, err)
	defer func() { testbed.Must(r.t, box.Destroy()) }()
	testbed.Must(r.t, box.MountHome(built.Droplet.Dir))
	var output strings.Builder
	_, err = box.Run(r.t.Context(), container.Process{
		Args: bash(`exec 2>&1; shopt -s nullglob; for f in ../profile.d/* .profile.d/*; do source "$f"; done; exec bash -c "$1"`, built.Droplet.StartCommand),
		Env:  append([]string{"HOME=" + appDir, "DEPS_DIR=" + depsDir, "PORT=8080", "MEMORY_LIMIT=256m"}, r.stack.Env...),
		Dir:  appDir, Stdout: &output,
	})
	testbed.Must(r.t, err)
	if got := strings.TrimSpace(output.String()); got != want {
		r.t.Errorf("%q printed %q, want %q\n%s", built.Droplet.StartCommand, got, want, built.said())
	}
}

// wantNothingLeft looks for containers, turns in the queue, and files that are still open.
func (r *rig) wantNothingLeft() {
	r.t.Helper()
	r.clearing.Wait()
	testbed.AwaitFootprint(r.t, r.dataDir, r.footprint)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.Contains(target, "transit-") {
			r.t.Errorf("%s is open", target)
		}
	}
	if len(r.turns) > 0 {
		r.t.Error("a turn was not given back")
	}
}

func wantFailure(t *testing.T, built result, kind protocol.StagingErrorType, want string) {
	t.Helper()
	reply := built.Reply
	if reply.ErrorInfo == nil || reply.ErrorInfo.Type != kind || !strings.Contains(built.said(), want) || reply.SHA1 != nil || built.Droplet != nil {
		t.Errorf("want %s and %q, got %v:\n%s", kind, want, reply.ErrorInfo, built.said())
	}
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.4000s", part, text)
		}
	}
}

// blobStore keeps blobs by name. It refuses "refused", and never answers for "stalled".
type blobStore struct {
	base     string
	blobs    sync.Map
	stalling chan struct{}
}

func newBlobStore(t *testing.T) *blobStore {
	store := &blobStore{stalling: make(chan struct{})}
	server := httptest.NewServer(store)
	t.Cleanup(server.Close)
	store.base = server.URL
	return store
}

func (s *blobStore) url(name string) string { return s.base + "/" + name + "?signature=blob-secret" }

func (s *blobStore) put(name string, content []byte) string {
	s.blobs.Store(s.url(name), content)
	return s.url(name)
}

func (s *blobStore) get(url string) []byte {
	stored, _ := s.blobs.Load(url)
	content, _ := stored.([]byte)
	return content
}

func (s *blobStore) stall(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	s.stalling <- struct{}{}
	<-r.Context().Done()
}

func (s *blobStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch name := r.URL.Path[1:]; {
	case name == "refused":
		w.WriteHeader(http.StatusForbidden)
	case name == "stalled":
		s.stall(w, r)
	case r.Method == http.MethodPost:
		if file, _, err := r.FormFile("upload[droplet]"); err != nil {
			w.WriteHeader(http.StatusBadRequest)
		} else {
			content, _ := io.ReadAll(file)
			s.put(name, content)
		}
	case s.get(s.url(name)) == nil:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = w.Write(s.get(s.url(name)))
	}
}
