package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// metaSubject is where the object store describes an object.
func metaSubject(name string) string {
	return metaPrefix + base64.URLEncoding.EncodeToString([]byte(name))
}

// putReplicated writes what the object store's own Put would. That one sends each chunk once, so it cannot outlast
// the loss of the stream's leader. Here one chunk is repeated until it is stored, while the next is read.
func (s *Store) putReplicated(ctx context.Context, meta jetstream.ObjectMeta, content io.Reader) error {
	info, sum := jetstream.ObjectInfo{ObjectMeta: meta, Bucket: bucket, NUID: rand.Text()}, sha256.New()
	writes, failed := errgroup.WithContext(ctx)
	writes.SetLimit(1) // a chunk that was sent again must not be overtaken
	for more := true; more && failed.Err() == nil; {
		chunk := make([]byte, ChunkSize) // a late try may still be reading the one before
		n, err := content.Read(chunk)
		if more = err == nil; !more && !errors.Is(err, io.EOF) {
			return errors.Join(err, writes.Wait())
		}
		if n > 0 {
			sum.Write(chunk[:n])
			info.Size, info.Chunks = info.Size+uint64(n), info.Chunks+1
			writes.Go(func() error { return s.publish(failed, nats.Msg{Subject: chunkPrefix + info.NUID, Data: chunk[:n]}) })
		}
	}
	if err := errors.Join(writes.Wait(), context.Cause(ctx)); err != nil {
		return err
	}
	info.Digest = jetstream.GetObjectDigestValue(sum)
	description, err := json.Marshal(info)
	if err != nil {
		return err
	}
	return s.publish(ctx, nats.Msg{Subject: metaSubject(meta.Name), Data: description})
}
