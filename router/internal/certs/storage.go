package certs

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/bus"
)

const (
	bucket        = "certificates"
	storePatience = 10 * time.Second
)

// storage is certmagic's Storage in a JetStream key-value bucket.
type storage struct {
	js    jetstream.JetStream
	lease time.Duration // how long a lock outlives its holder
	held  sync.Map      // a lock's name to the func that releases it
}

// open finds or makes the bucket. It is asked for at each use, which is rare, so the store may start late or move.
func (s *storage) open(ctx context.Context) (jetstream.KeyValue, error) {
	kv, err := s.js.KeyValue(ctx, bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		// It is made as a stream, since only so can direct reads, which may be stale, be turned off.
		_, err = bus.OpenStream(ctx, s.js, jetstream.StreamConfig{
			Name: "KV_" + bucket, Subjects: []string{"$KV." + bucket + ".>"},
			MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		})
		if err == nil {
			kv, err = s.js.KeyValue(ctx, bucket)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the bucket %q: %w; ACME needs a NATS account with JetStream", bucket, err)
	}
	return kv, nil
}

func (s *storage) with(ctx context.Context, use func(context.Context, jetstream.KeyValue) error) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	kv, err := s.open(ctx)
	if err != nil {
		return err
	}
	return use(ctx, kv)
}

// NATS allows few characters in a key.
var keyEncoding = base64.RawURLEncoding

const filePrefix, lockPrefix = "file.", "lock."

func fileKey(path string) string { return filePrefix + keyEncoding.EncodeToString([]byte(path)) }

func (s *storage) Store(ctx context.Context, path string, value []byte) error {
	return s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
		_, err := kv.Put(ctx, fileKey(path), value)
		return err
	})
}

func (s *storage) get(ctx context.Context, path string) (entry jetstream.KeyValueEntry, err error) {
	err = s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
		entry, err = kv.Get(ctx, fileKey(path))
		return err
	})
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, fs.ErrNotExist
	}
	return entry, err
}

func (s *storage) Load(ctx context.Context, path string) ([]byte, error) {
	entry, err := s.get(ctx, path)
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

// beneath returns the paths of the files in a folder, at any depth.
func (s *storage) beneath(ctx context.Context, folder string) (paths []string, err error) {
	err = s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
		keys, err := kv.ListKeysFiltered(ctx, filePrefix+"*")
		if err != nil {
			return err
		}
		for key := range keys.Keys() {
			path, err := keyEncoding.DecodeString(strings.TrimPrefix(key, filePrefix))
			if err == nil && strings.HasPrefix(string(path), folder+"/") {
				paths = append(paths, string(path))
			}
		}
		return ctx.Err()
	})
	return paths, err
}

func (s *storage) Delete(ctx context.Context, path string) error {
	paths, err := s.beneath(ctx, path)
	if err != nil {
		return err
	}
	return s.with(ctx, func(ctx context.Context, kv jetstream.KeyValue) error {
		for _, path := range append(paths, path) {
			if err := kv.Delete(ctx, fileKey(path)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *storage) Exists(ctx context.Context, path string) bool {
	_, err := s.Stat(ctx, path)
	return err == nil
}

func (s *storage) List(ctx context.Context, folder string, recursive bool) ([]string, error) {
	paths, err := s.beneath(ctx, folder)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fs.ErrNotExist
	}
	if !recursive {
		for i, path := range paths {
			child, _, _ := strings.Cut(path[len(folder)+1:], "/")
			paths[i] = folder + "/" + child
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

func (s *storage) Stat(ctx context.Context, path string) (certmagic.KeyInfo, error) {
	entry, err := s.get(ctx, path)
	if err == nil {
		return certmagic.KeyInfo{Key: path, Modified: entry.Created(), Size: int64(len(entry.Value())), IsTerminal: true}, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		_, err = s.List(ctx, path, false)
	}
	return certmagic.KeyInfo{Key: path}, err
}
