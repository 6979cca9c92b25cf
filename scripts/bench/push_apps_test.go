//go:build bench

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dea/internal/testbed"
)

// pushApp is the tiny server among other files.
type pushApp struct {
	t     *testing.T
	dir   string
	files int
	bytes int64
	edits int
}

func newPushApp(t *testing.T) *pushApp {
	app := &pushApp{t: t, dir: tinyApp(t), files: 1}
	app.edit()
	return app
}

func (a *pushApp) String() string { return fmt.Sprintf("%d files, %d MB", a.files, a.bytes/1e6) }

func (a *pushApp) add(name string, content []byte) {
	path := filepath.Join(a.dir, name)
	testbed.Must(a.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)))
	a.files, a.bytes = a.files+1, a.bytes+int64(len(content))
}

// edit changes one file, so that no two builds give the same droplet.
func (a *pushApp) edit() {
	if a.edits++; a.edits == 1 {
		a.files++
	}
	testbed.Must(a.t, os.WriteFile(filepath.Join(a.dir, "version"), fmt.Append(nil, a.edits), 0o644))
}

// addSources adds real text in a real tree: Go's standard library, which is about 130 MB in 11,000 files. Each file is
// repeated so many times over, and begins with its own name, so that none can be sent as a copy of another.
func (a *pushApp) addSources(folder string, repeats int) {
	sources := os.DirFS(filepath.Join(strings.TrimSpace(testbed.Shell(a.t, "go env GOROOT")), "src"))
	testbed.Must(a.t, fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(sources, name)
		name = filepath.Join(folder, name)
		a.add(name, append([]byte(name+"\n"), bytes.Repeat(content, repeats)...))
		return err
	}))
}

// pushBuildpack does next to nothing, so that what is timed is the platform's own share of a push.
func pushBuildpack(t *testing.T) string {
	return testbed.Folder(t, map[string]string{
		"bin/compile": "#!/bin/sh\necho '-----> Stamping'\ncp \"$1/version\" \"$1/built\"\n",
		"bin/release": "#!/bin/sh\necho 'default_process_types: {web: ./tiny}'\n",
	})
}

// pushScript is the steps of a push, up to crun run. It builds on the host, and syncs nothing.
const pushScript = `set -e -o pipefail
app=$1 buildpack=$2 work=$3 server=$4
cd "$work"; mkdir build cache env run
tar -cf - -C "$app" . | curl -sSf --noproxy '*' -H Expect: -T - "$server"
tar -xf package.tar -C build
"$buildpack/bin/compile" "$work/build" "$work/cache" "$work/env"
"$buildpack/bin/release" "$work/build"
tar -czf droplet.tgz -C build .
tar -xzf droplet.tgz -C run`

// scriptedPush returns the time until the app answers, and crun run's share of that.
func scriptedPush(t *testing.T, app *pushApp, buildpack string) (whole, crunRun time.Duration) {
	work := publicDir(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		file, err := os.Create(filepath.Join(work, "package.tar"))
		if err == nil {
			_, err = io.Copy(file, r.Body)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	crun := newCrun(t, filepath.Join(work, "run"), "./tiny")
	began := time.Now()
	testbed.Shell(t, `bash -c "$@"`, pushScript, "push", app.dir, buildpack, work, server.URL)
	unpacked := time.Now()
	testbed.Must(t, crun.start(100*time.Microsecond))
	defer crun.reset()
	return time.Since(began), time.Since(unpacked)
}
