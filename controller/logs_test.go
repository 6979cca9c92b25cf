package controller

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

func told(line api.LogLine) string { return fmt.Sprint(line.Process, " ", line.Stream, " ", line.Text) }

// logs lists an app's last lines, sorted.
func (p *platform) logs(app string) (lines []string) {
	p.t.Helper()
	testbed.Must(p.t, p.Logs(p.t.Context(), app, api.LogQuery{Lines: 100}, nil, func(line api.LogLine) { lines = append(lines, told(line)) }, func() {}))
	slices.Sort(lines)
	return lines
}

// watch passes on each state of an app, and returns why the stream ended.
func (p *platform) watch(token, app string, seen chan<- api.App) error {
	request, _ := http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.controller.URL()+"/v1/apps/"+app+"/watch", nil)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := p.HTTP.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var progress api.Progress
		switch err := lines.Decode(&progress); {
		case err != nil:
			return err
		case progress.Error != nil:
			return progress.Error
		case progress.App != nil:
			seen <- *progress.App
		}
	}
}

func TestAnOriginalAgentsLogsAreReadAndFollowedPastTheController(t *testing.T) {
	p := newPlatform(t)
	id := p.push("shop", procfile("web: serve")).app.Instances[0].ID
	equal(t, p.logs("shop"), []string{"staging stdout building", "web stderr err of serve", "web stdout out of serve"})
	refused(t, p.Logs(t.Context(), "shop", api.LogQuery{Process: "wbe", Follow: true}, nil, nil, nil), http.StatusBadRequest, "one of web, release, staging")

	write := func(text string) {
		p.agent.mu.Lock()
		defer p.agent.mu.Unlock()
		p.agent.logs[id+"logs/stdout.log"] += text
	}
	query, lines, ended := api.LogQuery{Lines: 100, Process: "web", Follow: true}, make(chan api.LogLine, 100), make(chan error, 1)
	follow := func(client *api.Client, query api.LogQuery) {
		ended <- client.Logs(t.Context(), "shop", query, func(string) {}, func(line api.LogLine) { lines <- line }, func() {})
	}
	go follow(p.Client, query)
	query.Resume, query.After = "0", []api.LogLine{<-lines, <-lines}
	write("two\nthr")
	query.After = append(query.After, <-lines)
	equal(t, told(query.After[2]), "web stdout two")

	p.stop()
	equal(t, <-ended != nil, true)
	write("ee\n")
	p.startController()
	go follow(p.Client, query)
	equal(t, told(<-lines), "web stdout three")
}
