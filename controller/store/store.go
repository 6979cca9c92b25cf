// Package store keeps the controller's records and blobs in JetStream, and elects the one controller that may write.
// Everything is safe for concurrent use, and a write that returned nil survives a crash.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/bus"
)

const (
	bucket       = "dea"
	keyPrefix    = "$KV." + bucket + "."
	requestLimit = time.Minute // a synced write on a disk that is busy
	// The header and value with which a key-value bucket marks a removed key.
	operationHeader, purgeOperation = "KV-Operation", "PURGE"
)

// Store is one bucket of records and one of blobs.
type Store struct {
	// Dir is on the store's disk, if that is this machine's. Writes are then refused before they fill it.
	Dir string

	life    context.Context // ends blob reads; a Term has a Store of its own, whose life is the term
	conn    *nats.Conn
	js      jetstream.JetStream
	records jetstream.Stream
	chunks  jetstream.Stream
	objects jetstream.ObjectStore
}

// Open makes the buckets if there are none. It manages them as streams, since a bucket's own settings cannot turn off
// direct reads, which a replica may answer with stale data.
func Open(ctx context.Context, conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestLimit))
	if err != nil {
		return nil, err
	}
	s := &Store{life: context.Background(), conn: conn, js: js}
	s.records, err = s.openStream(ctx, jetstream.StreamConfig{
		Name: "KV_" + bucket, Subjects: []string{keyPrefix + ">"}, MaxMsgsPerSubject: 1, DenyDelete: true, AllowMsgTTL: true,
	})
	if err != nil {
		return nil, err
	}
	s.chunks, err = s.openStream(ctx, jetstream.StreamConfig{
		Name: "OBJ_" + bucket, Subjects: []string{chunkPrefix + ">", metaPrefix + ">"},
	})
	if err != nil {
		return nil, err
	}
	if s.objects, err = persist(ctx, s, func(ctx context.Context) (jetstream.ObjectStore, error) { return js.ObjectStore(ctx, bucket) }); err != nil {
		return nil, fmt.Errorf("open the object store: %w", err)
	}
	return s, nil
}

func (s *Store) openStream(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	cfg.Storage, cfg.Discard, cfg.AllowRollup = jetstream.FileStorage, jetstream.DiscardNew, true
	stream, err := persist(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return bus.OpenStream(ctx, s.js, cfg) })
	if err != nil {
		return nil, fmt.Errorf("open the stream %s: %w; the store needs a NATS account with JetStream", cfg.Name, err)
	}
	return stream, nil
}

// MaxRecordBytes is the size past which NATS refuses a record.
func (s *Store) MaxRecordBytes() int { return int(s.conn.MaxPayload()) }

// Get decodes a key's value and returns its revision, which is 0 if it was never written.
func (s *Store) Get(ctx context.Context, key string, value any) (uint64, error) {
	msg, err := s.last(ctx, s.records, keyPrefix+key)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err == nil {
		err = json.Unmarshal(msg.Data, value)
	}
	if err != nil {
		return 0, fmt.Errorf("read %s from the store: %w", key, err)
	}
	return msg.Sequence, nil
}

// Load visits every record whose key matches a subject pattern, such as "app.*".
func Load[T any](ctx context.Context, s *Store, pattern string, visit func(key string, value T)) error {
	return scan(ctx, s, s.records, keyPrefix+pattern, func(subject string, value T) { visit(strings.TrimPrefix(subject, keyPrefix), value) })
}

func (s *Store) last(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	return persist(ctx, s, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
}

func (s *Store) next(ctx context.Context, stream jetstream.Stream, subjects string, from uint64) (*jetstream.RawStreamMsg, error) {
	return persist(ctx, s, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subjects))
	})
}

// ErrFull is a write for which the store has no room.
var ErrFull = errors.New("the platform's disk is nearly full; delete apps that are not needed, or free some of it otherwise")

// JetStream's refusals when its server's, or its account's, share of the disk is used up.
const (
	codeServerFull  jetstream.ErrorCode = 10023
	codeAccountFull jetstream.ErrorCode = 10002
)

// explain says what to do about a write that JetStream refused or ignored, and leaves other errors alone.
func explain(err error) error {
	switch code := bus.CodeOf(err); {
	case code == codeServerFull, code == codeAccountFull:
		return fmt.Errorf("%w (%w)", ErrFull, err)
	case errors.Is(err, jetstream.ErrAsyncPublishTimeout), errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the store does not answer (%w); its disk may be full, and a cluster needs two of its three controllers", err)
	}
	return err
}

func isWrongRevision(err error) bool {
	return bus.CodeOf(err) == jetstream.JSErrCodeStreamWrongLastSequence
}
