package natsd

import (
	"context"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

func config(t *testing.T) Config {
	return Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus/s3cret@", StorePassword: "store-s3cret"}
}

func start(t *testing.T, cfg Config, log *slog.Logger) *Server {
	t.Helper()
	s, err := Start(cfg, log)
	testbed.Must(t, err)
	t.Cleanup(s.Close)
	return s
}

func bucket(t *testing.T, s *Server) (jetstream.KeyValue, *nats.Conn) {
	t.Helper()
	conn, err := s.Connect(Store, t.Name(), slog.New(slog.DiscardHandler))
	testbed.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn.Conn, jetstream.WithDefaultTimeout(testbed.Patience))
	testbed.Must(t, err)
	kv, err := js.CreateOrUpdateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"})
	testbed.Must(t, err)
	return kv, conn.Conn
}

func TestTheStoreIsSyncedKeptAndApartFromTheBus(t *testing.T) {
	cfg := config(t)
	s := start(t, cfg, testbed.Logger(t))
	if !s.nats.Load().JetStreamConfig().SyncAlways {
		t.Error("writes are not synced")
	}
	kv, conn := bucket(t, s)
	_, err := kv.PutString(t.Context(), "k", "kept")
	testbed.Must(t, err)

	onBus := testbed.Connect(t, s.URL(Bus))
	if _, err := onBus.Request("$KV.b.k", []byte("overwritten"), testbed.Patience); err == nil {
		t.Error("the bus wrote a key")
	}
	onBus.Close()
	conn.Close()
	s.Close()

	kv, _ = bucket(t, start(t, cfg, testbed.Logger(t)))
	entry, err := kv.Get(t.Context(), "k")
	testbed.Must(t, err)
	if string(entry.Value()) != "kept" {
		t.Errorf("after a restart the key holds %q", entry.Value())
	}
}

func TestAStoreThatHasMostOfItsDiskTakesWritesAfterARestart(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		cfg := config(t)
		testbed.Must(t, unix.Mount("small", cfg.Dir, "tmpfs", 0, "size=32m"))
		t.Cleanup(func() { testbed.Must(t, unix.Unmount(cfg.Dir, unix.MNT_DETACH)) })
		s := start(t, cfg, testbed.Logger(t))
		kv, conn := bucket(t, s)
		for i := range 32 {
			_, err := kv.Put(t.Context(), strconv.Itoa(i), make([]byte, 512<<10))
			testbed.Must(t, err)
		}
		conn.Close()
		s.Close()

		testbed.Must(t, os.WriteFile(filepath.Join(cfg.Dir, "other"), make([]byte, 14<<20), 0o600))
		kv, _ = bucket(t, start(t, cfg, testbed.Logger(t)))
		testbed.Must(t, kv.Purge(t.Context(), "0"))
	})
}

func TestWrongCredentialsAreRefusedAndNotLogged(t *testing.T) {
	cfg := config(t)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testbed.Must(t, err)
	defer log.Close()
	s := start(t, cfg, slog.New(slog.NewTextHandler(log, nil)))
	for _, user := range []*url.Userinfo{
		nil,
		url.User(cfg.StorePassword),
		url.UserPassword("store", cfg.BusPassword),
		url.UserPassword(cfg.StorePassword, "store"),
	} {
		if conn, err := nats.Connect((&url.URL{Scheme: "nats", User: user, Host: s.addr.String()}).String()); err == nil {
			conn.Close()
			t.Errorf("%v got in", user)
		}
	}
	s.Close()
	logged, err := os.ReadFile(log.Name())
	testbed.Must(t, err)
	if text := string(logged); strings.Contains(text, "s3cret") || !strings.Contains(text, "authentication error") {
		t.Errorf("the log should name the refusals and no password:\n%s", text)
	}
}

func TestAFailedStartNamesItsCause(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	defer busy.Close()
	onBusyPort, inAFile := config(t), config(t)
	onBusyPort.Addr = busy.Addr().String()
	inAFile.Dir = filepath.Join(inAFile.Dir, "file")
	testbed.Must(t, os.WriteFile(inAFile.Dir, nil, 0o600))
	for want, cfg := range map[string]Config{"--nats": onBusyPort, "directory": inAFile} {
		if _, err := Start(cfg, testbed.Logger(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func TestAStoreThatMetAFullDiskTakesWritesAgain(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		cfg := config(t)
		testbed.OwnDisk(t, cfg.Dir)
		kv, _ := bucket(t, start(t, cfg, testbed.Logger(t)))
		put := func(key string) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := kv.Put(ctx, key, make([]byte, 64<<10))
			return err
		}
		testbed.Eventually(t, func() error { return put("before") })
		empty := testbed.FillDisk(t, cfg.Dir)
		if put("during") == nil {
			t.Fatal("a full disk took a write")
		}
		empty()
		testbed.Eventually(t, func() error { return put("after") })
		_, err := kv.Get(t.Context(), "before")
		testbed.Must(t, err)
	})
}
