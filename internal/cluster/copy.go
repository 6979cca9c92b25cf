package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/streamcopy"
	"dea/internal/wait"
)

const (
	copyLimit = 30 * time.Second // for one step
	// probeStream is made to see whether all three servers take replicas.
	probeStream = "GROWTH"
	probeLimit  = 2 * time.Second
)

// awaitReplicas keeps the single store serving until the copy has a chance.
func awaitReplicas(ctx context.Context, replicas *nats.Conn) error {
	js, err := jetstream.New(replicas, jetstream.WithDefaultTimeout(probeLimit))
	if err != nil {
		return err
	}
	for wait.Sleep(ctx, askInterval) {
		probe, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: probeStream, Replicas: Seats})
		if err == nil && allCurrent(probe.CachedInfo().Cluster) {
			return nil
		}
	}
	return errClosed
}

func allCurrent(group *jetstream.ClusterInfo) bool {
	return group != nil && len(group.Replicas) == Seats-1 &&
		!slices.ContainsFunc(group.Replicas, func(peer *jetstream.PeerInfo) bool { return !peer.Current || peer.Offline })
}

// copyStreams replaces all that the replicas hold with the streams of a store that is not being written, and reads it back.
func copyStreams(ctx context.Context, single, replicas *nats.Conn) error {
	from, err := jetstream.New(single, jetstream.WithDefaultTimeout(copyLimit))
	if err != nil {
		return err
	}
	to, err := jetstream.New(replicas, jetstream.WithDefaultTimeout(copyLimit), jetstream.WithPublishAsyncTimeout(copyLimit))
	if err != nil {
		return err
	}
	leftovers, err := streamcopy.Names(ctx, to)
	for _, name := range leftovers {
		err = errors.Join(err, to.DeleteStream(ctx, name))
	}
	if err != nil {
		return fmt.Errorf("clear the replicas: %w", err)
	}
	names, err := streamcopy.Names(ctx, from)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := copyStream(ctx, from, to, name); err != nil {
			return fmt.Errorf("copy the stream %s: %w", name, err)
		}
	}
	return nil
}

func copyStream(ctx context.Context, from, to jetstream.JetStream, name string) error {
	source, err := from.Stream(ctx, name)
	if err != nil {
		return err
	}
	// Clients outlive the move with the revisions that they hold. If one came up again, it would let a former leader
	// through the fence, beside its successor.
	config := source.CachedInfo().Config
	config.FirstSeq = source.CachedInfo().State.LastSeq + 1
	target, err := streamcopy.Create(ctx, to, config, Seats)
	if err != nil {
		return err
	}
	if err := streamcopy.Each(ctx, source, 1, func(_ uint64, msg *nats.Msg) error { return target.Put(ctx, msg) }); err != nil {
		return err
	}
	return target.Verify(ctx)
}
