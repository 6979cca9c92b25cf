package directory

import (
	"crypto/hmac"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
)

const v1Prefix = "/instances"

func (s *Server) serveV1(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	if !hmac.Equal([]byte(user+":"+password), []byte(s.user+":"+s.password)) {
		w.Header().Set("WWW-Authenticate", `Basic realm="dea"`)
		http.Error(w, "Unauthorized", http.StatusUnauthorized)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "Method not allowed", http.StatusMethodNotAllowed)
		return
	}
	rest, routed := strings.CutPrefix(r.URL.Path, v1Prefix+"/")
	id, name, _ := strings.Cut(rest, "/")
	err := ErrUnknown
	if routed {
		err = s.serveV1Path(w, r, id, strings.Trim(path.Clean("/"+name), "/"))
	}
	switch {
	case err == nil:
	case errors.Is(err, ErrUnknown) || errors.Is(err, ErrUnavailable) || errors.Is(err, errNotFound):
		http.Error(w, "Entity not found.", http.StatusNotFound)
	default:
		refused := s.refusalFor(err, id)
		http.Error(w, refused.message, refused.status)
	}
}

func (s *Server) serveV1Path(w http.ResponseWriter, r *http.Request, id, name string) error {
	files, err := openView(s.config.Instance, id)
	if err != nil {
		return err
	}
	defer files.close()
	if strings.Contains(r.URL.Path, "..") || strings.HasSuffix(name, "/startup") || strings.HasSuffix(name, "/stop") {
		return errForbidden
	}
	target, err := files.resolve(name)
	switch {
	case err != nil:
		return err
	case topLevel(target.name) != topLevel(path.Clean(name)):
		return errForbidden
	case !target.isDir:
		return serveFile(w, r, target.place)
	}
	entries, release, err := s.list(r.Context(), files, target)
	if err != nil {
		return err
	}
	defer release()
	serveListing(w, slices.DeleteFunc(entries, func(e entry) bool {
		return strings.HasPrefix(e.name, ".") || name == "" && !slices.Contains([]string{"app", "logs", "tomcat"}, e.name)
	}), "")
	return nil
}

func topLevel(name string) string {
	top, _, _ := strings.Cut(name, "/")
	return top
}
