package store

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"dea/internal/natsd"
	"dea/internal/testbed"
)

func startNATS(t *testing.T) (open func() *Store) {
	t.Parallel()
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus-secret", StorePassword: "store-secret"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	return func() *Store {
		s, err := Open(t.Context(), testbed.Connect(t, server.URL(natsd.Store)).Conn)
		testbed.Must(t, err)
		return s
	}
}

func lead(t *testing.T, s *Store) *Term {
	t.Helper()
	term, _, err := s.Campaign(t.Context(), "http://leader")
	if term == nil {
		t.Fatalf("not elected: %v", err)
	}
	return term
}

// depose has a standby take over from a leader that does not know.
func depose(t *testing.T, old *Term, standby *Store) *Term {
	testbed.Must(t, old.ping.Unsubscribe())
	testbed.Must(t, old.conn.Flush())
	return lead(t, standby)
}

func TestOneLeadsAndADeposedLeaderCannotWrite(t *testing.T) {
	open := startNATS(t)
	first, standby := lead(t, open()), open()
	testbed.Must(t, first.Put("app.a", "first"))
	testbed.Must(t, first.Put("app.b", "first"))
	testbed.Must(t, first.Delete("app.b"))
	if term, sitting, err := standby.Campaign(t.Context(), ""); term != nil || err != nil || sitting.URL != "http://leader" {
		t.Fatalf("beside a live leader: %v, %v, %v", term, sitting, err)
	}
	second := depose(t, first, standby)
	if err := first.Put("app.a", "stale"); !errors.Is(err, ErrDeposed) || first.Context().Err() == nil {
		t.Errorf("a deposed leader's write: %v", err)
	}
	third := depose(t, second, open())
	if err := second.Delete("app.a"); !errors.Is(err, ErrDeposed) {
		t.Errorf("a deposed leader's delete: %v", err)
	}
	if err := third.Put("app.c", strings.Repeat("x", third.MaxRecordBytes())); err == nil {
		t.Error("an oversized record was taken")
	}
	testbed.Must(t, third.Put("app.c", "third"))
	got := map[string]string{}
	testbed.Must(t, Load(t.Context(), standby, "app.*", func(key, value string) { got[key] = value }))
	if !maps.Equal(got, map[string]string{"app.a": "first", "app.c": "third"}) {
		t.Errorf("the store holds %v", got)
	}
	if standby.records.CachedInfo().Config.AllowDirect || standby.chunks.CachedInfo().Config.AllowDirect {
		t.Error("a replica may answer reads")
	}
}

func TestADeposedLeaderOfOneServerGivesNoOrders(t *testing.T) {
	open := startNATS(t)
	first := lead(t, open())
	second := depose(t, first, open())
	if err := first.Assure(); !errors.Is(err, ErrDeposed) || first.Context().Err() == nil {
		t.Errorf("the former leader was told %v", err)
	}
	testbed.Must(t, second.Assure())
}

func TestATermOutlastsACopyOfItsKey(t *testing.T) {
	term := lead(t, startNATS(t)())
	key, err := term.last(t.Context(), term.records, keyPrefix+leaderKey)
	testbed.Must(t, err)
	_, err = term.js.Publish(t.Context(), key.Subject, key.Data)
	testbed.Must(t, errors.Join(err, term.Put("app.a", "kept"), term.Confirm()))
}

func messages(t *testing.T, s *Store) uint64 {
	info, err := s.chunks.Info(t.Context())
	testbed.Must(t, err)
	return info.State.Msgs
}

func TestBlobsAreStoredInPartsAndFullChunks(t *testing.T) {
	term := lead(t, startNATS(t)())
	data := make([]byte, partSize+10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	blob, err := term.PutBlob("b", iotest.HalfReader(bytes.NewReader(data)))
	testbed.Must(t, err)
	if got, want := messages(t, term.Store), uint64(partSize/ChunkSize+1+2); got != want {
		t.Errorf("%d synced messages, want %d", got, want)
	}
	reader := term.NewReader()
	defer reader.Close()
	for _, span := range [][2]int64{{0, blob.Size}, {partSize - 3, 7}, {5, 0}, {1, 9}} {
		var got bytes.Buffer
		testbed.Must(t, reader.Copy(&got, blob, span[0], span[1]))
		if !bytes.Equal(got.Bytes(), data[span[0]:][:span[1]]) {
			t.Errorf("%v differs", span)
		}
	}
	if err := reader.Copy(io.Discard, blob, partSize, 11); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("past the end: %v", err)
	}
	if _, err := term.PutBlob("cut", io.MultiReader(strings.NewReader("x"), iotest.ErrReader(io.ErrUnexpectedEOF))); err == nil {
		t.Error("an upload that was cut looks whole")
	}
}

func TestSweepLeavesOnlyWhatIsInUse(t *testing.T) {
	open := startNATS(t)
	old := lead(t, open())
	term := depose(t, old, open())
	for _, id := range []string{"used", "unused"} {
		_, err := term.PutBlob(id, strings.NewReader(id))
		testbed.Must(t, err)
	}
	_, err := term.js.Publish(t.Context(), chunkPrefix+"leftByACrash", []byte("x"))
	testbed.Must(t, err)

	if err := old.Sweep(func() map[string]bool { return nil }); !errors.Is(err, ErrDeposed) || messages(t, term.Store) != 5 {
		t.Fatalf("a deposed leader's sweep: %v", err)
	}
	consumers, err := term.conn.SubscribeSync("$JS.API.CONSUMER.>")
	testbed.Must(t, err)
	testbed.Must(t, term.Sweep(func() map[string]bool { return map[string]bool{"used": true} }))
	if made, _, _ := consumers.Pending(); made > 0 {
		t.Error("the sweep lists through a consumer, which a replica that lags may serve")
	}
	testbed.Must(t, term.CopyBlob(io.Discard, Blob{"used", 4}))
	if err := term.CopyBlob(io.Discard, Blob{"unused", 6}); !errors.Is(err, ErrNoBlob) || messages(t, term.Store) != 2 {
		t.Errorf("after the sweep: %v, and %d messages", err, messages(t, term.Store))
	}
}
