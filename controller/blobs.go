package controller

import (
	"bufio"
	"io"
	"time"

	"dea/controller/store"
	"dea/internal/wait"
)

const (
	// sweepPause gathers the leavings of several pushes, and keeps the sweep out of the way of the one that woke it.
	sweepPause = 2 * time.Second
	// pausePerBlob keeps the sweeps of a large store to a small part of the time.
	pausePerBlob = time.Millisecond
)

// pins keeps from the sweep the blobs that one request writes or reads, which no record may name yet, or any more.
type pins struct {
	*leader
	ids   []string // guarded by leader.mu
	wrote bool
}

func (l *leader) newPins() *pins {
	p := &pins{leader: l}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pins[p] = true
	return p
}

func (p *pins) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pins, p)
	if p.wrote {
		wait.Nudge(p.wakeSweeper)
	}
}

// stateOf pins all of an app's blobs. An app that does not exist has the zero state.
func (p *pins) stateOf(name string) state {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.apps[name]
	if a == nil {
		return state{}
	}
	for _, blob := range a.blobs() {
		p.ids = append(p.ids, blob.ID)
	}
	return a.state
}

func (p *pins) put(content io.Reader) (store.Blob, error) {
	id := randomName(26)
	p.mu.Lock()
	p.ids, p.wrote = append(p.ids, id), true
	p.mu.Unlock()
	return p.term.PutBlob(id, p.term.WhileRoom(content))
}

// save is put for a writer, which runs beside the store's own hashing and syncing.
func (p *pins) save(write func(io.Writer) error) (store.Blob, error) {
	from, to := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		buffered := bufio.NewWriterSize(to, store.ChunkSize)
		err := write(buffered)
		if err == nil {
			err = buffered.Flush()
		}
		to.CloseWithError(err)
	}()
	blob, err := p.put(from)
	from.Close()
	<-written
	return blob, err
}

func (s state) blobs() []store.Blob {
	blobs := s.record.Source.Blobs()
	for _, cache := range s.record.Caches {
		blobs = append(blobs, cache)
	}
	for _, r := range s.releases {
		blobs = append(blobs, r.blobs()...)
	}
	return blobs
}

func (l *leader) blobsInUse() map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	used := map[string]bool{}
	for _, a := range l.apps {
		for _, blob := range a.blobs() {
			used[blob.ID] = true
		}
		for _, log := range a.logs.collected {
			used[log.Blob.ID] = true
		}
	}
	for p := range l.pins {
		for _, id := range p.ids {
			used[id] = true
		}
	}
	return used
}

// sweep runs at the start of a term, for what a crash left, and after each change that may have freed a blob.
func (l *leader) sweep() {
	for pause := sweepPause; wait.Sleep(l.ctx, pause); {
		err := l.term.Sweep(func() map[string]bool {
			used := l.blobsInUse()
			pause = sweepPause + time.Duration(len(used))*pausePerBlob
			return used
		})
		if err != nil && l.ctx.Err() == nil {
			l.log.Error("unused blobs not removed", "error", err)
			wait.Nudge(l.wakeSweeper)
		}
		select {
		case <-l.wakeSweeper:
		case <-l.ctx.Done():
		}
	}
}
