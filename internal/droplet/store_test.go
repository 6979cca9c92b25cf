package droplet

import (
	"bytes"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"dea/internal/archive"
	"dea/internal/testbed"
	"dea/internal/transfer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type files = map[string]string

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(Config{Dir: dir, Transfer: transfer.Client{Pause: 1}, BlockThreshold: 1, InodeThreshold: 1})
	testbed.Must(t, err)
	t.Cleanup(s.Close)
	return s
}

// blob is a droplet on a server, which calls midway, if that is set, when it has sent half.
type blob struct {
	sum, url string
	requests atomic.Int64
}

func serve(t *testing.T, content files, midway func(*blob, *http.Request)) *blob {
	packed, sum := testbed.Tgz(t, content)
	b := &blob{sum: sum}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.requests.Add(1)
		_, _ = w.Write(packed[:len(packed)/2])
		w.(http.Flusher).Flush()
		if midway != nil {
			midway(b, r)
		}
		_, _ = w.Write(packed[len(packed)/2:])
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func acquire(t *testing.T, s *Store, content files) *Droplet {
	t.Helper()
	b := serve(t, content, nil)
	d, err := s.Acquire(t.Context(), b.sum, b.url)
	testbed.Must(t, err)
	s.fetchers.Wait() // the download has a hold of its own
	return d
}

func equal(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func count(t *testing.T, s *Store) int {
	entries, err := os.ReadDir(s.config.Dir)
	testbed.Must(t, err)
	return len(entries)
}

func tree(t *testing.T, top string) (lines []string) {
	testbed.Must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			lines = append(lines, fmt.Sprintf(".%s %s %d:%d", path[len(top):], info.Mode(), stat.Uid, stat.Gid))
		}
		return err
	}))
	return lines
}

func TestLayouts(t *testing.T) {
	var manyKeys strings.Builder
	for manyKeys.Len() < maxYAMLBytes-100 {
		manyKeys.WriteString("k:\n")
	}
	for name, c := range map[string]struct {
		content files
		want    string
	}{
		"Diego": {files{"deps/": "", "staging_info.yml": `{"detected_buildpack":"go","start_command":"a \u0026\u0026 b","config":{}}`}, "0 {go a && b } "},
		"ours":  {files{"startup": "", "staging_info.yml": "start_command: 12\nplatform: debian 12"}, "0 { 12 debian 12} "},
		"2017": {files{"staging_info.yml": "---\nbuildpack_path: /bp\ndetected_buildpack: \neffective_procfile:\n  web: &1 ./run\nstart_command: *1\n"},
			"1 { ./run } "},
		"2013":               {files{"startup": "#!/bin/bash", "droplet.yaml": "state_file: /tomcat/state"}, "2 {  } tomcat/state"},
		"bare":               {files{"app/x": "", "droplet.yaml": "", "staging_info.yml": "---\n"}, "0 {  } "},
		"saved on Windows":   {files{"droplet.yaml": "\ufeffstate_file: a\r\n"}, "0 {  } a"},
		"a megabyte of keys": {files{"staging_info.yml": manyKeys.String()}, "0 {  } "},
	} {
		t.Run(name, func(t *testing.T) {
			d := acquire(t, open(t, t.TempDir()), c.content)
			equal(t, c.want, fmt.Sprint(d.Layout, d.StagingInfo, " ", d.StateFile))
		})
	}
}

