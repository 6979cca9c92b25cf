package controller

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"dea/controller/logs"
	"dea/internal/api"
	"dea/internal/logfile"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// leavingLife is how long a log that has been told to end is looked for on its node, unless it is collected sooner.
const leavingLife = time.Minute

// logState is an app's logs, but for those of the instances that the scheduler reports. It is guarded by leader.mu.
type logState struct {
	collected []collectedLog // oldest first; only ever replaced
	passing   map[string]*passingLog
	changed   chan struct{} // nil while nobody waits
}

// passingLog is a build's, or that of an instance on its way out.
type passingLog struct {
	logs.Source
	url   string // a build's
	empty bool   // its node has said that there is nothing to collect
}

func (s *logState) announce() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *logState) find(id string) int {
	return slices.IndexFunc(s.collected, func(log collectedLog) bool { return log.ID == id })
}

// processOf reads the version of an instance of ours. A build has none.
func processOf(version string) string {
	if version == "" {
		return api.ProcessStaging
	}
	process, _, _ := strings.Cut(version, ".")
	return process
}

// notePassing lists a log until leavingLife after a call of what it returns.
func (l *leader) notePassing(a *app, log passingLog) (ended func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.logs.passing == nil {
		a.logs.passing = map[string]*passingLog{}
	}
	if known := a.logs.passing[log.ID]; known == nil || !known.empty {
		a.logs.passing[log.ID] = &log
		a.logs.announce()
	}
	return func() {
		time.AfterFunc(leavingLife, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if a.logs.passing[log.ID] == &log {
				delete(a.logs.passing, log.ID)
				a.logs.announce()
			}
		})
	}
}

func (l *leader) noteBuildLog(a *app, task, url string) (ended func()) {
	return l.notePassing(a, passingLog{Source: logs.Source{ID: task, Process: api.ProcessStaging, Leaving: true}, url: url})
}

func (l *leader) exited(exited protocol.Exited) {
	defer l.scheduler.Exited(exited)
	if a := l.appByID(exited.App); a != nil {
		source := logs.Source{ID: exited.ID, Process: processOf(exited.Version), Index: exited.Index, Leaving: true}
		l.notePassing(a, passingLog{Source: source})()
	}
}

// appLogs is a logs.App.
type appLogs struct {
	*leader
	app *app
}

func (v appLogs) Sources() []logs.Source {
	sources, _ := v.sources()
	return sources
}

func (v appLogs) sources() (_ []logs.Source, reportChanged <-chan struct{}) {
	report := v.scheduler.Report(v.app.id)
	var sources []logs.Source
	listed := map[string]bool{"": true} // an instance that no node has yet
	add := func(source logs.Source) {
		if !listed[source.ID] {
			sources, listed[source.ID] = append(sources, source), true
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, log := range v.app.logs.collected {
		add(logs.Source{ID: log.ID, Process: log.Process, Index: log.Index, Last: log.Last})
	}
	for _, in := range slices.Concat(report.Instances, report.Crashes) {
		add(logs.Source{ID: in.ID, Process: in.Process, Index: in.Index, Leaving: in.State == string(protocol.Crashed)})
	}
	for _, log := range v.app.logs.passing {
		add(log.Source)
	}
	return sources, report.Changed
}

// logsChanged is closed at the next change of the app's logState. The caller holds l.mu.
func (v appLogs) logsChanged() <-chan struct{} {
	if v.app.logs.changed == nil {
		v.app.logs.changed = make(chan struct{})
	}
	return v.app.logs.changed
}

func (v appLogs) Watch(ctx context.Context, changed func([]logs.Source)) error {
	for {
		v.mu.Lock()
		deleted, stateChanged, logsChanged := v.app.deleted, v.app.changed, v.logsChanged()
		v.mu.Unlock()
		if deleted {
			return refusef(http.StatusNotFound, "%s was deleted", v.app.name)
		}
		sources, reportChanged := v.sources()
		changed(sources)
		select {
		case <-stateChanged:
		case <-logsChanged:
		case <-reportChanged:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Open reads from the store if the log is there, or gets there while its node is being asked. Of a crash that is
// still on its node, that has more.
func (v appLogs) Open(ctx context.Context, id string, query logfile.Query) (io.ReadCloser, error) {
	v.mu.Lock()
	i, passing := v.app.logs.find(id), v.app.logs.passing[id]
	cut := i >= 0 && v.app.logs.collected[i].Cut
	v.mu.Unlock()
	if cut && v.keepsCrash(id) {
		if body, err := v.openOnNode(ctx, ctx, id, nil, query); err == nil {
			return body, nil
		}
	}
	if i < 0 && (passing == nil || !passing.empty) {
		asking, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			v.awaitCollection(asking, id)
			stop()
		}()
		body, err := v.openOnNode(ctx, asking, id, passing, query)
		if errors.Is(err, errGoneFromNode) {
			wait.Sleep(asking, findLimit/2) // it is on its way to the store
		}
		if err == nil || ctx.Err() != nil || asking.Err() == nil {
			return body, err
		}
	}
	return v.openCollected(id)
}

func (v appLogs) keepsCrash(id string) bool {
	report := v.scheduler.Report(v.app.id)
	for _, in := range slices.Concat(report.Instances, report.Crashes) {
		if in.ID == id {
			return slices.ContainsFunc(v.scheduler.Nodes(), func(node api.Node) bool { return node.ID == in.Node && node.State != api.NodeSilent })
		}
	}
	return false
}

func (v appLogs) awaitCollection(ctx context.Context, id string) {
	for ctx.Err() == nil {
		v.mu.Lock()
		passing, changed := v.app.logs.passing[id], v.logsChanged()
		collected := v.app.logs.find(id) >= 0 || passing != nil && passing.empty
		v.mu.Unlock()
		if collected {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// openCollected gives no lines for a log that is empty, or has made room for newer ones.
func (v appLogs) openCollected(id string) (io.ReadCloser, error) {
	held := v.newPins()
	defer held.release()
	var log collectedLog
	v.mu.Lock()
	if i := v.app.logs.find(id); i >= 0 {
		log = v.app.logs.collected[i]
		held.ids = append(held.ids, log.Blob.ID)
	}
	v.mu.Unlock()
	if log.ID == "" {
		return io.NopCloser(strings.NewReader(logfile.End)), nil
	}
	var packed bytes.Buffer
	reader := v.term.NewReader()
	defer reader.Close()
	if err := reader.Copy(&packed, log.Blob, log.Offset, log.Size); err != nil {
		return nil, err
	}
	text, err := logfile.Unpack(packed.Bytes())
	return io.NopCloser(bytes.NewReader(text)), err
}
