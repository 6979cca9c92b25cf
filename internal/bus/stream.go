package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	codeNotClustered jetstream.ErrorCode = 10074
	codeTooFewPeers  jetstream.ErrorCode = 10005
)

// OpenStream leaves an existing stream as it is. A new one gets three replicas, unless JetStream is one server. While
// a cluster has fewer than three up that is an error, since a stream with one replica would stay so unnoticed.
func OpenStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, config.Name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	config.Replicas = 3
	stream, err = js.CreateStream(ctx, config)
	switch CodeOf(err) {
	case codeNotClustered:
		config.Replicas = 1
		return js.CreateStream(ctx, config)
	case codeTooFewPeers:
		return nil, fmt.Errorf("%w; a NATS cluster needs three servers with JetStream, all up, when the stream is made", err)
	}
	return stream, err
}

// CodeOf is the number of JetStream's refusal, or 0 for any other error.
func CodeOf(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}
