// Package site is the web server of the static buildpack. Its handler is safe for concurrent use.
package site

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/tg123/go-htpasswd"
)

const index = "index.html"

type site struct {
	settings
	files     fs.FS
	passwords *htpasswd.File
	etags     sync.Map // by file name; a droplet does not change
}

// New reads an app's Staticfile and Staticfile.auth, and returns what serves its files. Requests are logged to log.
func New(app fs.FS, log io.Writer) (http.Handler, error) {
	settings, err := readSettings(app, log)
	if err != nil {
		return nil, err
	}
	passwords, err := readPasswords(app)
	if err != nil {
		return nil, err
	}
	files, err := fs.Sub(app, settings.Root)
	if err != nil {
		return nil, err
	}
	serve := gzhttp.GzipHandler(&site{settings: settings, files: files, passwords: passwords})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(log, r.Method, r.URL.EscapedPath())
		serve(w, r)
	}), nil
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.HSTS {
		w.Header().Set("Strict-Transport-Security", "max-age=31536000")
	}
	switch {
	case bool(s.ForceHTTPS) && r.Header.Get("X-Forwarded-Proto") == "http":
		http.Redirect(w, r, "https://"+r.Host+r.URL.RequestURI(), http.StatusMovedPermanently)
	case !s.admits(r):
		w.Header().Set("WWW-Authenticate", `Basic realm="Restricted"`)
		http.Error(w, "401 unauthorized", http.StatusUnauthorized)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "405 method not allowed", http.StatusMethodNotAllowed)
	default:
		s.serve(w, r)
	}
}

func (s *site) admits(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	return s.passwords == nil || s.passwords.Match(user, password)
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	name := path.Join(".", path.Clean("/"+r.URL.Path))
	switch {
	case s.isFile(name):
		s.send(w, r, name)
	case s.isFile(path.Join(name, index)) && strings.HasSuffix(r.URL.Path, "/"):
		s.send(w, r, path.Join(name, index))
	case s.isFile(path.Join(name, index)), bool(s.Directory) && s.isFolder(name):
		http.FileServer(listings{http.FS(s), s}).ServeHTTP(w, r) // it adds the slash that relative links need, and lists
	case s.isFile(name + ".html"):
		s.send(w, r, name+".html")
	case bool(s.PushState) && s.isFile(index):
		s.send(w, r, index)
	default:
		page, err := fs.ReadFile(s, "404.html")
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(http.StatusNotFound)
		_, _ = w.Write(page)
	}
}

// send has browsers check their copies by content. A file's time would tell them nothing after a rollback.
func (s *site) send(w http.ResponseWriter, r *http.Request, name string) {
	file, err := s.Open(name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer file.Close()
	etag, known := s.etags.Load(name)
	if !known {
		digest := sha256.New()
		if _, err := io.Copy(digest, file); err != nil {
			http.Error(w, "500 the file cannot be read", http.StatusInternalServerError)
			return
		}
		etag = fmt.Sprintf(`W/"%.12x"`, digest.Sum(nil)) // weak, since the body may be gzipped
		s.etags.Store(name, etag)
	}
	w.Header().Set("Etag", etag.(string))
	w.Header().Set("Cache-Control", "no-cache")
	content := file.(io.ReadSeeker)
	_, _ = content.Seek(0, io.SeekStart) // a regular file can
	http.ServeContent(w, r, name, time.Time{}, content)
}

func (s *site) isFile(name string) bool {
	info, err := fs.Stat(s, name)
	return err == nil && info.Mode().IsRegular()
}

func (s *site) isFolder(name string) bool {
	info, err := fs.Stat(s, name)
	return err == nil && info.IsDir()
}

// Open makes the site a file system without its private files.
func (s *site) Open(name string) (fs.File, error) {
	if slices.ContainsFunc(strings.Split(name, "/"), s.isPrivate) {
		return nil, fs.ErrNotExist
	}
	return s.files.Open(name)
}

func (s *site) isPrivate(name string) bool {
	return name == "Staticfile" || name == "Staticfile.auth" || name == "Procfile" ||
		strings.HasPrefix(name, ".") && name != "." && name != ".well-known" && !bool(s.DotFiles)
}

// listings leaves the names of private files out of folders.
type listings struct {
	http.FileSystem
	site *site
}

func (l listings) Open(name string) (http.File, error) {
	file, err := l.FileSystem.Open(name)
	return listing{file, l.site}, err
}

type listing struct {
	http.File
	site *site
}

func (l listing) Readdir(count int) ([]fs.FileInfo, error) {
	entries, err := l.File.Readdir(count)
	return slices.DeleteFunc(entries, func(entry fs.FileInfo) bool { return l.site.isPrivate(entry.Name()) }), err
}
