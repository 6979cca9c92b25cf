package certs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/natsd"
	"dea/internal/testbed"
)

// newStorages returns two routers' views of one bucket.
func newStorages(t *testing.T, lease time.Duration) (a, b *storage) {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus", StorePassword: "store"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	js, err := jetstream.New(testbed.Connect(t, server.URL(natsd.Store)).Conn)
	testbed.Must(t, err)
	return &storage{js: js, lease: lease}, &storage{js: js, lease: lease}
}

func TestStorageActsAsFolders(t *testing.T) {
	a, b := newStorages(t, lockLease)
	ctx := t.Context()
	for _, path := range []string{"acme/users/me@a.test/key", "acme/users/me@a.test/json", "acme/x", "acmeister"} {
		testbed.Must(t, a.Store(ctx, path, []byte(path)))
	}
	check := func(got, wanted string) {
		t.Helper()
		if got != wanted {
			t.Errorf("got %s, want %s", got, wanted)
		}
	}
	value, err := b.Load(ctx, "acme/x")
	check(fmt.Sprint(string(value), err), "acme/x<nil>")
	check(fmt.Sprint(b.List(ctx, "acme", false)), "[acme/users acme/x] <nil>")
	check(fmt.Sprint(b.List(ctx, "acme/users", true)), "[acme/users/me@a.test/json acme/users/me@a.test/key] <nil>")
	check(fmt.Sprint(b.Exists(ctx, "acme/users"), b.Exists(ctx, "acme/user")), "true false")

	testbed.Must(t, b.Delete(ctx, "acme"))
	_, err = a.Load(ctx, "acme/x")
	check(fmt.Sprint(errors.Is(err, fs.ErrNotExist), a.Exists(ctx, "acme"), a.Exists(ctx, "acmeister")), "true false true")

	stream, err := a.js.Stream(ctx, "KV_"+bucket)
	testbed.Must(t, err)
	check(fmt.Sprint("direct reads: ", stream.CachedInfo().Config.AllowDirect), "direct reads: false")
}

func TestALockHasOneHolder(t *testing.T) {
	a, b := newStorages(t, time.Hour)
	var holders atomic.Int32
	var all sync.WaitGroup
	for _, s := range []*storage{a, b, a, b, a, b} {
		all.Go(func() {
			if err := s.Lock(t.Context(), "issue_cert_a.test"); err != nil || holders.Add(1) != 1 {
				t.Errorf("%d holders: %v", holders.Load(), err)
				return
			}
			time.Sleep(20 * time.Millisecond)
			holders.Add(-1)
			if err := s.Unlock(t.Context(), "issue_cert_a.test"); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func TestALockPassesOnOnlyWhenItsHolderIsDead(t *testing.T) {
	const lease = 400 * time.Millisecond
	a, b := newStorages(t, lease)
	// A busy machine may really keep the holder from renewing, but a holder that never renews would lose every time.
	round := 0
	testbed.Eventually(t, func() error {
		round++
		name := fmt.Sprint("live", round)
		testbed.Must(t, a.Lock(t.Context(), name))
		defer a.Unlock(t.Context(), name) //nolint:errcheck // it may have passed on
		ctx, cancel := context.WithTimeout(t.Context(), 3*lease)
		defer cancel()
		if b.Lock(ctx, name) == nil {
			return errors.Join(errors.New("a live holder lost its lock"), b.Unlock(t.Context(), name))
		}
		return nil
	})

	testbed.Must(t, a.with(t.Context(), func(ctx context.Context, kv jetstream.KeyValue) error {
		_, err := kv.Create(ctx, lockPrefix+keyEncoding.EncodeToString([]byte("dead")), nil)
		return err
	}))
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	testbed.Must(t, b.Lock(ctx, "dead"))
}
