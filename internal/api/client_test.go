package api

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
)

// serve is reached by a name that only the client's own dialer knows.
func serve(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(Config{API: strings.Replace(server.URL, "127.0.0.1", "api.localhost", 1), Token: "t"})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAPushThatLostARaceIsSentAgain(t *testing.T) {
	var pushes atomic.Int32
	hash := Hash{1}
	client := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/missing") && pushes.Load() == 0:
			fmt.Fprint(w, `{"hashes":[]}`)
		case strings.HasSuffix(r.URL.Path, "/missing"):
			fmt.Fprintf(w, `{"hashes":["%x"]}`, hash)
		case pushes.Add(1) == 1:
			w.WriteHeader(http.StatusPreconditionFailed)
		default:
			body := bufio.NewReader(r.Body)
			_, _ = body.ReadString('\n') // an error leaves no content
			content, _ := io.ReadAll(body)
			fmt.Fprintf(w, `{"app":{"name":%q}}`, content)
		}
	})
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("once")), nil }
	files := []File{{Path: "a", Size: 4, Hash: hash, Open: open}, {Path: "b", Size: 4, Hash: hash, Open: open}}
	if app, err := client.Push(t.Context(), "shop", Push{Files: List(files...)}, nil, nil); err != nil || app.Name != "once" {
		t.Errorf("the server got %q: %v", app.Name, err)
	}
}

func TestAHeaderIsReadAsItWasWritten(t *testing.T) {
	files := []File{{Path: "a\n\xff%", Mode: 0o755, Size: 1, Hash: Hash{1}}, {Path: "b", Link: "../c d"}}
	want := Push{Buildpacks: []Buildpack{{Name: "x", Files: files}}, Stack: "s"}
	header := PushHeader{want, hashesOf(List(files[0]))}
	header.Files = List(files...)
	var body bytes.Buffer
	if err := header.write(&body); err != nil {
		t.Fatal(err)
	}
	body.WriteString("\ncontent")
	var listed []File
	var sent []Hash
	read := func(body io.Reader) (Push, *bufio.Reader, error) {
		return ReadPushHeader(body, 1<<10,
			func(file File) error { listed = append(listed, file); return nil },
			func(hash Hash) error { sent = append(sent, hash); return nil })
	}
	got, contents, err := read(&body)
	if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(listed, files) || !reflect.DeepEqual(sent, []Hash{{1}}) {
		t.Fatalf("got %+v with %+v and %x, %v", got, listed, sent, err)
	}
	if rest, _ := io.ReadAll(contents); string(rest) != "\ncontent" {
		t.Errorf("it is followed by %q", rest)
	}
	for _, bad := range []string{
		"", "[]\n", "{}", `{"files":{}}` + "\n", `{"files":[{"size":1}`, `{"files":[{"colour":1}]}` + "\n", `{"colour":1}` + "\n",
		`{"stack":"` + strings.Repeat("x", 1<<10) + "\"}\n",
	} {
		if _, _, err := read(strings.NewReader(bad)); err == nil {
			t.Errorf("%.40q was taken", bad)
		}
	}
}

func TestNoFailureLooksLikeSuccess(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"lost the platform":    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, `{"step":"Starting"}`) },
		"address of dea's API": http.NotFound,
		"no answer":            func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"it crashed":           func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{}{"error":{"message":"it crashed"}}`) },
	} {
		if _, err := serve(t, handler).Start(t.Context(), "shop", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	change := EnvChange{Set: map[string]string{"KEY": "\xff"}}
	if _, err := serve(t, http.NotFound).ChangeEnv(t.Context(), "shop", change, nil); err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("a value that JSON would change: %v", err)
	}
}
