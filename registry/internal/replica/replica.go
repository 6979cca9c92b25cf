// Package replica keeps a table in step with the other registries', through NATS. Each key's latest record is one
// message of a JetStream stream, which is also what a restarted registry begins with. Renewals are plain messages
// and reach no disk. The table never waits for any of this, and what could not be stored is stored later.
// Everything is safe for concurrent use.
package replica

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/bus"
	"dea/internal/wait"
	"dea/registry/eureka"
	"dea/registry/internal/table"
)

const (
	streamName     = "REGISTRY"
	recordPrefix   = "registry.record."
	renewalsPrefix = "registry.renewals." // and the sender
	senderHeader   = "Registry-Sender"

	requestLimit = 5 * time.Second
	// clientWait is the longest that a client's call waits for the store.
	clientWait    = 500 * time.Millisecond
	checkInterval = time.Second
	retryInterval = 250 * time.Millisecond
)

// Replica is one registry's link to the others.
type Replica struct {
	id    string
	conn  *bus.Bus
	js    jetstream.JetStream
	log   *slog.Logger
	table *table.Table

	stream atomic.Pointer[jetstream.Stream] // nil unless the table has caught up and the store answers
	wake   chan struct{}

	mu sync.Mutex // taken under the table's lock, so never held while calling it
	// A key's channel is closed when an attempt to store it has ended.
	waiting, flying map[eureka.Key]chan struct{}
	stored          map[eureka.Key]position // of registrations; removals are not kept
}

type position struct {
	sequence uint64
	version  table.Version
}

// New makes a replica and its table.
func New(conn *bus.Bus, preserveFor time.Duration, log *slog.Logger) (*Replica, *table.Table, error) {
	js, err := jetstream.New(conn.Conn, jetstream.WithDefaultTimeout(requestLimit), jetstream.WithPublishAsyncTimeout(requestLimit))
	if err != nil {
		return nil, nil, err
	}
	r := &Replica{
		id: rand.Text(), conn: conn, js: js, log: log, wake: make(chan struct{}, 1),
		waiting: map[eureka.Key]chan struct{}{}, stored: map[eureka.Key]position{},
	}
	r.table = table.New(preserveFor, r.changed)
	return r, r.table, nil
}

// CutOff says that the table may be missing what other registries know.
func (r *Replica) CutOff() bool { return r.stream.Load() == nil || !r.conn.IsConnected() }

// Run calls loaded once the table has all that was stored. It fails only if the account has no JetStream.
func (r *Replica) Run(ctx context.Context, loaded func()) error {
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	sub, err := r.subscribeToRenewals()
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	background.Go(func() { r.shareRenewals(ctx) })
	background.Go(func() { r.storeChanges(ctx) })

	everLoaded, reported := false, false
	for {
		err := r.follow(ctx, func() {
			if reported {
				r.log.Info("in step with the store")
			}
			if reported = false; !everLoaded {
				everLoaded = true
				loaded()
			}
		})
		r.stream.Store(nil)
		noJetStream := errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) ||
			errors.Is(err, nats.ErrNoResponders)
		switch {
		case ctx.Err() != nil:
			return nil
		case noJetStream && !everLoaded:
			return fmt.Errorf("%w; the registry needs a NATS account with JetStream", err)
		case !reported:
			reported = true
			r.log.Warn("cut off from the store; answering alone", "cause", err)
		}
		if !wait.Sleep(ctx, retryInterval) {
			return nil
		}
	}
}

// follow reads the whole stream and then its news, until anything casts doubt on having seen it all.
func (r *Replica) follow(ctx context.Context, caughtUp func()) error {
	reconnects := r.conn.Stats().Reconnects
	stream, err := bus.OpenStream(ctx, r.js, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{recordPrefix + "*"}, MaxMsgsPerSubject: 1, AllowMsgTTL: true, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return fmt.Errorf("open the stream %s: %w", streamName, err)
	}
	opened := stream.CachedInfo()
	r.mu.Lock()
	clear(r.stored)
	r.mu.Unlock()

	consumer, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{InactiveThreshold: time.Minute})
	if err != nil {
		return err
	}
	drained := make(chan struct{})
	markDrained := sync.OnceFunc(func() { close(drained) })
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		if meta, err := msg.Metadata(); err == nil {
			if meta.Sequence.Stream <= opened.State.LastSeq || msg.Headers().Get(senderHeader) != r.id {
				r.merge(msg.Data(), meta.Sequence.Stream)
			}
			if meta.NumPending == 0 || meta.Sequence.Stream >= opened.State.LastSeq {
				markDrained()
			}
		}
	}, jetstream.PullMaxBytes(4<<20), jetstream.PullExpiry(requestLimit))
	if err != nil {
		return err
	}
	defer func() {
		consuming.Stop()
		<-consuming.Closed()
	}()
	if opened.State.Msgs == 0 {
		markDrained()
	}

	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for pending := drained; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-pending:
			pending = nil
			r.stream.Store(&stream)
			r.storeMissing()
			caughtUp()
		case <-checks.C:
			current, err := r.js.Stream(ctx, streamName)
			switch {
			case err != nil:
				return err
			case r.conn.Stats().Reconnects != reconnects:
				return errors.New("the connection to NATS was lost")
			case !current.CachedInfo().Created.Equal(opened.Created):
				return errors.New("the stream was made anew")
			case current.CachedInfo().State.Msgs == 0: // its last messages expired before they could be read
				markDrained()
			}
		}
	}
}

// subject hashes a key, whose text may be anything.
func subject(key eureka.Key) string {
	sum := sha256.Sum256([]byte(key.App + "\x00" + key.ID))
	return recordPrefix + base64.RawURLEncoding.EncodeToString(sum[:18])
}

func (r *Replica) merge(data []byte, sequence uint64) {
	var record table.Record
	if err := json.Unmarshal(data, &record); err != nil || record.Instance != nil && record.Instance.Key() != record.Key {
		r.log.Warn("unreadable record skipped", "sequence", sequence, "error", err)
		return
	}
	if record.Instance != nil {
		record.Key = record.Instance.Key() // so that the text is kept once
	}
	r.note(record, sequence)
	r.table.Merge(record)
}

func (r *Replica) note(record table.Record, sequence uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if sequence < r.stored[record.Key].sequence {
		return
	}
	if record.Instance == nil {
		delete(r.stored, record.Key)
	} else {
		r.stored[record.Key] = position{sequence, record.Version}
	}
}

// Fetch looks in the store for a key that the table lacks, since a client may be quicker than the stream.
func (r *Replica) Fetch(ctx context.Context, key eureka.Key) {
	if stream := r.stream.Load(); stream != nil && r.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(ctx, clientWait)
		defer cancel()
		if msg, err := (*stream).GetLastMsgForSubject(ctx, subject(key)); err == nil {
			r.merge(msg.Data, msg.Sequence)
		}
	}
}
