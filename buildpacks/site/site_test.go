package site

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
)

func app(pairs ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1])}
	}
	return files
}

func TestServing(t *testing.T) {
	plain := app("index.html", "home", "about.html", "about", "docs/index.html", "docs", "img/a.txt", "a",
		".env", "secret", ".git/config", "secret", ".well-known/x", "known", "Staticfile", "")
	// The hash is of "password".
	locked := app("index.html", "home", "Staticfile.auth", "\ufeffann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\r\n# staff\r\n")
	const ann = "Authorization: Basic YW5uOnBhc3N3b3Jk"
	for _, c := range []struct {
		name            string
		app             fstest.MapFS
		request, header string
		status          int
		want            string // the body, or where a redirect leads
	}{
		{"index", plain, "GET /", "", 200, "home"},
		{"index by name", plain, "GET /index.html", "", 200, "home"},
		{"without .html", plain, "GET /about", "", 200, "about"},
		{"folder", plain, "GET /docs/", "", 200, "docs"},
		{"folder without slash", plain, "GET /docs", "", 301, "docs/"},
		{"range", plain, "GET /about.html", "Range: bytes=1-2", 206, "bo"},
		{"no listing", plain, "GET /img/", "", 404, "404"},
		{"dot file", plain, "GET /.env", "", 404, "404"},
		{"dot file by a detour", plain, "GET /img/%2e%2e/.git/config", "", 404, "404"},
		{"well-known", plain, "GET /.well-known/x", "", 200, "known"},
		{"settings", plain, "GET /Staticfile", "", 404, "404"},
		{"post", plain, "POST /", "", 405, "405"},
		{"public", app("public/index.html", "in", "notes", "secret"), "GET /", "", 200, "in"},
		{"outside public", app("public/index.html", "in", "notes", "secret"), "GET /../notes", "", 404, "404"},
		{"root", app("Staticfile", "root: ./dist/\r\n", "dist/index.html", "built", "index.html", "source"), "GET /", "", 200, "built"},
		{"own 404", app("404.html", "lost"), "GET /x", "", 404, "lost"},
		{"pushstate", app("Staticfile", "pushstate: enabled", "index.html", "home"), "GET /users/7/", "", 200, "home"},
		{"listing", app("Staticfile", "directory: visible", "img/a.txt", "a"), "GET /img/", "", 200, `href="a.txt"`},
		{"listing of only what is served", app("Staticfile", "directory: visible", ".env", "", ".git/x", "", "Procfile", "", "a", ""),
			"GET /", "", 200, "<pre>\n<a href=\"a\">a</a>\n</pre>"},
		{"dot files on", app("Staticfile", "host_dot_files: true", ".x", "dot"), "GET /.x", "", 200, "dot"},
		{"https", app("Staticfile", "force_https: true"), "GET /a?b", "X-Forwarded-Proto: http", 301, "https://example.com/a?b"},
		{"no password", locked, "GET /", "", 401, "401"},
		{"wrong password", locked, "GET /", "Authorization: Basic YW5uOng=", 401, "401"},
		{"password", locked, "GET /", ann, 200, "home"},
		{"password file", locked, "GET /Staticfile.auth", ann, 404, "404"},
	} {
		t.Run(c.name, func(t *testing.T) {
			handler, err := New(c.app, io.Discard)
			if err != nil {
				t.Fatal(err)
			}
			method, target, _ := strings.Cut(c.request, " ")
			r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
			if name, value, ok := strings.Cut(c.header, ": "); ok {
				r.Header.Set(name, value)
			}
			handler.ServeHTTP(w, r)
			got := w.Body.String()
			if w.Code == http.StatusMovedPermanently {
				got = w.Header().Get("Location")
			}
			if w.Code != c.status || !strings.Contains(got, c.want) {
				t.Errorf("got %d %q, want %d %q", w.Code, got, c.status, c.want)
			}
		})
	}
}

func TestBrowsersSeeEachRelease(t *testing.T) {
	etag := ""
	for _, c := range []struct {
		content string
		status  int
	}{{"one", 200}, {"one", 304}, {"two", 200}, {"one", 200}} {
		handler, err := New(app("index.html", c.content), io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("If-None-Match", etag)
		handler.ServeHTTP(w, r)
		if etag = w.Header().Get("Etag"); w.Code != c.status || w.Header().Get("Cache-Control") != "no-cache" {
			t.Errorf("%s: got %d %v, want %d", c.content, w.Code, w.Header(), c.status)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, files := range map[string]fstest.MapFS{
		"dist, is not a folder":        app("Staticfile", "root: dist"),
		`line 2: "maybe"`:              app("Staticfile", "\npushstate: maybe"),
		"Staticfile.auth is not user:": app("Staticfile.auth", "ann:secret"),
		"ssi is not supported":         app("Staticfile", "ssi: enabled"),
	} {
		var said strings.Builder
		if _, err := New(files, &said); err != nil {
			said.WriteString(err.Error())
		}
		if !strings.Contains(said.String(), want) || strings.Contains(said.String(), "secret") {
			t.Errorf("got %q, want %q", said.String(), want)
		}
	}
}
