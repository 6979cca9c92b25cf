package droplet

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"dea/internal/archive"
	"dea/internal/stack"
)

// ErrChecksum marks a download that is not the droplet that was asked for.
var ErrChecksum = errors.New("sha1 mismatch")

// fetch is a download, which lasts for as long as anyone waits for it.
type fetch struct {
	url     string
	waiters int
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// Acquire returns the droplet with that sha1, downloading it from url unless it is here or on its way.
func (s *Store) Acquire(ctx context.Context, sum, url string) (*Droplet, error) {
	for {
		droplet, f := s.holdOrJoin(sum, url)
		if droplet != nil {
			return droplet, nil
		}
		select {
		case <-ctx.Done():
			s.leave(sum, f)
			return nil, context.Cause(ctx)
		case <-f.done:
		}
		droplet = s.Hold(sum)
		s.leave(sum, f)
		switch {
		case droplet != nil:
			return droplet, nil
		case f.url == url:
			return nil, f.err
		}
		// Another caller's URL failed, perhaps because it had expired. Ours may work.
	}
}

func (s *Store) holdOrJoin(sum, url string) (*Droplet, *fetch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if droplet := s.holdLocked(sum); droplet != nil {
		return droplet, nil
	}
	f := s.fetches[sum]
	if f == nil {
		ctx, cancel := context.WithCancel(context.Background())
		f = &fetch{url: url, cancel: cancel, done: make(chan struct{})}
		s.fetches[sum] = f
		s.fetchers.Go(func() { s.run(ctx, sum, f) })
	}
	f.waiters++
	return nil, f
}

func (s *Store) leave(sum string, f *fetch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.waiters--; f.waiters == 0 {
		f.cancel()
		s.forgetLocked(sum, f)
	}
}

func (s *Store) forgetLocked(sum string, f *fetch) {
	if s.fetches[sum] == f {
		delete(s.fetches, sum)
	}
}

func (s *Store) run(ctx context.Context, sum string, f *fetch) {
	var droplet *Droplet
	f.err = s.config.Transfer.Download(ctx, f.url, archive.MaxPacked, func(body io.Reader) (err error) {
		droplet, err = s.build(func(layer *os.Root) (string, error) { return sum, unpackChecked(ctx, body, layer, sum) })
		return err
	})
	s.mu.Lock()
	s.forgetLocked(sum, f)
	s.mu.Unlock()
	close(f.done)
	if droplet != nil {
		<-ctx.Done() // every waiter has a hold of its own by then
		droplet.Release()
	}
}

// unpackChecked unpacks while it downloads. A sum that passes is 40 hex digits, and so is safe in a path.
func unpackChecked(ctx context.Context, body io.Reader, layer *os.Root, want string) error {
	hash := sha1.New()
	if _, err := archive.Unpack(ctx, io.TeeReader(body, hash), layer, archive.Options{Owner: stack.UserID}); err != nil {
		return err
	}
	if _, err := io.Copy(hash, body); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%w: the droplet has %s, not %s; stage the app again", ErrChecksum, got, want)
	}
	return nil
}
