package dea

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"dea/dea/instance"
	"dea/internal/install"
	"dea/internal/protocol"
	"dea/internal/wait"
)

// stateFormat is the version of the identity file and of saved instances.
const stateFormat = 1

// savedState keeps each instance's record in two files, either of which is enough. The quick copy is under /run:
// it needs no sync, since whatever loses it ends the containers too. The lasting copy is in the data folder, written
// a moment later, and tells of instances that a reboot ended.
type savedState struct {
	quickDir, lastingDir string
	log                  *slog.Logger
	wake                 chan struct{}

	mu      sync.Mutex
	pending map[string]*instance.Record
}

type savedInstance struct {
	Format int `json:"format"`
	*instance.Record
}

// lastingDelay gathers the changes of a start into one synced write.
const lastingDelay = 100 * time.Millisecond

func openSavedState(in *install.Install, log *slog.Logger) (*savedState, []instance.Record, error) {
	s := &savedState{
		quickDir: filepath.Join(in.RunDir, "instances"), lastingDir: filepath.Join(in.Work, "instances"),
		log: log, wake: make(chan struct{}, 1), pending: map[string]*instance.Record{},
	}
	records := map[string]instance.Record{}
	var damaged []string
	for _, dir := range []string{s.lastingDir, s.quickDir} { // the quick copy is never the older
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, nil, err
		}
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, nil, err
		}
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			saved := savedInstance{Record: &instance.Record{}}
			switch err := readState(path, &saved); {
			case errors.Is(err, errNewerFormat):
				return nil, nil, err
			case err != nil || entry.Name() != fileOf(saved.ID) || !whole(saved.Record):
				damaged = append(damaged, path)
			default:
				records[saved.ID] = *saved.Record
			}
		}
	}
	for _, path := range damaged {
		log.Warn("a damaged state file is dropped", "file", path, "error", os.RemoveAll(path))
	}
	return s, slices.SortedFunc(maps.Values(records), func(a, b instance.Record) int { return a.Since.Compare(b.Since) }), nil
}

func fileOf(id string) string { return id + ".json" }

// whole says whether a record is one that we could have written.
func whole(r *instance.Record) bool {
	ending := r.State == protocol.Stopping || r.State == protocol.Crashed || r.State == protocol.Evacuating
	return r.App != "" && r.Limits.Validate() == nil && (r.Live() || ending) && (r.Ending != nil) == ending &&
		(r.Container == nil && !r.Healthy || r.Container != nil && r.Container.InitVersion > 0)
}

var errNewerFormat = errors.New("a newer dea wrote it: run that version")

func readState(path string, into any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(text, &head); err != nil {
		return err
	}
	if head.Format > stateFormat {
		return fmt.Errorf("%s has format %d; %w", path, head.Format, errNewerFormat)
	}
	return json.Unmarshal(text, into)
}

func encodeRecord(record *instance.Record) []byte {
	text, _ := json.Marshal(savedInstance{stateFormat, record}) // plain data
	return text
}

// save writes the quick copy before it returns, if asked to.
func (s *savedState) save(record *instance.Record, now bool) {
	if now {
		path := filepath.Join(s.quickDir, fileOf(record.ID))
		err := os.WriteFile(path+".new", encodeRecord(record), 0o600)
		if err == nil {
			err = os.Rename(path+".new", path)
		}
		if err != nil {
			_ = os.Remove(path) // an old quick copy would beat a newer lasting one
			s.log.Error("instance not saved", "instance", record.ID, "error", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[record.ID] = record
	wait.Nudge(s.wake)
}

func (s *savedState) forget(id string) {
	s.mu.Lock()
	delete(s.pending, id)
	s.mu.Unlock()
	for _, dir := range []string{s.lastingDir, s.quickDir} {
		if err := os.Remove(filepath.Join(dir, fileOf(id))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.log.Error("saved instance not removed", "instance", id, "error", err)
		}
	}
}

// run writes the lasting copies, the last of them after the context ends.
func (s *savedState) run(ctx context.Context) {
	for done := false; !done; {
		select {
		case <-ctx.Done():
		case <-s.wake:
			wait.Sleep(ctx, lastingDelay)
		}
		done = ctx.Err() != nil
		s.mu.Lock()
		batch := maps.Clone(s.pending)
		s.mu.Unlock()
		for _, record := range batch {
			s.writeLasting(record)
		}
	}
}

func (s *savedState) writeLasting(record *instance.Record) {
	err := renameio.WriteFile(filepath.Join(s.lastingDir, fileOf(record.ID)), encodeRecord(record), 0o600, renameio.WithTempDir(s.lastingDir))
	if err != nil {
		s.log.Error("instance not saved", "instance", record.ID, "error", err)
	}
	s.mu.Lock()
	latest := s.pending[record.ID]
	if latest == record {
		delete(s.pending, record.ID)
	}
	s.mu.Unlock()
	if latest == nil { // it was forgotten while we wrote
		s.forget(record.ID)
	}
}