func TestBadDropletsKeepNothing(t *testing.T) {
	s := open(t, t.TempDir())
	for want, content := range map[string]files{
		"staging_info.yml: it is not a regular file": {"staging_info.yml": "-> /etc/passwd"},
		"droplet.yaml: it is not a regular file":     {"droplet.yaml/": ""},
		"over the limit of 1 MB":                     {"staging_info.yml": strings.Repeat("#", maxYAMLBytes+1)},
		"line 2: start_command must be text":         {"staging_info.yml": "a: &a [1]\nstart_command: *a"},
		"line 1: start_command must be text":         {"staging_info.yml": `start_command: "\0"`},
		"not a map":                                  {"staging_info.yml": "- a"},
		"exceeded max depth":                         {"droplet.yaml": strings.Repeat("[", 100_000)},
		"state_file must lie under":                  {"droplet.yaml": "state_file: a/../../etc/passwd"},
		"app is not a folder":                        {"app": "-> /etc"},
		"leaves the archive's folder":                {"../x": ""},
	} {
		b := serve(t, content, nil)
		if _, err := s.Acquire(t.Context(), b.sum, b.url); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	b := serve(t, files{"app/x": ""}, nil)
	for _, sum := range []string{strings.Repeat("0", 40), "../elsewhere"} {
		if _, err := s.Acquire(t.Context(), sum, b.url); !errors.Is(err, ErrChecksum) {
			t.Errorf("%s: %v", sum, err)
		}
	}
	equal(t, 0, count(t, s))
}

func TestALayerIsVcapsAndTheStoreIsRoots(t *testing.T) {
	dir := t.TempDir()
	testbed.Must(t, errors.Join(os.Chmod(dir, 0o777), os.Chown(dir, 2000, 2000)))
	d := acquire(t, open(t, dir), files{"logs": "-> /var/log", "tmp": "a file"})
	equal(t, ". drwx------ 0:0", tree(t, dir)[0])
	const folder = " drwxr-xr-x 2000:2000"
	equal(t, []string{"." + folder, "./app" + folder, "./logs" + folder, "./tmp" + folder}, tree(t, d.Dir))
}

func awaitWaiters(t *testing.T, s *Store, sum string, want int) {
	testbed.Eventually(t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if f := s.fetches[sum]; f == nil || f.waiters != want {
			return fmt.Errorf("not %d waiters", want)
		}
		return nil
	})
}

func TestASharedDownloadOutlivesItsFirstWaiter(t *testing.T) {
	s, gate := open(t, t.TempDir()), make(chan struct{})
	b := serve(t, files{"app/x": "text"}, func(*blob, *http.Request) { <-gate })
	ctx, cancel := context.WithCancel(t.Context())
	var first, rest sync.WaitGroup
	first.Go(func() {
		_, err := s.Acquire(ctx, b.sum, b.url)
		equal(t, true, errors.Is(err, context.Canceled))
	})
	awaitWaiters(t, s, b.sum, 1)
	for range 5 {
		rest.Go(func() {
			_, err := s.Acquire(t.Context(), b.sum, b.url)
			equal(t, nil, err)
		})
	}
	awaitWaiters(t, s, b.sum, 6)
	cancel()
	first.Wait()
	close(gate)
	rest.Wait()
	_, err := s.Acquire(t.Context(), b.sum, b.url)
	testbed.Must(t, err)
	equal(t, int64(1), b.requests.Load())
}

