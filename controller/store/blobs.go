package store

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	chunkPrefix = "$O." + bucket + ".C."
	metaPrefix  = "$O." + bucket + ".M."
	// partSize keeps a writer from outrunning the stream's intake queue, and bounds what a reader holds.
	partSize  = 16 << 20
	chunkSize = 512 << 10
)

// ErrNoBlob is a blob that has been swept.
var ErrNoBlob = jetstream.ErrObjectNotFound

// Blob is bytes that never change, stored as the objects <ID>.0, <ID>.1 and so on.
type Blob struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
}

func partName(id string, part int64) string { return id + "." + strconv.FormatInt(part, 10) }

// PutBlob stores all of content under a new id, which has no dot. What a failure leaves behind goes with the next sweep.
func (t *Term) PutBlob(id string, content io.Reader) (Blob, error) {
	blob := Blob{ID: id}
	buffered := bufio.NewReader(content)
	for part := int64(0); t.ended.Err() == nil; part++ {
		if _, err := buffered.Peek(1); errors.Is(err, io.EOF) {
			return blob, nil
		} else if err != nil {
			return Blob{}, err
		}
		meta := jetstream.ObjectMeta{Name: partName(id, part), Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}
		t.putting.RLock()
		info, err := t.objects.Put(t.ended, meta, fullReads{io.LimitReader(buffered, partSize)})
		t.putting.RUnlock()
		if err != nil {
			return Blob{}, explain(err)
		}
		blob.Size += int64(info.Size)
	}
	return Blob{}, context.Cause(t.ended)
}

// fullReads fills each buffer, because the object store makes a synced message of every read.
// io.ReadFull would not do: it reports a short last chunk as an upload that was cut reports itself.
type fullReads struct{ io.Reader }

func (r fullReads) Read(buffer []byte) (filled int, err error) {
	for filled < len(buffer) && err == nil {
		var n int
		n, err = r.Reader.Read(buffer[filled:])
		filled += n
	}
	return filled, err
}

// Reader reads blobs, holding one part at a time, so it is quick when read in order. It is for one goroutine.
type Reader struct {
	store *Store
	name  string
	part  []byte
}

// NewReader holds nothing yet.
func (s *Store) NewReader() *Reader { return &Reader{store: s} }

// Copy writes size bytes of a blob, from offset.
func (r *Reader) Copy(to io.Writer, blob Blob, offset, size int64) error {
	for size > 0 {
		if err := r.fetch(partName(blob.ID, offset/partSize)); err != nil {
			return fmt.Errorf("read blob %s: %w", blob.ID, err)
		}
		from := offset % partSize
		n := min(size, int64(len(r.part))-from)
		if n <= 0 {
			return fmt.Errorf("read blob %s: %w", blob.ID, io.ErrUnexpectedEOF)
		}
		if _, err := to.Write(r.part[from : from+n]); err != nil {
			return err
		}
		offset, size = offset+n, size-n
	}
	return nil
}

// fetch takes no context: an object's Read, once cancelled, would block until its deadline. A part takes moments.
func (r *Reader) fetch(name string) error {
	if r.name == name {
		return nil
	}
	r.name = ""
	ctx, cancel := context.WithTimeout(context.Background(), requestLimit)
	defer cancel()
	object, err := r.store.objects.Get(ctx, name)
	if err != nil {
		return err
	}
	defer object.Close()
	info, err := object.Info()
	if err != nil {
		return err
	}
	r.part = slices.Grow(r.part[:0], int(info.Size))[:info.Size]
	if _, err := io.ReadFull(object, r.part); err != nil {
		return err
	}
	// The digest is checked by the read that finds the end.
	if _, err := io.Copy(io.Discard, object); err != nil {
		return err
	}
	r.name = name
	return nil
}

// Sweep removes the blobs that are not in use, and the chunks of parts that were never finished. It calls inUse
// after it has listed the blobs, so a blob is safe if it is in use from before its first byte is written.
func (t *Term) Sweep(inUse func() map[string]bool) error {
	loose, err := t.settledChunks()
	if err != nil {
		return err
	}
	parts, err := t.objects.List(t.ended)
	if t.ended.Err() != nil {
		return context.Cause(t.ended)
	}
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return fmt.Errorf("list blobs: %w", err)
	}
	used := inUse()
	// A purge cannot be fenced. But if we still lead now, nothing that was listed is a successor's.
	if err := t.Confirm(); err != nil {
		return err
	}
	var subjects []string
	for _, part := range parts {
		delete(loose, chunkPrefix+part.NUID)
		if id, _, _ := strings.Cut(part.Name, "."); !used[id] {
			// The object store's own Delete would leave a marker for ever.
			subjects = append(subjects, chunkPrefix+part.NUID, metaPrefix+base64.URLEncoding.EncodeToString([]byte(part.Name)))
		}
	}
	for subject := range loose {
		subjects = append(subjects, subject)
	}
	for _, subject := range subjects {
		if err := t.chunks.Purge(t.ended, jetstream.WithPurgeSubject(subject)); err != nil {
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
	info, err := t.chunks.Info(t.ended, jetstream.WithSubjectFilter(chunkPrefix+">"))
	if err != nil {
		return nil, fmt.Errorf("list chunks: %w", err)
	}
	return info.State.Subjects, nil
}
