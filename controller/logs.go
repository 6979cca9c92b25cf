package controller

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"dea/controller/logs"
	"dea/internal/api"
	"dea/internal/logfile"
)

func logsAction() action {
	return lines[api.LogEvent]((*leader).serveLogs).
		query("lines", "how many of the last lines, of all sources together; 200").
		query("since", "only lines newer than this duration, such as 10m").
		query("process", "only this process type's, or staging's").
		query("follow", "true goes on with new lines, and new instances").
		query("resume", "what a broken stream gave first; replaces lines and since").
		query("after", "with resume, repeated: INSTANCE.STREAM.NANOSECONDS of each stream's last line")
}

type logRequest struct {
	logs.Merger
	lines            int
	follow, resuming bool
}

func parseLogRequest(query url.Values) (logRequest, error) {
	request := logRequest{follow: query.Get("follow") == "true", resuming: query.Has("resume")}
	request.Process, request.After = query.Get("process"), map[string]logfile.Place{}
	var err error
	request.lines, err = strconv.Atoi(cmp.Or(query.Get("lines"), strconv.Itoa(api.DefaultLogLines)))
	if err != nil || request.lines < 0 || request.lines > api.MaxLogLines {
		return request, invalidf("lines must be a number from 0 to %d", api.MaxLogLines)
	}
	since, err := time.ParseDuration(cmp.Or(query.Get("since"), "0"))
	if err != nil || since < 0 {
		return request, invalidf("since must be a duration such as 10m")
	}
	if since > 0 {
		request.Since = max(0, time.Now().Add(-since).UnixNano())
	}
	if !request.resuming {
		return request, nil
	}
	if request.Since, err = strconv.ParseInt(query.Get("resume"), 10, 64); err != nil || !request.follow {
		return request, invalidf("resume needs follow, and the value that the earlier stream gave")
	}
	for _, after := range query["after"] {
		id, rest, _ := strings.Cut(after, ".")
		name, number, _ := strings.Cut(rest, ".")
		stream, known := logfile.ParseStream(name)
		nanos, err := strconv.ParseInt(number, 10, 64)
		if err != nil || !known {
			return request, invalidf("after must be INSTANCE.STREAM.NANOSECONDS, not %.100q", after)
		}
		place := request.After[id]
		place[stream] = nanos
		request.After[id] = place
	}
	return request, nil
}

func (l *leader) serveLogs(w http.ResponseWriter, r *http.Request) error {
	a, err := l.findApp(r.PathValue("app"))
	if err != nil {
		return err
	}
	request, err := parseLogRequest(r.URL.Query())
	if err != nil {
		return err
	}
	request.App = appLogs{l, a}
	if err := l.checkLogProcess(a, request); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	out := newStream(w, r)
	defer out.close()
	request.Emit = func(lines []api.LogLine) {
		if !sendEach(out, lines...) {
			cancel()
		}
	}

	var recent *logs.Recent
	before := request.Since
	if !request.resuming {
		recent = request.Recent(ctx, request.lines, !request.follow)
		before = recent.Before
	}
	if request.follow {
		sendEach(out, api.LogEvent{Resume: strconv.FormatInt(before, 10)})
	}
	if recent != nil {
		for batch := range slices.Chunk(recent.Lines, 1000) {
			request.Emit(batch)
		}
		recent.Lines = nil
	}
	if request.follow {
		err = request.Follow(ctx, recent)
	} else if recent.Err != nil {
		err = refusef(http.StatusBadGateway, "%s", recent.Err)
	}
	if err = cmp.Or(l.ctx.Err(), err); err != nil && (ctx.Err() == nil || l.ctx.Err() != nil) {
		out.send(api.Progress{Error: l.explain(err)})
	}
	return nil
}

// checkLogProcess keeps a mistyped process type from looking like a silent one.
func (l *leader) checkLogProcess(a *app, request logRequest) error {
	base := l.stateOf(a).base()
	if request.Process == "" || request.resuming || base.Droplet == nil {
		return nil
	}
	known := withNames(base.processTypes(), api.ProcessRelease, api.ProcessStaging)
	if slices.Contains(known, request.Process) || slices.ContainsFunc(request.App.Sources(), func(s logs.Source) bool { return s.Process == request.Process }) {
		return nil
	}
	return invalidf("%s has no process type %.80q; choose one of %s", a.name, request.Process, strings.Join(known, ", "))
}

// sendEach puts values on a stream in one write, and says whether the client is still there.
func sendEach[T any](s *stream, values ...T) bool {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	for i := range values {
		_ = encoder.Encode(&values[i]) // a time in nanoseconds is within JSON's years
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		_, err := s.to.Write(text.Bytes())
		s.ended = err != nil
	}
	return !s.ended
}
