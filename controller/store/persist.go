package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/bus"
)

const (
	// A request is sent again after this long without an answer, and sooner after one that says "not now".
	silencePause, refusalPause = 400 * time.Millisecond, 25 * time.Millisecond

	codeNoLeader      jetstream.ErrorCode = 10008
	codeNotLeader     jetstream.ErrorCode = 10009
	codeTooFewPeers   jetstream.ErrorCode = 10005
	codeOffline       jetstream.ErrorCode = 10118
	codeSameInFlight  jetstream.ErrorCode = 10158
	codeFenceInFlight jetstream.ErrorCode = 10164 // another write with the same condition is being replicated
)

// clustered needs both signs: a connection that is lost names no cluster, and the store may have grown since Open.
func (s *Store) clustered() bool {
	return s.records != nil && s.records.CachedInfo().Config.Replicas > 1 || s.conn.ConnectedClusterName() != ""
}

// passes says whether a failure is one that an election, or a write that is ahead of ours, explains.
func (s *Store) passes(err error) bool {
	switch bus.CodeOf(err) {
	case codeNoLeader, codeNotLeader, codeTooFewPeers, codeOffline, codeSameInFlight, codeFenceInFlight:
		return true
	}
	return s.clustered() && (errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse)) ||
		errors.Is(err, context.DeadlineExceeded)
}

// persist repeats a request that is safe to repeat until it is answered. A stream that has lost its leader leaves
// requests unanswered, and so does a busy disk, so a try is not given up when the next is sent.
func persist[T any](ctx context.Context, s *Store, try func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	var last outcome
	outcomes, again := make(chan outcome), time.NewTimer(0)
	defer again.Stop()
	for began := time.Now(); ; {
		select {
		case <-again.C:
			again.Reset(silencePause + time.Since(began)/50)
			if !s.conn.IsReconnecting() { // or the tries would pile up in its buffer
				go func() {
					value, err := try(ctx)
					select {
					case outcomes <- outcome{value, err}:
					case <-ctx.Done():
					}
				}()
			}
		case last = <-outcomes:
			if !s.passes(last.err) {
				return last.value, last.err
			}
			again.Reset(refusalPause + time.Since(began)/50)
		case <-ctx.Done():
			if last.err != nil && !errors.Is(last.err, ctx.Err()) {
				// The refusal is only quoted: an earlier try may still have been carried out.
				return last.value, fmt.Errorf("%w, after: %s", ctx.Err(), last.err.Error())
			}
			return last.value, ctx.Err()
		}
	}
}
