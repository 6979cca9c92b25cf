package controller

import (
	"context"
	"net/http"
	"time"

	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	samplePause = 10 * time.Second
	// samplePace is the pause for each instance that was asked, so that a bigger platform is sampled less often and
	// costs no more.
	samplePace = 200 * time.Millisecond
)

// addUsage asks the nodes what the running instances use, and also notes that in the history. It says how many it asked for.
func (l *leader) addUsage(ctx context.Context, view *api.App) int {
	query := protocol.FindDroplet{Filter: protocol.Filter{App: protocol.AppID(view.ID)}, IncludeStats: true}
	byID := map[string]*api.Instance{}
	for i, in := range view.Instances {
		if (in.State == string(protocol.Running) || in.State == string(protocol.Starting) && in.ID != "") && in.Reason == "" {
			query.Instances, byID[in.ID] = append(query.Instances, in.ID), &view.Instances[i]
		}
	}
	for _, found := range l.find(ctx, query, len(byID)) {
		if in := byID[found.ID]; in != nil {
			if in.Warnings = found.Warnings; found.Stats != nil {
				in.Usage = &found.Stats.Usage
			}
		}
	}
	l.usage.Add(*view)
	return len(byID)
}

// sampleUsage gives a plot a past from before anybody looked.
func (l *leader) sampleUsage() {
	for wait.Sleep(l.ctx, samplePause) {
		l.usage.Expire()
		for _, a := range l.allApps() {
			if asked := l.addUsage(l.ctx, new(l.view(a))); asked > 0 && !wait.Sleep(l.ctx, time.Duration(asked)*samplePace) {
				return
			}
		}
	}
}

func (l *leader) serveUsage(a *app, _ *http.Request) ([]api.UsageSeries, error) {
	return l.usage.Of(string(a.id)), nil
}
