package directory

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	"dea/internal/logfile"
)

// logChoice names the files in Tree.Logs whose lines a request asks for, or gives nil if it asks for something else.
type logChoice func(query url.Values) []string

func instanceLogs(query url.Values) []string {
	if query.Get("path") == logfile.Path {
		return logfile.InstanceFiles
	}
	return nil
}

// A task has one log, and only the one URL that its first reply gave.
func taskLogs(query url.Values) []string {
	if name, inLogs := strings.CutPrefix(query.Get("path"), logsName+"/"); inLogs && query.Has("lines") {
		return []string{name}
	}
	return nil
}

// serveLines sends the logs' lines with their times, merged.
func (s *Server) serveLines(w http.ResponseWriter, r *http.Request, files *view, names []string) error {
	query, err := logfile.ParseQuery(r.URL.Query())
	if err != nil {
		return refusal{http.StatusBadRequest, err.Error()}
	}
	if files.logs == nil {
		return errNotFound
	}
	var changed <-chan struct{}
	if query.Follow {
		var stop func()
		if changed, stop, err = s.watch(place{top: files.logs, path: "."}); err != nil {
			return err
		}
		defer stop()
	}
	finished := isClosed(files.done) // asked first, so that what is found is all if it is
	lines, err := logfile.Open(files.logsRoot, names...)
	if errors.Is(err, fs.ErrClosed) {
		return ErrUnavailable
	} else if err != nil {
		return err
	}
	defer lines.Close()
	if err := lines.Choose(query); err != nil {
		return err
	}
	_, err = lines.Copy(w, query.Rest || finished)
	if err == nil && query.Follow && !finished {
		err = followLines(r.Context(), w, lines, changed, files.done)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	_, _ = io.WriteString(w, logfile.End) // the client may have gone
	return nil
}

func followLines(ctx context.Context, w http.ResponseWriter, lines *logfile.Reader, changed, done <-chan struct{}) error {
	keepAlive := time.NewTicker(logfile.KeepAlive)
	defer keepAlive.Stop()
	for {
		if err := http.NewResponseController(w).Flush(); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-done:
		case <-keepAlive.C:
			_, _ = io.WriteString(w, "\n") // the flush reports a failure
		case <-ctx.Done():
			return ctx.Err()
		}
		finished := isClosed(done)
		lookErr := lines.Look()
		if _, err := lines.Copy(w, finished && lookErr == nil); err != nil {
			return err
		}
		if lookErr != nil || finished {
			return errors.Join(lookErr, http.NewResponseController(w).Flush())
		}
	}
}
