package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/streamcopy"
	"dea/internal/version"
)

const maxRounds = 100

// Write sets the header's format, version and time. What it has written when it fails cannot be restored.
//
// Records name blobs, and both change meanwhile. A stream of records that is read to its end gives the state at that
// moment, since a change goes to the end. So it copies the blobs, reads the records, and copies the blobs that came
// since. If one of those has been removed already, a record may name it, and it reads the records again.
func Write(ctx context.Context, js jetstream.JetStream, header Header, out io.Writer) error {
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(true), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	header.Format, header.Version, header.Time = format, version.Current, time.Now().UTC().Truncate(time.Second)
	w := &writer{tar.NewWriter(packed), header.Time}
	if err := w.putJSON(headerEntry, header); err != nil {
		return err
	}
	blobs, records, err := w.openStreams(ctx, js)
	if err != nil {
		return err
	}
	if _, err := w.catchUp(ctx, blobs); err != nil {
		return err
	}
	for range maxRounds {
		state, err := readRecords(ctx, records)
		if err != nil {
			return err
		}
		if whole, err := w.catchUp(ctx, blobs); err != nil {
			return err
		} else if !whole {
			continue
		}
		for _, record := range state {
			if err := w.putMessage(record); err != nil {
				return err
			}
		}
		if err := w.tar.Close(); err != nil {
			return err
		}
		return packed.Close()
	}
	return errors.New("the store changes faster than the backup can be written: write it to a faster disk, or at a quieter time")
}

type source struct {
	jetstream.Stream
	name   string
	copied uint64 // the sequence up to which a stream of blobs is in the archive
}

type message struct {
	stream   string
	sequence uint64
	*nats.Msg
}

type writer struct {
	tar  *tar.Writer
	time time.Time
}

// openStreams leaves out those that are in memory alone, which no restart keeps either.
func (w *writer) openStreams(ctx context.Context, js jetstream.JetStream) (blobs, records []*source, err error) {
	names, err := streamcopy.Names(ctx, js)
	if err != nil {
		return nil, nil, fmt.Errorf("list the store's streams: %w", err)
	}
	for _, name := range names {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return nil, nil, fmt.Errorf("open the stream %s: %w", name, err)
		}
		config := stream.CachedInfo().Config
		if config.Storage == jetstream.MemoryStorage {
			continue
		}
		if err := w.putJSON(path.Join(streamsDir, name), config); err != nil {
			return nil, nil, err
		}
		if strings.HasPrefix(name, "OBJ_") {
			blobs = append(blobs, &source{Stream: stream, name: name})
		} else {
			records = append(records, &source{Stream: stream, name: name})
		}
	}
	return blobs, records, nil
}

// catchUp copies what is new. It is whole if none of the messages that were new at its start has been removed.
func (w *writer) catchUp(ctx context.Context, blobs []*source) (whole bool, err error) {
	whole = true
	for _, s := range blobs {
		info, err := s.Info(ctx)
		if err != nil {
			return false, fmt.Errorf("read the stream %s: %w", s.name, err)
		}
		last := max(info.State.LastSeq, s.copied)
		missing := last - s.copied
		if err := streamcopy.Each(ctx, s, s.copied+1, func(sequence uint64, msg *nats.Msg) error {
			if sequence > last {
				return errCaughtUp // uploads may go on for ever
			}
			missing--
			return w.putMessage(message{s.name, sequence, msg})
		}); err != nil && !errors.Is(err, errCaughtUp) {
			return false, fmt.Errorf("copy the stream %s: %w", s.name, err)
		}
		s.copied, whole = last, whole && missing == 0
	}
	return whole, nil
}

var errCaughtUp = errors.New("caught up")

// readRecords reads into memory, so that a slow output cannot make it miss the short-lived mark of a removal.
func readRecords(ctx context.Context, records []*source) (state []message, err error) {
	for _, s := range records {
		if err := streamcopy.Each(ctx, s, 1, func(sequence uint64, msg *nats.Msg) error {
			state = append(state, message{s.name, sequence, msg})
			return nil
		}); err != nil {
			return nil, fmt.Errorf("read the stream %s: %w", s.name, err)
		}
	}
	return state, nil
}

func (w *writer) putMessage(m message) error {
	headers, err := json.Marshal(m.Header)
	if err != nil {
		return err
	}
	name := path.Join(messagesDir, m.stream, strconv.FormatUint(m.sequence, 10))
	return w.put(name, map[string]string{subjectField: m.Subject, headersField: string(headers)}, m.Data)
}

func (w *writer) putJSON(name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.put(name, nil, text)
}

func (w *writer) put(name string, fields map[string]string, data []byte) error {
	err := w.tar.WriteHeader(&tar.Header{Name: name, Mode: 0o600, ModTime: w.time, Size: int64(len(data)), PAXRecords: fields})
	if err == nil {
		_, err = w.tar.Write(data)
	}
	return err
}
