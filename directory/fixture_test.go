package directory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"dea/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testKey = "00112233445566778899aabbccddeeff"

// fixture is a running server with one tree, known as the instance and the task "id".
// Its folder holds home, logs and, outside both, a secret.
type fixture struct {
	*Server
	t      *testing.T
	dir    string
	tree   Tree
	done   chan struct{}
	client *http.Client
	stop   func()
}

func start(t *testing.T, adjust ...func(*fixture)) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), done: make(chan struct{})}
	f.client = &http.Client{Transport: &http.Transport{}, Timeout: testbed.Patience}
	f.write("secret", "host secret")
	f.tree = Tree{Root: f.openRoot("home"), Logs: f.openRoot("logs"), Done: f.done}
	lookup := func(id string) (Tree, error) {
		switch id {
		case "id", "odd/id ?":
			return f.tree, nil
		case "starting":
			return Tree{}, ErrUnavailable
		}
		return Tree{}, ErrUnknown
	}
	var err error
	f.Server, err = New(Config{
		V1Addr: "127.0.0.1:0", V2Addr: "127.0.0.1:0", Key: testKey, IdleTimeout: time.Hour,
		Instance: lookup, Task: lookup, Log: testbed.Logger(t),
	})
	testbed.Must(t, err)
	for _, change := range adjust {
		change(f)
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := f.Run(ctx, func() {}); err != nil {
			t.Error(err)
		}
	}()
	f.stop = func() {
		cancel()
		<-ended
	}
	t.Cleanup(func() {
		f.stop()
		if open := f.openFiles(); open != 2 {
			t.Errorf("%d files are open, beside the two roots", open-2)
		}
	})
	return f
}

func (f *fixture) openFiles() (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, f.dir+"/") {
			count++
		}
	}
	return count
}

func (f *fixture) path(name string) string {
	path := filepath.Join(f.dir, name)
	testbed.Must(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

func (f *fixture) openRoot(name string) *os.Root {
	root, err := os.OpenRoot(filepath.Dir(f.path(name + "/x")))
	testbed.Must(f.t, err)
	f.t.Cleanup(func() { root.Close() })
	return root
}

// write appends.
func (f *fixture) write(name, text string) {
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	testbed.Must(f.t, err)
	_, err = file.WriteString(text)
	testbed.Must(f.t, errors.Join(err, file.Close()))
}

func (f *fixture) link(name, target string) { testbed.Must(f.t, os.Symlink(target, f.path(name))) }

func (f *fixture) url(path string) string { return f.InstanceURL("id", path) }

func (f *fixture) v1URL(path string) string {
	return strings.Replace(f.FileURI(), "://", "://"+strings.Join(f.Credentials(), ":")+"@", 1) + path
}

func (f *fixture) open(url string, header ...string) *http.Response {
	f.t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	testbed.Must(f.t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	response, err := f.client.Do(request)
	testbed.Must(f.t, err)
	f.t.Cleanup(func() { response.Body.Close() })
	return response
}

// rest reads a response to its end, which must be a clean one.
func (f *fixture) rest(response *http.Response) string {
	f.t.Helper()
	body, err := io.ReadAll(response.Body)
	testbed.Must(f.t, err)
	return string(body)
}

// get gives the status and the body.
func (f *fixture) get(url string, header ...string) string {
	f.t.Helper()
	response := f.open(url, header...)
	return fmt.Sprint(response.StatusCode, " ", f.rest(response))
}

func equal[T comparable](t *testing.T, want, got T) {
	t.Helper()
	if want != got {
		t.Errorf("want %.300q\n got %.300q", fmt.Sprint(want), fmt.Sprint(got))
	}
}

func refused(status int, message string) string {
	return fmt.Sprintf("%d {\"error\":%q}\n", status, message)
}

var (
	notFound  = refused(404, "Entity not found")
	forbidden = refused(403, "Not accessible")
)

// listing takes names and sizes in turn.
func listing(cells ...string) string {
	text := "200 "
	for i := 0; i < len(cells); i += 2 {
		text += cells[i] + strings.Repeat(" ", 46-len(cells[i])-len(cells[i+1])) + cells[i+1] + "\n"
	}
	return text
}
