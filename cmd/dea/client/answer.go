package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
)

const (
	answerPatience = 10 * time.Second
	routerError    = "X-Cf-Routererror" // on an answer that the router gave, having got none from the app
)

var errNoAnswer = errors.New("the router got no answer from it")

// awaitAnswer returns once a request for the app's first URL reaches the app, whatever the app then says.
func (s *session) awaitAnswer(ctx context.Context, app api.App) error {
	web := slices.IndexFunc(app.Instances, func(in api.Instance) bool {
		return in.Process == api.ProcessWeb && in.State == string(protocol.Running) && in.Release == app.Release
	})
	if web < 0 || len(app.URLs) == 0 || app.State == api.AppStopped {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	err := s.probe(ctx, app, app.Instances[web])
	listens := slices.ContainsFunc(app.Processes, func(p api.Process) bool {
		return p.Type == api.ProcessWeb && p.HealthCheck.Type != protocol.HealthProcess
	})
	switch {
	case errors.Is(err, errNoAnswer) && listens:
		return fmt.Errorf("release %d of %s runs, but does not answer at %s: %w; see dea logs %[2]s, or go back with dea rollback %[2]s",
			app.Release, app.Name, app.URLs[0], err)
	case errors.Is(err, errNoAnswer):
		s.progress.warn(fmt.Sprintf("%s does not answer at %s; if it is not meant to, push it with --no-route", app.Name, app.URLs[0]))
	case err != nil:
		s.progress.warn(fmt.Sprintf("could not check that %s answers at %s: %v", app.Name, app.URLs[0], err))
	}
	return nil
}

// probe finds the router by a file URL, because a route's own name may still lead to some other server.
func (s *session) probe(ctx context.Context, app api.App, in api.Instance) error {
	fileURL, err := s.FileURL(ctx, app.Name, in.ID, "")
	if err != nil {
		return err
	}
	router, err := url.Parse(fileURL)
	if err != nil {
		return errors.Unwrap(err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, app.URLs[0], nil)
	if err != nil {
		return err
	}
	request.URL.Host = router.Host
	request.Header.Set("User-Agent", "dea")
	var refused error
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		response, err := s.HTTP.Transport.RoundTrip(request) // follows no redirect, and fails once ctx has ended
		if err != nil {
			return cmp.Or(refused, err)
		}
		response.Body.Close()
		if response.Header.Get(routerError) == "" {
			return nil
		}
		refused = fmt.Errorf("%w (%s, %s)", errNoAnswer, response.Status, response.Header.Get(routerError))
		time.Sleep(pause)
	}
}