func TestAnAbandonedDownloadEndsAndLeavesNothing(t *testing.T) {
	s := open(t, t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	b := serve(t, files{"app/x": ""}, func(_ *blob, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := s.Acquire(ctx, b.sum, b.url)
	equal(t, true, errors.Is(err, context.Canceled))
	s.Close()
	equal(t, 0, count(t, s))
}

func TestAWaiterTriesItsOwnURLWhenAnothersFails(t *testing.T) {
	s, gate := open(t, t.TempDir()), make(chan struct{})
	wrong := serve(t, files{"other": ""}, func(*blob, *http.Request) { <-gate })
	flaky := serve(t, files{"app/x": ""}, func(b *blob, _ *http.Request) {
		if b.requests.Load() == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	var waiters sync.WaitGroup
	for i, url := range []string{wrong.url, flaky.url} {
		waiters.Go(func() {
			_, err := s.Acquire(t.Context(), flaky.sum, url)
			if url == flaky.url {
				equal(t, nil, err)
			}
		})
		awaitWaiters(t, s, flaky.sum, i+1)
	}
	close(gate)
	waiters.Wait()
	equal(t, int64(2), flaky.requests.Load())
	equal(t, 1, count(t, s))
}

func TestAddGivesTheLayerThatAnotherNodeUnpacks(t *testing.T) {
	dir, victim := t.TempDir(), filepath.Join(t.TempDir(), "victim")
	testbed.Must(t, errors.Join(os.Mkdir(dir+"/app", 0o500), os.WriteFile(dir+"/app/run", nil, 0o700),
		syscall.Mkfifo(dir+"/tmp", 0o600), os.Symlink(victim, dir+"/staging_info.yml")))
	home, err := os.OpenRoot(dir)
	testbed.Must(t, err)
	defer home.Close()
	info := StagingInfo{DetectedBuildpack: "null", StartCommand: "a: 'b' \"$3\"\n\t`c` \xff", Platform: "debian"}
	var tgz bytes.Buffer
	s := open(t, t.TempDir())
	added, err := s.Add(t.Context(), home, info, &tgz, archive.Limits{})
	testbed.Must(t, err)
	equal(t, info, added.StagingInfo)
	equal(t, fmt.Sprintf("%x", sha1.Sum(tgz.Bytes())), added.SHA1)
	_, err = os.Stat(victim)
	equal(t, true, errors.Is(err, fs.ErrNotExist))

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tgz.Bytes()) }))
	defer server.Close()
	fetched, err := open(t, t.TempDir()).Acquire(t.Context(), added.SHA1, server.URL)
	testbed.Must(t, err)
	equal(t, tree(t, added.Dir), tree(t, fetched.Dir))

	_, err = s.Add(t.Context(), home, info, &bytes.Buffer{}, archive.Limits{Files: 1})
	equal(t, true, errors.Is(err, archive.ErrLimit))
	equal(t, 1, count(t, s))
}

func TestWhatARestartTrusts(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	old, fresh := acquire(t, s, files{"old": ""}), acquire(t, s, files{"fresh": ""})
	s.layers[old.SHA1].added = time.Now().Add(-syncAfter)
	testbed.Must(t, s.Reap())
	testbed.Must(t, os.MkdirAll(filepath.Join(s.scratchPath(), layerName), 0o755))

	afterKill := open(t, dir)
	equal(t, []string{old.Dir, fresh.Dir}, []string{afterKill.Hold(old.SHA1).Dir, afterKill.Hold(fresh.SHA1).Dir})

	for _, d := range []*Droplet{old, fresh} {
		testbed.Must(t, os.Rename(s.path(d.SHA1, s.bootMarker), s.path(d.SHA1, "boot-earlier")))
	}
	afterPowerCut := open(t, dir)
	equal(t, []bool{true, false}, []bool{afterPowerCut.Hold(old.SHA1) != nil, afterPowerCut.Hold(fresh.SHA1) != nil})
	acquire(t, afterPowerCut, files{"fresh": ""})
	testbed.Must(t, afterPowerCut.Reap())
	equal(t, 2, count(t, s))
}

func present(droplets ...*Droplet) (found []bool) {
	for _, d := range droplets {
		_, err := os.Stat(d.Dir)
		found = append(found, err == nil)
	}
	return found
}

func TestReapTakesOnlyTheLongUnused(t *testing.T) {
	s := open(t, t.TempDir())
	held, stale, recent := acquire(t, s, files{"a": ""}), acquire(t, s, files{"b": ""}), acquire(t, s, files{"c": ""})
	second := s.Hold(held.SHA1)
	for _, d := range []*Droplet{second, second, stale, recent} {
		d.Release()
	}
	s.layers[held.SHA1].released = time.Now().Add(-2 * time.Hour)
	s.layers[stale.SHA1].released = time.Now().Add(-time.Hour)
	testbed.Must(t, s.Reap())
	equal(t, []bool{true, false, true}, present(held, stale, recent))
	equal(t, 2, count(t, s))
}

func TestPressureTakesTheOldestUntilItIsRelieved(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		for _, limit := range []string{"size=3500k", "nr_inodes=25"} {
			dir := t.TempDir()
			testbed.Must(t, syscall.Mount("small", dir, "tmpfs", 0, limit))
			t.Cleanup(func() { testbed.Must(t, syscall.Unmount(dir, 0)) })
			s, err := Open(Config{Dir: dir, BlockThreshold: 0.8, InodeThreshold: 0.8})
			testbed.Must(t, err)
			big := strings.Repeat("x", 1<<20)
			held, older, newer := acquire(t, s, files{"a": big}), acquire(t, s, files{"b": big}), acquire(t, s, files{"c": big})
			older.Release()
			newer.Release()
			testbed.Must(t, s.Reap())
			equal(t, []bool{true, false, true}, present(held, older, newer))
		}
	})
}

func TestADropletIsWholeWhileHeldUnderConstantReaping(t *testing.T) {
	s := open(t, t.TempDir())
	s.config.BlockThreshold = 0
	b := serve(t, files{"app/x": ""}, nil)
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 15 {
				d, err := s.Acquire(t.Context(), b.sum, b.url)
				if err != nil {
					t.Error(err)
					return
				}
				_, err = os.Stat(d.Dir + "/app/x")
				d.Release()
				equal(t, nil, errors.Join(err, s.Reap()))
			}
		})
	}
	users.Wait()
}
