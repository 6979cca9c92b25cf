// Package streamcopy copies JetStream streams message by message. Sequence numbers and times change.
// It uses ordinary writes, which a majority of the replicas has before they are acknowledged: a restored snapshot would
// be acknowledged while one server alone had it.
package streamcopy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// flightSize messages of up to 1 MB fit in what a stream queues.
const flightSize = 32

// Names lists an account's streams.
func Names(ctx context.Context, js jetstream.JetStream) (names []string, err error) {
	lister := js.StreamNames(ctx)
	for name := range lister.Name() {
		names = append(names, name)
	}
	return names, lister.Err()
}

// Each visits the messages from a sequence on, without the conditions under which they were once written.
func Each(ctx context.Context, stream jetstream.Stream, from uint64, visit func(sequence uint64, msg *nats.Msg) error) error {
	// This has the handle ask the stream's leader. A direct read may be stale, and comes with headers added.
	stream.CachedInfo().Config.AllowDirect = false
	for next := max(from, 1); ; {
		stored, err := stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(">"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		next = stored.Sequence + 1
		maps.DeleteFunc(stored.Header, func(name string, _ []string) bool {
			return strings.HasPrefix(name, "Nats-Expected-") || strings.HasPrefix(name, "Nats-Batch-") || name == jetstream.MsgIDHeader
		})
		if err := visit(stored.Sequence, &nats.Msg{Subject: stored.Subject, Header: stored.Header, Data: stored.Data}); err != nil {
			return err
		}
	}
}

// Writer fills a new stream. It is for one goroutine.
type Writer struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	flight  []jetstream.PubAckFuture
	written hash.Hash
}

// Create makes the stream. Give js a timeout for asynchronous publishing.
func Create(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, replicas int) (*Writer, error) {
	config.Replicas = replicas
	stream, err := js.CreateStream(ctx, config)
	return &Writer{js: js, stream: stream, written: sha256.New()}, err
}

// Put may return before the message is stored.
func (w *Writer) Put(ctx context.Context, msg *nats.Msg) error {
	addTo(w.written, msg)
	ack, err := w.js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0)) // a retry would change the order
	if err != nil {
		return err
	}
	if w.flight = append(w.flight, ack); len(w.flight) == flightSize {
		return w.Flush(ctx)
	}
	return nil
}

// Flush returns once all that was put is stored.
func (w *Writer) Flush(ctx context.Context) error {
	flight := w.flight
	w.flight = nil
	for _, ack := range flight {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Verify flushes, and reads the stream back. It is for a copy in which no message replaced another.
func (w *Writer) Verify(ctx context.Context) error {
	if err := w.Flush(ctx); err != nil {
		return err
	}
	read := sha256.New()
	if err := Each(ctx, w.stream, 1, func(_ uint64, msg *nats.Msg) error { addTo(read, msg); return nil }); err != nil {
		return err
	}
	if !slices.Equal(w.written.Sum(nil), read.Sum(nil)) {
		return errors.New("what was read back differs from what was written")
	}
	return nil
}

// addTo leaves out a message with a time to live, the mark of a removal, which may be gone before it is read back.
func addTo(sum hash.Hash, msg *nats.Msg) {
	if msg.Header.Get(jetstream.MsgTTLHeader) == "" {
		fmt.Fprintln(sum, msg.Subject, msg.Header, len(msg.Data))
		sum.Write(msg.Data)
	}
}
