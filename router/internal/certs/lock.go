package certs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/wait"
)

const (
	lockLease = 20 * time.Second
	lockPoll  = 100 * time.Millisecond
)

// Lock takes a key that its holder keeps rewriting. One whose revision has stood still for a lease is taken over, so
// no two clocks are compared.
func (s *storage) Lock(ctx context.Context, name string) error {
	key := lockPrefix + keyEncoding.EncodeToString([]byte(name))
	var seen, mine uint64
	var seenAt time.Time
	for {
		err := s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
			entry, err := kv.Get(ctx, key)
			switch {
			case errors.Is(err, jetstream.ErrKeyNotFound):
				mine, err = kv.Create(ctx, key, nil)
			case err != nil:
			case entry.Revision() != seen:
				seen, seenAt = entry.Revision(), time.Now()
			case time.Since(seenAt) > s.lease:
				mine, err = kv.Update(ctx, key, nil, seen)
			}
			return err
		})
		if err != nil && !lostRace(err) {
			return err
		}
		if mine != 0 {
			s.held.Store(name, s.hold(key, mine))
			return nil
		}
		if !wait.Sleep(ctx, lockPoll) {
			return ctx.Err()
		}
	}
}

// lostRace reports whether another writer came first, or is at work on the same key of a replicated bucket.
func lostRace(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}

func (s *storage) hold(key string, revision uint64) (release func(context.Context) error) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(s.lease / 4):
			}
			// After a failure the next turn tries again. At worst the lock passes on, and a certificate is issued twice.
			_ = s.with(context.Background(), func(ctx context.Context, kv jetstream.KeyValue) error {
				next, err := kv.Update(ctx, key, nil, revision)
				revision = max(revision, next)
				return err
			})
		}
	}()
	return func(ctx context.Context) error {
		close(stop)
		<-stopped
		return s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
			return kv.Delete(ctx, key, jetstream.LastRevision(revision))
		})
	}
}

func (s *storage) Unlock(ctx context.Context, name string) error {
	release, ok := s.held.LoadAndDelete(name)
	if !ok {
		return fmt.Errorf("the lock %s is not held", name)
	}
	return release.(func(context.Context) error)(ctx)
}
