package directory

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"
)

func (s *Server) v2Routes() *http.ServeMux {
	routes := http.NewServeMux()
	routes.Handle("GET /instance_paths/{id}", s.v2Handler("Instance", instanceRoute, s.config.Instance, instanceLogs))
	routes.Handle("GET /staging_tasks/{id}/file_path", s.v2Handler("Staging task", taskRoute, s.config.Task, taskLogs))
	return routes
}

func (s *Server) v2Handler(noun string, route func(id string) string, lookup Lookup, logs logChoice) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		err := s.keys.Load().verify(route(id), r.URL.Query(), time.Now())
		if err == nil {
			err = s.serveV2(w, r, lookup, logs, id)
		}
		switch {
		case err == nil:
			s.answered(0)
			return
		case errors.Is(err, ErrUnknown):
			err = refusal{http.StatusNotFound, "Unknown " + strings.ToLower(noun)}
		case errors.Is(err, ErrUnavailable):
			err = refusal{http.StatusServiceUnavailable, noun + " unavailable"}
		}
		refused := s.refusalFor(err, id)
		s.answered(refused.status)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(refused.status)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": refused.message}) // the client may have gone
	}
}

func (s *Server) serveV2(w http.ResponseWriter, r *http.Request, lookup Lookup, logs logChoice, id string) error {
	files, err := openView(lookup, id)
	if err != nil {
		return err
	}
	defer files.close()
	query := r.URL.Query()
	if names := logs(query); names != nil {
		return s.serveLines(w, r, files, names)
	}
	if folder, all := strings.CutSuffix(query.Get("path"), archiveSuffix); all {
		return s.serveArchive(w, r, files, folder)
	}
	target, err := files.resolve(query.Get("path"))
	switch {
	case err != nil:
		return err
	case target.isDir:
		entries, release, err := s.list(r.Context(), files, target)
		if err != nil {
			return err
		}
		defer release()
		if query.Get("format") == "json" {
			serveJSONListing(w, files, target, entries)
		} else {
			serveListing(w, entries, "\n")
		}
		return nil
	case query.Has("tail") && r.Method == http.MethodGet:
		return s.serveTail(w, r, target.place, files.done)
	default:
		return serveFile(w, r, target.place)
	}
}
