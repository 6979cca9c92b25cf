package stager

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestFailuresHaveATypeAndACause(t *testing.T) {
	inRig(t, func(cfg *Config) { cfg.MemoryMB, cfg.DiskMB = 64, 32 }, func(t *testing.T, r *rig) {
		type request = protocol.StagingRequest
		app := files{"Procfile": "web: true"}
		compiling := func(script string) request { return r.request(app, files{"bin/compile": "#!/bin/bash\n" + script}) }
		releasing := func(script string) request {
			return r.request(app, files{"bin/compile": "#!/bin/sh", "bin/release": "#!/bin/bash\n" + script})
		}
		changed := func(change func(*request)) request {
			request := r.request(app)
			change(&request)
			return request
		}
		naming := func(name string) request { return changed(func(q *request) { q.Properties.Buildpack = name }) }
		hostFile := filepath.Join(t.TempDir(), "Procfile")
		testbed.Must(t, os.WriteFile(hostFile, []byte("web: from the host"), 0o644))

		r.publish(files{"big.zip": "PK\x03\x04" + strings.Repeat("x", 40<<20)})
		for _, c := range []struct {
			request request
			kind    protocol.StagingErrorType
			want    string // in the error or the log
		}{
			{r.request(files{"procfile.txt": "web: x"}), protocol.StagingNoAppDetected, "Rename it to Procfile"},
			{compiling("echo boom >&2; exit 3"), protocol.StagingCompileFailed, "Script exited with status 3"},
			{compiling("kill -9 $$"), protocol.StagingCompileFailed, "status 137"},
			{compiling("rm -r $1; mkfifo $1"), protocol.StagingCompileFailed, "removed the app's folder"},
			{r.request(app, files{"bin/compile": "#!/bin/sh\r\ntrue\r\n"}), protocol.StagingCompileFailed, "Windows line endings"},
			{r.request(files{"Staticfile": "root: dist"}), protocol.StagingCompileFailed, "dist, is not a folder"},
			{releasing("echo why; exit 1"), protocol.StagingReleaseFailed, "why"},
			{releasing("echo just words"), protocol.StagingReleaseFailed, "line 1"},
			{releasing("yes '#' | head -c 1M"), protocol.StagingReleaseFailed, "over 64 KB"},
			{releasing("echo 'default_process_types: {../x: y}'"), protocol.StagingReleaseFailed, "cannot name a process"},
			{compiling("mkfifo $DEPS_DIR/0/launch.yml"), protocol.StagingReleaseFailed, "not a regular file"},
			{r.request(files{"Procfile": "web: a\nb"}), protocol.StagingBadProcfile, "line 2"},
			{r.request(files{"Procfile": "web: " + strings.Repeat("x", 40<<10)}), protocol.StagingBadProcfile, "32 KB"},
			{compiling("truncate -s 2M $1/Procfile"), protocol.StagingBadProcfile, "over the limit of 1 MB"},
			{compiling("rm $1/Procfile; mkfifo $1/Procfile"), protocol.StagingBadProcfile, "not a regular file"},
			{compiling("ln -sf " + hostFile + " $1/Procfile"), protocol.StagingBadProcfile, "escapes"},
			{compiling("head -c 200M /dev/zero | tail"), protocol.StagingOutOfMemory, "64 MB"},
			{compiling("head -c 40M /dev/zero >$1/big"), protocol.StagingOutOfDisk, "32 MB"},
			{compiling("head -c 40M /dev/zero >/tmp/big || { rm /tmp/big; exit 1; }"), protocol.StagingOutOfDisk, "32 MB"},
			{compiling("truncate -s 1T $1/sparse"), protocol.StagingOutOfDisk, "over the limit"},
			{r.request(files{"big": strings.Repeat("x", 40<<20)}), protocol.StagingOutOfDisk, "32 MB"},
			{naming(r.mirrorURL("/big.zip")), protocol.StagingOutOfDisk, "32 MB"},
			{r.request(files{"../out": "x"}), protocol.StagingDownloadFailed, "leaves the archive's folder"},
			{changed(func(q *request) { q.PackageURL = r.blobs.url("missing") }), protocol.StagingDownloadFailed, "404"},
			{changed(func(q *request) { q.UploadURL = r.blobs.url("refused") }), protocol.StagingUploadFailed, "403"},
			{changed(func(q *request) { q.Stack = "windows" }), protocol.StagingUnknownStack, "Error staging: Stack windows does not exist"},
			{naming("php"), protocol.StagingBuildpackUnusable, "give one of static, ruby"},
			{naming("--upload-pack=touch x:y"), protocol.StagingBuildpackUnusable, "must be well formed"},
			{naming("file:///usr/x"), protocol.StagingBuildpackUnusable, "must be well formed"},
			{naming(r.mirrorURL("/x.git#--upload-pack=id")), protocol.StagingBuildpackUnusable, "not the name of a branch"},
			{r.request(app, files{"README": ""}), protocol.StagingBuildpackUnusable, "no bin/compile"},
			{r.request(app, files{"bin/build": ""}), protocol.StagingBuildpackUnusable, "Cloud Native Buildpack"},
		} {
			wantFailure(t, r.stage(t.Context(), c.request), c.kind, c.want)
		}
		r.wantNothingLeft()
	})
}

