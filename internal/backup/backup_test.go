package backup

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/natsd"
	"dea/internal/streamcopy"
	"dea/internal/testbed"
	"dea/internal/version"
)

func emptyStore(t *testing.T) jetstream.JetStream {
	log := slog.New(slog.DiscardHandler)
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus", StorePassword: "store"}, log)
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	conn, err := server.Connect(natsd.Store, "test", log)
	testbed.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn.Conn, jetstream.WithDefaultTimeout(testbed.Patience), jetstream.WithPublishAsyncTimeout(testbed.Patience))
	testbed.Must(t, err)
	return js
}

// app is a record that names a blob, as a controller keeps them.
type app struct {
	t       *testing.T
	records jetstream.KeyValue
	blobs   jetstream.ObjectStore
	release int
}

func newApp(t *testing.T, js jetstream.JetStream) *app {
	records, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "records"})
	testbed.Must(t, err)
	blobs, err := js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "blobs"})
	testbed.Must(t, err)
	return &app{t: t, records: records, blobs: blobs}
}

// push stores a blob that does not compress, names it, and removes the one before.
func (a *app) push(size int) {
	a.release++
	content := make([]byte, size)
	rand.Read(content)
	_, err := a.blobs.PutBytes(a.t.Context(), fmt.Sprint(a.release), content)
	testbed.Must(a.t, err)
	_, err = a.records.PutString(a.t.Context(), "app", fmt.Sprint(a.release))
	testbed.Must(a.t, err)
	if a.release > 1 {
		testbed.Must(a.t, a.blobs.Delete(a.t.Context(), fmt.Sprint(a.release-1)))
	}
}

// meddler has the store change in the middle of a copy.
type meddler struct {
	bytes.Buffer
	meddle func()
}

func (m *meddler) Write(data []byte) (int, error) {
	m.meddle()
	return m.Buffer.Write(data)
}

func TestARecordsBlobIsThereWhateverChangesMeanwhile(t *testing.T) {
	t.Parallel()
	for _, pushes := range []int{0, 1, 2, 5, 9} {
		live := emptyStore(t)
		a := newApp(t, live)
		a.push(400 << 10)
		testbed.Must(t, a.records.Delete(t.Context(), "gone"))
		archive := &meddler{meddle: func() {
			if a.release <= pushes {
				a.push(400 << 10)
			}
		}}
		testbed.Must(t, Write(t.Context(), live, Header{Secrets: []byte(`"secret"`)}, archive))

		restored := emptyStore(t)
		header, err := Restore(t.Context(), restored, archive)
		if err != nil || string(header.Secrets) != `"secret"` || header.Version != version.Current {
			t.Fatalf("restored %+v (%v)", header, err)
		}
		records, err := restored.KeyValue(t.Context(), "records")
		testbed.Must(t, err)
		blobs, err := restored.ObjectStore(t.Context(), "blobs")
		testbed.Must(t, err)
		record, err := records.Get(t.Context(), "app")
		testbed.Must(t, err)
		if _, err := blobs.Get(t.Context(), string(record.Value())); err != nil {
			t.Fatalf("with %d pushes, the blob of release %s: %v", pushes, record.Value(), err)
		}
		// This checks the blob's digest.
		if content, err := blobs.GetBytes(t.Context(), string(record.Value())); err != nil || len(content) != 400<<10 {
			t.Errorf("with %d pushes, release %s has %d bytes (%v)", pushes, record.Value(), len(content), err)
		}
		if _, err := records.Get(t.Context(), "gone"); !errors.Is(err, jetstream.ErrKeyNotFound) {
			t.Errorf("a deleted key gives %v", err)
		}
	}
}

func TestOnlyAWholeBackupIsTaken(t *testing.T) {
	t.Parallel()
	live, target := emptyStore(t), emptyStore(t)
	newApp(t, live).push(200 << 10)
	var archive bytes.Buffer
	testbed.Must(t, Write(t.Context(), live, Header{}, &archive))
	whole := archive.Bytes()
	restore := func(archive []byte) error {
		names, err := streamcopy.Names(t.Context(), target)
		testbed.Must(t, err)
		for _, name := range names {
			testbed.Must(t, target.DeleteStream(t.Context(), name))
		}
		_, err = Restore(t.Context(), target, bytes.NewReader(archive))
		return err
	}
	testbed.Must(t, restore(whole))

	places := []int{0, 3, 9, 200, len(whole) / 3, len(whole) / 2, len(whole) - 200, len(whole) - 5, len(whole) - 4, len(whole) - 1}
	for _, at := range places {
		if err := restore(whole[:at]); !errors.Is(err, ErrDamaged) {
			t.Errorf("cut at %d of %d: %v", at, len(whole), err)
		}
		flipped := bytes.Clone(whole)
		flipped[at] ^= 0x10
		if err := restore(flipped); !errors.Is(err, ErrDamaged) {
			t.Errorf("a bit flipped at %d of %d: %v", at, len(whole), err)
		}
	}

	for _, header := range []Header{{Format: format + 1, Version: version.Current}, {Format: format, Version: "999.0.0"}} {
		var newer bytes.Buffer
		packed, err := zstd.NewWriter(&newer)
		testbed.Must(t, err)
		w := &writer{tar.NewWriter(packed), time.Now()}
		testbed.Must(t, errors.Join(w.putJSON(headerEntry, header), w.tar.Close(), packed.Close()))
		if err := restore(newer.Bytes()); err == nil || !strings.Contains(err.Error(), "newer dea") {
			t.Errorf("%+v: %v", header, err)
		}
	}
}
