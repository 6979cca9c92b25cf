package dea

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"dea/dea/instance"
	"dea/internal/bus"
	"dea/internal/logfile"
	"dea/internal/protocol"
	"dea/internal/wait"
	"dea/stager"
)

const (
	gatherPause  = 200 * time.Millisecond // makes a burst of stops a few messages, and a few writes to the store
	burstSize    = 10                     // ends in one gatherPause
	longestBurst = 10 * time.Second
	takePatience = 10 * time.Second
	resendPause  = 2 * time.Second
	partingLimit = 3 * time.Second // of a shutdown; what is not taken by then waits for the next agent

	maxBatchBytes  = 512 << 10
	maxOutboxBytes = 128 << 20 // past it, the oldest logs are dropped
	fileOverhead   = 4 << 10
)

// collector sends finished logs to the controller. An instance's end only opens its logs; they are read afterwards,
// and wait in a folder, also across restarts, until they are taken.
type collector struct {
	*Agent
	dir            string
	log            *slog.Logger
	opened, packed chan struct{}

	mu     sync.Mutex
	queue  []openLog
	outbox []outboxFile // oldest first
}

type openLog struct {
	protocol.FinishedLog
	lines *logfile.Reader // nil if it never had a container
}

type outboxFile struct {
	name string
	size int64
}

func newCollector(a *Agent) (*collector, error) {
	c := &collector{
		Agent: a, dir: filepath.Join(a.config.Install.Work, "finished-logs"), log: a.config.Log,
		opened: make(chan struct{}, 1), packed: make(chan struct{}, 1),
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			c.outbox = append(c.outbox, outboxFile{entry.Name(), info.Size()})
		}
	}
	return c, err
}

func (c *collector) addInstance(in *instance.Instance) {
	record := in.Record()
	var dir *os.Root
	if box, _ := in.Files(); box != nil {
		dir = box.Logs()
	}
	c.add(protocol.FinishedLog{App: record.App, Version: record.Version, ID: record.ID, Index: record.Index, Ticket: record.LogTicket}, dir, logfile.InstanceFiles...)
}

func (c *collector) addStaging(request protocol.StagingRequest) {
	if dir, _, found := c.stager.Log(request.TaskID); found && request.LogTicket != "" {
		c.add(protocol.FinishedLog{App: request.App, ID: request.TaskID, Ticket: request.LogTicket}, dir, stager.LogFile)
	}
}

