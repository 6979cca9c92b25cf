package controller

import (
	"bytes"
	"crypto/hmac"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"dea/controller/logs"
	"dea/controller/store"
	"dea/internal/bus"
	"dea/internal/protocol"
)

// An app keeps its newest finished logs, within both limits.
const (
	keptLogs     = 500
	keptLogBytes = 8 << 20 // compressed
	// sharedBlobBytes is how large a blob may grow by being written again with more logs. It keeps the blobs few.
	sharedBlobBytes = 128 << 10
	// logInboxSize bounds the memory of messages that wait. A node repeats one that is dropped.
	logInboxSize = 128
)

func logsKey(id protocol.AppID) string { return "logs." + string(id) }

// collectedLog says where a protocol.FinishedLog's lines are.
type collectedLog struct {
	ID      string     `json:"instance"`
	Process string     `json:"process"`
	Index   int        `json:"index"`
	Last    int64      `json:"last"`
	Cut     bool       `json:"cut,omitempty"`
	Blob    store.Blob `json:"blob"`
	Offset  int64      `json:"offset"`
	Size    int64      `json:"size"`
}

// collectLogs stores what the nodes send, one message at a time, and holds no lock that an operation waits for.
func (l *leader) collectLogs() {
	inbox := make(chan *nats.Msg, logInboxSize)
	subscription, err := l.bus.ChanSubscribe(protocol.SubjectFinishedLogs("*"), inbox)
	if err != nil {
		l.log.Error("logs are not collected", "error", err)
		return
	}
	defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
	for {
		select {
		case <-l.ctx.Done():
			return
		case msg := <-inbox:
			bus.Handler(l.bus, func(batch protocol.FinishedLogs, _ string) {
				l.takeLogs(protocol.NodeOfFinishedLogs(msg.Subject), batch.Logs)
			})(msg)
		}
	}
}

// logTicket shows any later leader that a node was given work of an app's.
func (l *leader) logTicket(node string, app protocol.AppID) string {
	return l.signature("logs", node, string(app))
}

// ownLogs leaves out those of an app that the node never had, and of instances that are on another.
func (l *leader) ownLogs(node string, a *app, finished []protocol.FinishedLog) []protocol.FinishedLog {
	report, elsewhere := l.scheduler.Report(a.id), map[string]bool{}
	for _, in := range slices.Concat(report.Instances, report.Crashes) {
		elsewhere[in.ID] = in.Node != node
	}
	ticket, sent := []byte(l.logTicket(node, a.id)), len(finished)
	finished = slices.DeleteFunc(finished, func(log protocol.FinishedLog) bool {
		return !hmac.Equal([]byte(log.Ticket), ticket) || elsewhere[log.ID]
	})
	if len(finished) < sent {
		l.log.Warn("finished logs dropped: they are not this node's", "app", a.name, "node", node, "logs", sent-len(finished))
	}
	return finished
}

// takeLogs also answers for those that it drops, which would otherwise hold up the node's later ones.
func (l *leader) takeLogs(node string, batch []protocol.FinishedLog) {
	var taken protocol.LogsTaken
	byApp := map[protocol.AppID][]protocol.FinishedLog{}
	for _, log := range batch {
		taken.IDs, byApp[log.App] = append(taken.IDs, log.ID), append(byApp[log.App], log)
	}
	for id, finished := range byApp {
		a := l.appByID(id)
		if a == nil {
			continue
		}
		if err := l.storeLogs(a, l.ownLogs(node, a, finished)); err != nil {
			if l.ctx.Err() == nil {
				l.log.Error("finished logs not stored", "app", a.name, "node", node, "error", err)
			}
			return
		}
	}
	l.bus.Send(protocol.SubjectLogsTaken(node), taken)
}

func (l *leader) storeLogs(a *app, finished []protocol.FinishedLog) error {
	l.mu.Lock()
	known := logState{collected: a.logs.collected}
	l.mu.Unlock()
	var fresh []collectedLog
	var data []byte
	for _, log := range finished {
		process := processOf(log.Version)
		if len(log.Lines) == 0 || log.Last <= 0 {
			l.notePassing(a, passingLog{Source: logs.Source{ID: log.ID, Process: process, Index: log.Index}, empty: true})()
		} else if known.find(log.ID) < 0 {
			fresh = append(fresh, collectedLog{
				ID: log.ID, Process: process, Index: log.Index, Last: log.Last, Cut: log.Cut, Offset: int64(len(data)), Size: int64(len(log.Lines)),
			})
			data = append(data, log.Lines...)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	held := l.newPins()
	defer held.release()
	all, err := held.appendLogs(slices.Clone(known.collected), fresh, data)
	if err != nil {
		return err
	}
	all = newestLogs(all)
	if err := l.term.Put(logsKey(a.id), all); err != nil {
		return err
	}
	l.mu.Lock()
	a.logs.collected = all
	for _, log := range fresh {
		delete(a.logs.passing, log.ID)
	}
	a.logs.announce()
	deleted := a.deleted
	l.mu.Unlock()
	if deleted { // perhaps before the record was written
		return l.term.Delete(logsKey(a.id))
	}
	return nil
}

// appendLogs stores the fresh logs' data, behind the newest blob's if both are small.
func (p *pins) appendLogs(all, fresh []collectedLog, data []byte) ([]collectedLog, error) {
	var content bytes.Buffer
	first := len(all)
	if first > 0 {
		if last := all[first-1].Blob; last.Size+int64(len(data)) <= sharedBlobBytes {
			err := p.term.CopyBlob(&content, last)
			if err == nil {
				first = slices.IndexFunc(all, func(log collectedLog) bool { return log.Blob == last })
			} else if !errors.Is(err, store.ErrNoBlob) { // which means that the app has just been deleted
				return nil, err
			}
		}
	}
	for _, log := range fresh {
		log.Offset += int64(content.Len())
		all = append(all, log)
	}
	content.Write(data)
	blob, err := p.put(&content)
	for i := first; i < len(all); i++ {
		all[i].Blob = blob
	}
	return all, err
}

func newestLogs(all []collectedLog) []collectedLog {
	var size int64
	for i, log := range slices.Backward(all) {
		if i == len(all)-1 || log.Blob != all[i+1].Blob {
			size += log.Blob.Size
		}
		if size > keptLogBytes || len(all)-i > keptLogs {
			return slices.Clone(all[i+1:])
		}
	}
	return all
}
