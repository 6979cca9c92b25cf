package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/testbed"
)

const secretURL = "http://user:secret%2F1@cc.test/blobs/secret2?signature=secret3"

// pipes is a listener in memory, so that real HTTP runs on synctest's clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

// script answers each request with the next handler, and the last one answers the rest.
func script(t *testing.T, handlers ...http.HandlerFunc) (Client, *atomic.Int64) {
	var requests atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(requests.Add(1)), len(handlers))-1](w, r)
	})}
	listener := make(pipes)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}}, &requests
}

func answer(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func drip(text string, pause time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, letter := range text {
			time.Sleep(pause)
			fmt.Fprintf(w, "%c", letter)
			w.(http.Flusher).Flush()
		}
	}
}

func silent(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func stalls(w http.ResponseWriter, r *http.Request) {
	drip("half", 0)(w, r)
	silent(w, r)
}

func breaks(w http.ResponseWriter, r *http.Request) {
	drip("too long", 0)(w, r)
	panic(http.ErrAbortHandler)
}

func tempFile(t *testing.T, content string) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	testbed.Must(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.WriteString(content)
	testbed.Must(t, err)
	return file
}

type scripted struct {
	handlers []http.HandlerFunc
	requests int64
	failure  string
}

func turns(handlers ...http.HandlerFunc) []http.HandlerFunc { return handlers }

func runScripts(t *testing.T, cases map[string]scripted, transfer func(*testing.T, Client) error) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, requests := script(t, c.handlers...)
				err := transfer(t, client)
				message := fmt.Sprint(err)
				if (err == nil) != (c.failure == "") || !strings.Contains(message, c.failure) || strings.Contains(message, "secret") {
					t.Errorf("want the failure %q, got %v", c.failure, err)
				}
				if requests.Load() != c.requests {
					t.Errorf("%d requests, want %d", requests.Load(), c.requests)
				}
			})
		})
	}
}

func TestDownload(t *testing.T) {
	ok := answer(200, "content")
	runScripts(t, map[string]scripted{
		"at once":              {turns(ok), 1, ""},
		"after every mishap":   {turns(answer(503, ""), silent, stalls, breaks, ok), 5, ""},
		"slow but steady":      {turns(drip("content", 29*time.Second)), 1, ""},
		"labelled as gzip":     {turns(answer(200, "content", "Content-Encoding", "gzip")), 1, ""},
		"not found":            {turns(answer(404, secretURL)), 1, "download from cc.test: the server answered 404 Not Found"},
		"only 200 will do":     {turns(answer(206, "con")), 1, "206"},
		"always busy":          {turns(answer(429, "")), 5, "429 Too Many Requests (tried 5 times)"},
		"always silent":        {turns(silent), 5, "stalled for 30s"},
		"always stalls":        {turns(stalls), 5, "stalled for 30s"},
		"always breaks":        {turns(breaks), 5, "the connection broke"},
		"declared too large":   {turns(answer(200, "", "Content-Length", "11")), 1, "over the limit of 10B"},
		"turns out too large":  {turns(drip("eleven long", 0)), 1, "over the limit of 10B"},
		"endless redirects":    {turns(answer(302, "", "Location", secretURL)), 11, "302"},
		"a malformed redirect": {turns(answer(302, "", "Location", "http://cc.test/%zz?secret")), 1, "malformed URL"},
	}, func(t *testing.T, client Client) error {
		var got []byte
		err := client.Download(t.Context(), secretURL, 10, keep(&got))
		if err == nil && string(got) != "content" {
			t.Errorf("got %q", got)
		}
		return err
	})
}

func needsPassword(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "secret/1" {
			answer(401, "")(w, r)
			return
		}
		next(w, r)
	}
}

func TestSecretsGoOnlyToTheirHost(t *testing.T) {
	stranger := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || r.Referer() != "" {
			t.Errorf("another host was sent %v", r.Header)
		}
		fmt.Fprint(w, `{"entity":{"status":"finished"}}`)
	}
	client, _ := script(t, needsPassword(answer(302, "", "Location", "http://blobs.test/x")), stranger,
		needsPassword(answer(200, `{"metadata":{"url":"http://jobs.test/1"}}`)), stranger)
	testbed.Must(t, client.Download(t.Context(), secretURL, 100, func(io.Reader) error { return nil }))
	testbed.Must(t, client.Upload(t.Context(), secretURL, tempFile(t, ""), "droplet.tgz"))
}

