package certs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"time"

	"dea/internal/wait"
)

const (
	handshakeWait = 20 * time.Second // from an order's start
	orderLife     = 3 * time.Minute
	// A refused order is not repeated soon, since the authority limits failures too.
	refusalPause, failurePause = 5 * time.Minute, 2 * time.Second
)

var errRefused = errors.New("not issued")

// obtain brings a host's certificate into memory, from the store or else from the authority.
func (a *authority) obtain(ctx context.Context, host string) error {
	stored, err := a.magic.CacheManagedCertificate(ctx, host)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = a.magic.ObtainCertSync(ctx, host)
	case err == nil && stored.Expired():
		err = a.magic.RenewCertSync(ctx, host, false)
	default:
		return err
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	_, err = a.magic.CacheManagedCertificate(ctx, host)
	return err
}

// orders runs one order a host at a time, apart from the handshakes that wait for it, and remembers a failed one.
type orders struct {
	obtain  func(ctx context.Context, host string) error
	log     *slog.Logger
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	byHost map[string]*order
}

type order struct {
	began time.Time
	done  chan struct{}
	err   error
}

func newOrders(obtain func(context.Context, string) error, log *slog.Logger) *orders {
	ctx, cancel := context.WithCancel(context.Background())
	return &orders{obtain: obtain, log: log, ctx: ctx, cancel: cancel, byHost: map[string]*order{}}
}

func (s *orders) await(ctx context.Context, host string) error {
	s.mu.Lock()
	o := s.byHost[host]
	if o == nil && s.ctx.Err() == nil {
		o = &order{began: time.Now(), done: make(chan struct{})}
		s.byHost[host] = o
		s.running.Go(func() { s.run(o, host) })
	}
	s.mu.Unlock()
	if o == nil {
		return s.ctx.Err()
	}
	ctx, cancel := context.WithDeadline(ctx, o.began.Add(handshakeWait))
	defer cancel()
	select {
	case <-o.done:
		return o.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *orders) run(o *order, host string) {
	ctx, cancel := context.WithTimeout(s.ctx, orderLife)
	o.err = s.obtain(ctx, host)
	cancel()
	close(o.done)
	if o.err != nil {
		pause := failurePause
		if errors.Is(o.err, errRefused) {
			pause = refusalPause
		}
		s.log.Warn("no certificate from ACME", "host", host, "error", o.err, "next_try_after", pause)
		wait.Sleep(s.ctx, pause)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byHost, host)
}

func (s *orders) stop() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}