func TestLeftoversCannotHoldUpOrChangeADroplet(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		built := r.mustStage(r.request(files{"Procfile": "web: echo fine"}, files{"bin/compile": `#!/bin/bash
			mkfifo $1/fifo $HOME/staging_info.yml
			rm -r /tmp/cache; mkfifo /tmp/cache
			ln -s /etc $HOME/logs
			perl -e 'chdir $ENV{HOME}; mkdir "d" and chdir "d" for 1 .. 20000'
			setsid bash -c 'while :; do echo >>$0/growing; done' $1 &`}))
		r.wantOutput(built, "fine")
		r.wantNothingLeft()
	})
}

var endless = files{"bin/compile": "#!/bin/sh\necho compiling; sleep 1000 & sleep 1000"}

func TestTimeLimit(t *testing.T) {
	inRig(t, func(cfg *Config) { cfg.Timeout = 300 * time.Millisecond }, func(t *testing.T, r *rig) {
		wantFailure(t, r.stage(t.Context(), r.request(files{"a": "a"}, endless)), protocol.StagingTimedOut, "Staging in container timed out")
		r.wantNothingLeft()
	})
}

func TestStopAtAnyStep(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		caching := files{"bin/compile": "#!/bin/sh\ntouch $2/x"}
		for name, stall := range map[string]func(*protocol.StagingRequest){
			"package":        func(q *protocol.StagingRequest) { q.PackageURL = r.blobs.url("stalled") },
			"cache":          func(q *protocol.StagingRequest) { q.CacheDownloadURL = r.blobs.url("stalled") },
			"admin":          func(q *protocol.StagingRequest) { q.AdminBuildpacks[0].URL = r.blobs.url("stalled") },
			"git":            func(q *protocol.StagingRequest) { q.Properties.Buildpacks = []string{r.mirrorURL("/stalled/x.git")} },
			"archive":        func(q *protocol.StagingRequest) { q.Properties.Buildpacks = []string{r.mirrorURL("/stalled/x.tgz")} },
			"droplet upload": func(q *protocol.StagingRequest) { q.UploadURL = r.blobs.url("stalled") },
			"cache upload":   func(q *protocol.StagingRequest) { q.CacheUploadURL = r.blobs.url("stalled") },
		} {
			request := r.request(files{"a": "a"}, caching)
			stall(&request)
			ctx, stop := context.WithCancel(t.Context())
			go func() {
				<-r.blobs.stalling
				stop()
			}()
			t.Log("stopping at", name)
			wantFailure(t, r.stage(ctx, request), protocol.StagingStopped, "Error staging: task stopped")
		}
		r.wantNothingLeft()
	})
}

func TestExcessStagingsQueue(t *testing.T) {
	inRig(t, func(cfg *Config) { cfg.Concurrency = 1 }, func(t *testing.T, r *rig) {
		begin := func(request protocol.StagingRequest, until string) (context.CancelFunc, <-chan result) {
			ctx, stop := context.WithCancel(t.Context())
			ended, readable := make(chan result, 1), make(chan struct{})
			go func() { ended <- result{r.Stage(ctx, request, func() { close(readable) })} }()
			<-readable
			testbed.Eventually(t, func() error {
				if log := r.logOf(request.TaskID); !strings.Contains(log, until) {
					return fmt.Errorf("the log is %q", log)
				}
				return nil
			})
			return stop, ended
		}
		running := r.request(files{"a": "a"}, endless)
		stopFirst, first := begin(running, "compiling")
		stopSecond, second := begin(r.request(files{"a": "a"}, endless), "Waiting")
		stopThird, third := begin(r.request(files{"Procfile": "web: true"}), "Waiting")
		defer stopThird()
		wantFailure(t, r.stage(t.Context(), running), protocol.StagingInternal, "already staging")

		stopSecond()
		wantFailure(t, <-second, protocol.StagingStopped, "task stopped")
		_, done, _ := r.Log(running.TaskID)
		select {
		case <-third:
			t.Fatal("a staging passed the queue")
		case <-done:
			t.Fatal("a running task's log is complete")
		default:
		}
		stopFirst()
		wantFailure(t, <-first, protocol.StagingStopped, "task stopped")
		<-done
		if reply := (<-third).Reply; reply.Error != nil {
			t.Fatal(*reply.Error)
		}
		r.wantNothingLeft()
	})
}

func TestLimitsAreTheLargerOfTheNodesAndTheApps(t *testing.T) {
	s, err := New(Config{Dir: t.TempDir()})
	testbed.Must(t, err)
	got := s.Limits(protocol.StagingRequest{DiskMB: 100, Start: &protocol.Start{Limits: protocol.Limits{MemoryMB: 4096, DiskMB: 9999}}})
	if got.MemoryMB != 4096 || got.DiskMB != 2048 {
		t.Errorf("%+v", got)
	}
}
