package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// ReaderBytes is the most that a Reader holds.
const ReaderBytes = 2 * partSize

// Reader reads blobs. It holds one part and fetches the next, so it is quick when read in order. It is for one
// goroutine, and must be closed.
type Reader struct {
	store         *Store
	current, next *part
}

// part is one object, fetched or on its way.
type part struct {
	name    string
	data    []byte
	err     error
	fetched chan struct{}
}

// NewReader holds nothing yet.
func (s *Store) NewReader() *Reader { return &Reader{store: s} }

// Close waits for the part that is on its way.
func (r *Reader) Close() { r.next.release() }

// CopyBlob writes a whole blob.
func (s *Store) CopyBlob(to io.Writer, blob Blob) error {
	reader := s.NewReader()
	defer reader.Close()
	return reader.Copy(to, blob, 0, blob.Size)
}

// Copy writes size bytes of a blob, from offset.
func (r *Reader) Copy(to io.Writer, blob Blob, offset, size int64) error {
	for size > 0 {
		data, err := r.part(blob, offset/partSize)
		from := offset % partSize
		n := min(size, int64(len(data))-from)
		if err == nil && n <= 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("read blob %s: %w", blob.ID, err)
		}
		if _, err := to.Write(data[from : from+n]); err != nil {
			return err
		}
		offset, size = offset+n, size-n
	}
	return nil
}

func (r *Reader) part(blob Blob, number int64) ([]byte, error) {
	if name := partName(blob.ID, number); r.current == nil || r.current.name != name {
		if r.next == nil || r.next.name != name {
			r.next = r.fetch(name, r.next.release())
		}
		spare := r.current
		r.current, r.next = r.next, nil
		<-r.current.fetched
		if (number+1)*partSize < blob.Size {
			r.next = r.fetch(partName(blob.ID, number+1), spare.release())
		}
	}
	return r.current.data, r.current.err
}

// release gives up a part's buffer, if there is a part.
func (p *part) release() []byte {
	if p == nil {
		return nil
	}
	<-p.fetched
	return p.data[:0]
}

func (r *Reader) fetch(name string, buffer []byte) *part {
	p := &part{name: name, fetched: make(chan struct{})}
	go func() {
		defer close(p.fetched)
		p.data, p.err = r.store.readObject(name, buffer)
	}()
	return p
}

func (s *Store) readObject(name string, buffer []byte) ([]byte, error) {
	if s.clustered() {
		return s.readFromLeader(s.life, name, buffer)
	}
	// An object's Read, once cancelled, would block until its deadline. On one server a part takes moments.
	ctx, cancel := context.WithTimeout(context.Background(), requestLimit)
	defer cancel()
	object, err := s.objects.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	info, err := object.Info()
	if err != nil {
		return nil, err
	}
	data := slices.Grow(buffer, int(info.Size))[:info.Size]
	if _, err := io.ReadFull(object, data); err != nil {
		return nil, err
	}
	// The digest is checked by the read that finds the end.
	_, err = io.Copy(io.Discard, object)
	return data, err
}

// readFromLeader asks for each chunk. The object store's own reader is served by any one replica, which may lag or die.
func (s *Store) readFromLeader(ctx context.Context, name string, buffer []byte) ([]byte, error) {
	var info jetstream.ObjectInfo
	msg, err := s.last(ctx, s.chunks, metaSubject(name))
	if err == nil {
		err = json.Unmarshal(msg.Data, &info)
	}
	data := slices.Grow(buffer, int(info.Size))
	for from := uint64(1); err == nil && len(data) < int(info.Size); {
		if msg, err = s.next(ctx, s.chunks, chunkPrefix+info.NUID, from); err == nil {
			data, from = append(data, msg.Data...), msg.Sequence+1
		}
	}
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, ErrNoBlob
	}
	sum := sha256.New()
	if sum.Write(data); jetstream.GetObjectDigestValue(sum) != info.Digest {
		err = cmp.Or[error](err, jetstream.ErrDigestMismatch)
	}
	return data, err
}
