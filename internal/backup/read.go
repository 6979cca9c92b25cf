package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/streamcopy"
	"dea/internal/version"
)

// ErrDamaged is a file that is not a whole backup.
var ErrDamaged = errors.New("this is not a whole backup: it is cut short, damaged or another kind of file")

func damaged(cause error) error { return fmt.Errorf("%w (%w); use another copy", ErrDamaged, cause) }

// Restore fills an account that has no streams, with one replica of each. The archive is known to be whole only at
// its end, so after a failure the store is to be thrown away.
func Restore(ctx context.Context, js jetstream.JetStream, in io.Reader) (header Header, err error) {
	packed, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxEntry))
	if err != nil {
		return header, err
	}
	defer packed.Close()
	r := &reader{tar: tar.NewReader(packed), js: js, streams: map[string]*streamcopy.Writer{}}
	entry, text, err := r.next()
	if err == nil && (entry.Name != headerEntry || json.Unmarshal(text, &header) != nil || header.Format < 1) {
		err = errors.New("it has no " + headerEntry)
	}
	if err != nil {
		return header, damaged(err)
	}
	if header.Format > format || version.Compare(header.Version, version.Current) > 0 {
		return header, fmt.Errorf("this backup is from a newer dea, %q, and this is %s: upgrade, then restore it", header.Version, version.Current)
	}
	err = r.fill(ctx)
	if ctx.Err() != nil {
		return header, context.Cause(ctx)
	}
	// The checksum is at the end. If it is wrong, that is also why the store refused something.
	if _, unsound := io.Copy(io.Discard, packed); unsound != nil && !errors.Is(err, ErrDamaged) {
		return header, damaged(unsound)
	}
	return header, err
}

type reader struct {
	tar     *tar.Reader
	js      jetstream.JetStream
	streams map[string]*streamcopy.Writer
}

func (r *reader) next() (*tar.Header, []byte, error) {
	entry, err := r.tar.Next()
	if err != nil {
		return nil, nil, err
	}
	if entry.Size > maxEntry {
		return nil, nil, errors.New("an entry is too large")
	}
	data, err := io.ReadAll(r.tar)
	return entry, data, err
}

func (r *reader) fill(ctx context.Context) error {
	for {
		entry, data, err := r.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return damaged(err)
		}
		if err := r.store(ctx, entry, data); err != nil {
			return fmt.Errorf("restore %q: %w", entry.Name, err)
		}
	}
	for name, stream := range r.streams {
		if err := stream.Flush(ctx); err != nil {
			return fmt.Errorf("restore the stream %s: %w", name, err)
		}
	}
	return nil
}

func (r *reader) store(ctx context.Context, entry *tar.Header, data []byte) (err error) {
	kind, rest, _ := strings.Cut(entry.Name, "/")
	name, _, _ := strings.Cut(rest, "/")
	var config jetstream.StreamConfig
	msg := &nats.Msg{Subject: entry.PAXRecords[subjectField], Data: data}
	switch {
	case kind == streamsDir && json.Unmarshal(data, &config) == nil:
		r.streams[name], err = streamcopy.Create(ctx, r.js, config, 1)
		return err
	case kind == messagesDir && r.streams[name] != nil && json.Unmarshal([]byte(entry.PAXRecords[headersField]), &msg.Header) == nil:
		return r.streams[name].Put(ctx, msg)
	}
	return damaged(errors.New("the entry makes no sense"))
}
