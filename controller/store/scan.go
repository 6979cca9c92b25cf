package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	// Each message takes a round trip, so many are asked for at once.
	scanReaders = 32
	// leastShare is the fewest sequence numbers that are worth another reader, whose last request is wasted.
	leastShare = 16
)

// scanner gathers a stream's messages on some subjects.
type scanner[T any] struct {
	*Store
	stream   jetstream.Stream
	subjects string
	readers  *errgroup.Group

	mu    sync.Mutex
	found map[uint64]entry[T] // by sequence number
}

type entry[T any] struct {
	subject string
	value   T
}

// scan visits messages in the order of their writing. It reads each from the stream's leader: a watcher could be
// served by a replica that lags.
func scan[T any](ctx context.Context, s *Store, stream jetstream.Stream, subjects string, visit func(subject string, value T)) error {
	last, err := s.last(ctx, stream, subjects)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read %s from the store: %w", subjects, err)
	}
	readers, reading := errgroup.WithContext(ctx)
	readers.SetLimit(scanReaders)
	c := &scanner[T]{Store: s, stream: stream, subjects: subjects, readers: readers, found: map[uint64]entry[T]{}}
	readers.Go(func() error { return c.read(reading, 1, last.Sequence) })
	if err := readers.Wait(); err != nil {
		return err
	}
	// What was rewritten meanwhile has moved to the end.
	if err := c.read(ctx, last.Sequence+1, math.MaxUint64); err != nil {
		return err
	}
	for _, sequence := range slices.Sorted(maps.Keys(c.found)) {
		visit(c.found[sequence].subject, c.found[sequence].value)
	}
	return nil
}

// read takes a range of sequence numbers. Messages lie unevenly in it, so it gives half of what is left to any
// reader that is idle, unless the range has no end.
func (c *scanner[T]) read(ctx context.Context, from, to uint64) error {
	for from <= to {
		msg, err := c.next(ctx, c.stream, c.subjects, from)
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && msg.Sequence > to {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read %s from the store: %w", c.subjects, err)
		}
		if err := c.keep(msg); err != nil {
			return fmt.Errorf("read %s from the store: %w", msg.Subject, err)
		}
		from = msg.Sequence + 1
		if end, share := to, (to-msg.Sequence)/2; end != math.MaxUint64 && share >= leastShare &&
			c.readers.TryGo(func() error { return c.read(ctx, end-share+1, end) }) {
			to -= share
		}
	}
	return nil
}

func (c *scanner[T]) keep(msg *jetstream.RawStreamMsg) error {
	if msg.Header.Get(operationHeader) != "" {
		return nil
	}
	var value T
	if err := json.Unmarshal(msg.Data, &value); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.found[msg.Sequence] = entry[T]{msg.Subject, value}
	return nil
}
