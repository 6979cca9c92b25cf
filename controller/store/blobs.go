package store

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	chunkPrefix = "$O." + bucket + ".C."
	metaPrefix  = "$O." + bucket + ".M."
	// partSize keeps a writer from outrunning the stream's intake queue, and bounds what a reader holds.
	partSize = 16 << 20
	// ChunkSize is how much PutBlob reads at a time.
	ChunkSize = 512 << 10
)

// ErrNoBlob is a blob that has been swept.
var ErrNoBlob = jetstream.ErrObjectNotFound

// Blob is bytes that never change, stored as the objects <ID>.0, <ID>.1 and so on.
type Blob struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

func partName(id string, part int64) string { return id + "." + strconv.FormatInt(part, 10) }

// PutBlob stores all of content under a new id, which has no dot. What a failure leaves goes with the next sweep.
// A part is read while the one before it is still being synced.
func (t *Term) PutBlob(id string, content io.Reader) (Blob, error) {
	blob := Blob{ID: id}
	buffered := bufio.NewReader(content)
	puts, failed := errgroup.WithContext(t.ended)
	puts.SetLimit(2)
	var err error
	for number := int64(0); err == nil && failed.Err() == nil; number++ {
		if _, err = buffered.Peek(1); err != nil {
			break
		}
		part := &partReader{LimitedReader: io.LimitedReader{R: buffered, N: partSize}}
		read := make(chan struct{})
		part.done = sync.OnceFunc(func() { close(read) })
		puts.Go(func() error {
			defer part.done()
			t.putting.RLock()
			defer t.putting.RUnlock()
			meta := jetstream.ObjectMeta{Name: partName(id, number), Opts: &jetstream.ObjectMetaOptions{ChunkSize: ChunkSize}}
			if t.clustered() {
				return explain(t.putReplicated(t.ended, meta, part))
			}
			_, err := t.objects.Put(t.ended, meta, part)
			return explain(err)
		})
		<-read
		if blob.Size += partSize - part.N; !part.whole {
			break
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return blob, cmp.Or(puts.Wait(), err, context.Cause(t.ended))
}

// partReader fills each buffer, because the object store makes a synced message of every read.
// io.ReadFull would not do: it reports a short last chunk as an upload that was cut reports itself.
type partReader struct {
	io.LimitedReader
	whole bool
	done  func() // nothing more will be read
}

func (r *partReader) Read(buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = r.LimitedReader.Read(buffer[filled:])
		filled += n
	}
	if errors.Is(err, io.EOF) {
		r.whole = true
		r.done()
	}
	return filled, err
}

// Sweep removes the blobs that are not in use, and the chunks of parts that were never finished. It calls inUse
// after it has listed the blobs, so a blob is safe if it is in use from before its first byte is written.
func (t *Term) Sweep(inUse func() map[string]bool) error {
	loose, err := t.settledChunks()
	if err != nil {
		return err
	}
	parts := map[string]jetstream.ObjectInfo{} // by the subject of its description
	if err := scan(t.ended, t.Store, t.chunks, metaPrefix+">", func(subject string, part jetstream.ObjectInfo) { parts[subject] = part }); err != nil {
		return err
	}
	used := inUse()
	// A purge cannot be fenced. But if we still lead now, nothing that was listed is a successor's.
	if err := t.Confirm(); err != nil {
		return err
	}
	var subjects []string
	for subject, part := range parts {
		delete(loose, chunkPrefix+part.NUID)
		if id, _, _ := strings.Cut(part.Name, "."); !used[id] {
			// The object store's own Delete would leave a marker for ever.
			subjects = append(subjects, chunkPrefix+part.NUID, subject)
		}
	}
	for subject := range loose {
		subjects = append(subjects, subject)
	}
	for _, subject := range subjects {
		if _, err := persist(t.ended, t.Store, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, t.chunks.Purge(ctx, jetstream.WithPurgeSubject(subject))
		}); err != nil {
			return fmt.Errorf("remove a blob: %w", err)
		}
	}
	return nil
}

// settledChunks lists the chunks' subjects at a moment when no part is half written, or nothing if this is not one.
func (t *Term) settledChunks() (map[string]uint64, error) {
	if !t.putting.TryLock() {
		return nil, nil
	}
	defer t.putting.Unlock()
	// Puts wait meanwhile, so a request that an election lost must not be waited for.
	info, err := persist(t.ended, t.Store, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		return t.chunks.Info(ctx, jetstream.WithSubjectFilter(chunkPrefix+">"))
	})
	if err != nil {
		return nil, fmt.Errorf("list chunks: %w", err)
	}
	return info.State.Subjects, nil
}
