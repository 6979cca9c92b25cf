package source

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/archive"
	"dea/internal/natsd"
	"dea/internal/testbed"
)

type fixture struct {
	term  *store.Term
	saves int
}

func newFixture(t *testing.T) *fixture {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus-secret", StorePassword: "store-secret"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	opened, err := store.Open(t.Context(), testbed.Connect(t, server.URL(natsd.Store)).Conn)
	testbed.Must(t, err)
	term, _, err := opened.Campaign(t.Context(), "")
	testbed.Must(t, err)
	return &fixture{term: term}
}

func (f *fixture) save(write func(io.Writer) error) (store.Blob, error) {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return store.Blob{}, err
	}
	f.saves++
	return f.term.PutBlob(rand.Text(), &data)
}

func listing(files map[string]string) (header api.PushHeader) {
	for name, content := range files {
		header.Files = append(header.Files, api.File{Path: api.Name(name), Mode: 0o4750, Size: int64(len(content)), Hash: sha256.Sum256([]byte(content))})
	}
	return header
}

// push uploads what is missing, and checks all that should hold after any push.
func (f *fixture) push(stored Stored, files map[string]string) (Stored, error) {
	old, err := Load(f.term.Store, stored)
	if err != nil {
		return stored, err
	}
	header := listing(files)
	var body strings.Builder
	var needed, held int64
	for _, file := range header.Contents() {
		if needed += file.Size; !old.Has(file.Hash) {
			header.Sent = append(header.Sent, file.Hash)
			body.WriteString(files[string(file.Path)])
		}
	}
	f.saves = 0
	index, err := old.Receive(header, strings.NewReader(body.String()), f.save)
	if err != nil {
		return stored, err
	}
	for _, pack := range index.Packs {
		held += pack.Size
	}
	if f.saves > 2 || len(index.Packs) > maxPacks || held > 2*needed {
		return stored, fmt.Errorf("%d blobs written; %d packs hold %d bytes for %d", f.saves, len(index.Packs), held, needed)
	}
	var packed bytes.Buffer
	if err := index.WritePackage(&packed, header.Files, time.Now()); err != nil {
		return stored, err
	}
	got := map[string]string{}
	_, err = archive.Walk(f.term.Context(), &packed, archive.Limits{}, func(entry archive.Entry, content io.Reader) error {
		data, err := io.ReadAll(content)
		if entry.Mode == 0o750 {
			got[entry.Name] = string(data)
		}
		return err
	})
	if err == nil && !maps.Equal(got, files) {
		err = fmt.Errorf("the package holds %q, want %q", got, files)
	}
	return index.Stored, err
}

func TestAnySeriesOfPushesGivesEachItsOwnFiles(t *testing.T) {
	testbed.Must(t, errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")))
	f := newFixture(t)
	rapid.Check(t, func(t *rapid.T) {
		files, stored := map[string]string{"kept": "always"}, Stored{}
		edit := rapid.MapOfN(rapid.StringMatching(`[a-f]`), rapid.StringMatching(`x{0,3}|[a-z]{20,200}`), 0, 3)
		for _, changes := range rapid.SliceOfN(edit, 1, 8).Draw(t, "pushes") {
			maps.Copy(files, changes)
			var err error
			if stored, err = f.push(stored, files); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestPacksAreMergedWhenEveryPushAddsAFile(t *testing.T) {
	f := newFixture(t)
	files, stored := map[string]string{}, Stored{}
	for i := range maxPacks + 3 {
		files[fmt.Sprint(i)] = fmt.Sprint("file ", i)
		var err error
		stored, err = f.push(stored, files)
		testbed.Must(t, err)
	}
}

func TestAWrongUploadIsRefused(t *testing.T) {
	f := newFixture(t)
	stored, err := f.push(Stored{}, map[string]string{"old": "stored"})
	testbed.Must(t, err)
	index, err := Load(f.term.Store, stored)
	testbed.Must(t, err)
	hash := api.Hash(sha256.Sum256([]byte("new")))
	for want, c := range map[string]struct {
		sent []api.Hash
		body string
		grow int64
	}{
		ErrMissing.Error():    {},
		"sent twice":          {sent: []api.Hash{hash, hash}, body: "newnew"},
		"ends within":         {sent: []api.Hash{hash}, body: "ne"},
		"changed during":      {sent: []api.Hash{hash}, body: "NEW"},
		"not go with its has": {sent: []api.Hash{hash}, body: "new", grow: 1},
	} {
		header := listing(map[string]string{"old": "stored"})
		header.Files[0].Size += c.grow
		header.Files, header.Sent = append(header.Files, listing(map[string]string{"f": "new"}).Files...), c.sent
		if _, err := index.Receive(header, strings.NewReader(c.body), f.save); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