func (c *collector) add(log protocol.FinishedLog, dir *os.Root, names ...string) {
	open := openLog{FinishedLog: log}
	if dir != nil {
		var err error
		if open.lines, err = logfile.Open(dir, names...); err != nil {
			c.log.Warn("a finished log is lost", "instance", log.ID, "error", err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, open)
	wait.Nudge(c.opened)
}

// run's context must not end before the last instance and staging have.
func (c *collector) run(ctx context.Context) {
	answers := make(chan *nats.Msg, 16)
	subscription, err := c.config.Bus.ChanSubscribe(protocol.SubjectLogsTaken(c.ID()), answers)
	if err == nil { // else NATS is closed, and the logs wait for the next agent
		defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
	}
	var packing sync.WaitGroup
	packing.Go(func() {
		for wait.For(ctx, c.opened) {
			c.awaitLull(ctx)
			c.packQueue()
		}
		c.packQueue()
	})
	for wait.Nudge(c.packed); wait.For(ctx, c.packed); {
		for !c.sendAll(ctx, answers) && wait.Sleep(ctx, resendPause) {
		}
	}
	packing.Wait()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingLimit)
	defer cancel()
	c.sendAll(parting, answers)
}

// awaitLull leaves the cores to a burst of stops while it lasts.
func (c *collector) awaitLull(ctx context.Context) {
	for began, before := time.Now(), 0; wait.Sleep(ctx, gatherPause) && time.Since(began) < longestBurst; {
		c.mu.Lock()
		now := len(c.queue)
		c.mu.Unlock()
		if now-before < burstSize {
			return
		}
		before = now
	}
}

func (c *collector) packQueue() {
	c.mu.Lock()
	queue := c.queue
	c.queue = nil
	c.mu.Unlock()
	for _, log := range queue {
		if err := c.pack(log); err != nil {
			c.log.Warn("a finished log is lost", "instance", log.ID, "error", err)
		}
	}
	c.mu.Lock()
	keep := fitting(slices.Backward(c.outbox), maxOutboxBytes, fileOverhead)
	excess := slices.Clone(c.outbox[:len(c.outbox)-keep])
	c.mu.Unlock()
	if len(excess) > 0 {
		c.log.Warn("no controller takes finished logs, so the oldest are dropped", "logs", len(excess))
		c.remove(excess)
	}
	wait.Nudge(c.packed)
}

// fitting counts the files that fit in so many bytes. The first always does.
func fitting(files iter.Seq2[int, outboxFile], room, overhead int64) (count int) {
	for _, file := range files {
		if room -= file.size + overhead; room < 0 && count > 0 {
			break
		}
		count++
	}
	return count
}

func (c *collector) pack(log openLog) error {
	if log.lines != nil {
		defer log.lines.Close()
		packed, err := log.lines.Pack(protocol.FinishedLogBytes)
		if err != nil {
			return err
		}
		log.Lines, log.Last, log.Cut = packed.Data, packed.Last, packed.Cut
	}
	data, err := json.Marshal(log.FinishedLog)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d.json", time.Now().UnixNano())
	if err := os.WriteFile(filepath.Join(c.dir, name), data, 0o600); err != nil {
		return errors.Join(err, os.RemoveAll(filepath.Join(c.dir, name)))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outbox = append(c.outbox, outboxFile{name, int64(len(data))})
	return nil
}

func (c *collector) remove(files []outboxFile) {
	for _, file := range files {
		_ = os.Remove(filepath.Join(c.dir, file.name)) // one that stays is only sent again
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	last := files[len(files)-1].name
	c.outbox = c.outbox[slices.IndexFunc(c.outbox, func(file outboxFile) bool { return file.name == last })+1:]
}

func (c *collector) waiting() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue) + len(c.outbox)
}

// sendAll says whether the outbox is empty.
func (c *collector) sendAll(ctx context.Context, answers <-chan *nats.Msg) bool {
	for {
		c.mu.Lock()
		files := slices.Clone(c.outbox[:fitting(slices.All(c.outbox), maxBatchBytes, 1)])
		c.mu.Unlock()
		if len(files) == 0 {
			return true
		}
		var batch protocol.FinishedLogs
		for _, file := range files {
			var log protocol.FinishedLog
			// A file that a reboot left empty is passed over.
			if data, err := os.ReadFile(filepath.Join(c.dir, file.name)); err == nil && json.Unmarshal(data, &log) == nil {
				batch.Logs = append(batch.Logs, log)
			}
		}
		if len(batch.Logs) > 0 && !c.send(ctx, batch, answers) {
			return false
		}
		c.remove(files)
	}
}

// send says whether the batch is done with.
func (c *collector) send(ctx context.Context, batch protocol.FinishedLogs, answers <-chan *nats.Msg) bool {
	if !c.config.Bus.IsConnected() {
		return false
	}
	err := c.config.Bus.Ask(protocol.SubjectFinishedLogs(c.ID()), protocol.SubjectLogsTaken(c.ID()), batch)
	if errors.Is(err, nats.ErrMaxPayload) {
		c.log.Warn("finished logs are dropped: raise NATS's max_payload to 1 MB", "logs", len(batch.Logs))
		return true
	}
	for timeout := time.After(takePatience); err == nil; {
		select {
		case msg := <-answers:
			if len(msg.Data) == 0 { // NATS's answer when nobody is subscribed
				return false
			}
			taken, _ := bus.Decode[protocol.LogsTaken](msg.Data) // one that is malformed names nothing
			if slices.EqualFunc(taken.IDs, batch.Logs, func(id string, log protocol.FinishedLog) bool { return id == log.ID }) {
				return true
			}
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return false
}