func TestBadURLsAreNotQuoted(t *testing.T) {
	client := Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("refused")
	}}, Pause: 1}
	for _, url := range []string{secretURL, "", "file:///secret", "http://u:secret@cc.test/%zz", "http://u:secret/x@cc.test"} {
		for _, err := range []error{client.Download(t.Context(), url, 1, nil), client.Upload(t.Context(), url, tempFile(t, ""), "a")} {
			if err == nil || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s: %v", url, err)
			}
		}
	}
}

func TestASlowConsumerIsNoStallAndItsErrorIsFinal(t *testing.T) {
	runScripts(t, map[string]scripted{"slow": {turns(drip("content", 0)), 1, "disk full"}}, func(t *testing.T, client Client) error {
		return client.Download(t.Context(), secretURL, 10, func(body io.Reader) error {
			time.Sleep(time.Hour)
			_, err := io.ReadAll(body)
			return errors.Join(err, errors.New("disk full"))
		})
	})
}

func TestCancellingGivesItsCause(t *testing.T) {
	runScripts(t, map[string]scripted{
		"before the answer": {turns(silent), 1, "stopped"},
		"in the body":       {turns(stalls), 1, "stopped"},
		"between attempts":  {turns(answer(500, "")), 1, "stopped"},
	}, func(t *testing.T, client Client) error {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Millisecond, errors.New("stopped"))
		defer cancel()
		return client.Download(ctx, secretURL, 10, keep(new([]byte)))
	})
}

func TestUpload(t *testing.T) {
	content := strings.Repeat("droplet ", 50_000)
	stores := func(then string, pause time.Duration) http.HandlerFunc {
		return needsPassword(func(w http.ResponseWriter, r *http.Request) {
			form, err := r.MultipartReader()
			if err != nil {
				t.Error(err)
				return
			}
			part, _ := form.NextPart()
			var got strings.Builder
			for err == nil {
				time.Sleep(pause)
				_, err = io.CopyN(&got, part, 100_000)
			}
			_, end := form.NextPart()
			seen := fmt.Sprintln(r.URL.RawQuery, r.ContentLength > 0, part.FormName(), part.FileName(), part.Header["Content-Type"], end)
			if seen != "signature=secret3&async=true true upload[droplet] droplet.tgz [application/octet-stream] EOF\n" || got.String() != content {
				t.Errorf("got %d bytes as %s", got.Len(), seen)
			}
			answer(201, then)(w, r)
		})
	}
	stored, queued := stores("", 0), stores(`{"metadata":{"url":"http://cc.test/jobs/1?secret"}}`, 0)
	state := func(status string) http.HandlerFunc {
		return needsPassword(answer(200, `{"entity":{"status":"`+status+`"}}`))
	}
	runScripts(t, map[string]scripted{
		"at once":              {turns(stored), 1, ""},
		"text that says url":   {turns(stores("stored at that url", 0)), 1, ""},
		"JSON that is no job":  {turns(stores(`{"url":"x"}`, 0)), 1, ""},
		"slow but steady":      {turns(stores("", 20*time.Second)), 1, ""},
		"after mishaps":        {turns(answer(502, ""), silent, stored), 3, ""},
		"moved":                {turns(answer(307, "", "Location", secretURL+"&async=true"), stored), 2, ""},
		"sent to a login page": {turns(answer(302, "", "Location", "/login"), answer(200, "")), 1, "302"},
		"refused":              {turns(answer(413, secretURL)), 1, "upload to cc.test: the server answered 413"},
		"polled":               {turns(queued, state("queued"), silent, state("running"), state("finished")), 5, ""},
		"the job fails":        {turns(queued, state("failed")), 2, "job failed"},
		"the job vanishes":     {turns(queued, answer(404, "")), 2, "404"},
		"the job is garbled":   {turns(queued, answer(200, "<html>")), 2, "cannot be read"},
		"a cut answer":         {turns(stores(`{"metadata":{"url":`, 0)), 1, "cannot be read"},
		"the job never ends":   {turns(queued, state("running")), 301, "not finished after 5m0s"},
	}, func(t *testing.T, client Client) error {
		return client.Upload(t.Context(), secretURL, tempFile(t, content), "droplet.tgz")
	})
}
