package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	codeNotClustered jetstream.ErrorCode = 10074
	codeTooFewPeers  jetstream.ErrorCode = 10005
)

// FormatKey is where a stream's metadata names the format of its messages. A stream without it is in the first.
const FormatKey, streamFormat = "dea.format", "1"

// ErrNewer is stored data that this build must not touch.
var ErrNewer = errors.New("a newer dea wrote it, so run that one, or a later one")

// OpenStream leaves an existing stream as it is. A new one gets three replicas, unless JetStream is one server. While
// a cluster has fewer than three up that is an error, since a stream with one replica would stay so unnoticed.
func OpenStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, config.Name)
	if err == nil {
		if format := cmp.Or(stream.CachedInfo().Config.Metadata[FormatKey], streamFormat); format != streamFormat {
			return nil, fmt.Errorf("it has format %.20s: %w", format, ErrNewer)
		}
	}
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	config.Replicas, config.Metadata = 3, map[string]string{FormatKey: streamFormat}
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
