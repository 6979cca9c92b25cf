package source

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"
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
	t           *testing.T
	term        *store.Term
	saves, sent int // by the last push
}

func newFixture(t *testing.T) *fixture {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus-secret", StorePassword: "store-secret"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	opened, err := store.Open(t.Context(), testbed.Connect(t, server.URL(natsd.Store)).Conn)
	testbed.Must(t, err)
	term, _, err := opened.Campaign(t.Context(), "")
	testbed.Must(t, err)
	return &fixture{t: t, term: term}
}

func (f *fixture) save(write func(io.Writer) error) (store.Blob, error) {
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return store.Blob{}, err
	}
	f.saves++
	return f.term.PutBlob(rand.Text(), &data)
}

func listing(files map[string]string) (listed []api.File) {
	for name, content := range files {
		listed = append(listed, api.File{Path: api.Name(name), Mode: 0o4750, Size: int64(len(content)), Hash: sha256.Sum256([]byte(content))})
	}
	return listed
}

type hashes struct {
	Hashes []api.Hash `json:"hashes"`
}

func (f *fixture) upload(before Stored, files []api.File, sent []api.Hash, contents string) (*Upload, Stored, error) {
	header, err := json.Marshal(struct {
		Files []api.File `json:"files"`
		Sent  []api.Hash `json:"sent"`
	}{files, sent})
	if err != nil {
		return nil, before, err
	}
	upload, err := Begin(f.term.Store, strings.NewReader(string(header)+"\n"+contents))
	if err != nil {
		return nil, before, err
	}
	f.t.Cleanup(upload.Close)
	f.saves = 0
	stored, err := upload.Receive(before, f.save)
	return upload, stored, err
}

// push uploads what is missing, and checks all that should hold after any push.
func (f *fixture) push(before Stored, files map[string]string) (Stored, error) {
	listed, contents := listing(files), map[api.Hash]string{}
	var needed, held int64
	for _, file := range listed {
		if _, seen := contents[file.Hash]; file.HasContent() && !seen {
			contents[file.Hash] = files[string(file.Path)]
			needed += file.Size
		}
	}
	var answer, body bytes.Buffer
	var missing hashes
	question, err := json.Marshal(hashes{slices.Collect(maps.Keys(contents))})
	if err = errors.Join(err, Missing(f.term.Store, before, bytes.NewReader(question), &answer), json.Unmarshal(answer.Bytes(), &missing)); err != nil {
		return before, err
	}
	for _, hash := range missing.Hashes {
		body.WriteString(contents[hash])
	}
	f.sent = len(missing.Hashes)
	upload, stored, err := f.upload(before, listed, missing.Hashes, body.String())
	if err != nil {
		return before, err
	}
	for _, pack := range stored.Packs {
		held += pack.Size
	}
	if f.saves > 2 || len(stored.Packs) > maxPacks || held > 2*needed {
		return stored, fmt.Errorf("%d blobs written; %d packs hold %d bytes for %d", f.saves, len(stored.Packs), held, needed)
	}
	var packed bytes.Buffer
	if err := upload.WritePackage(&packed, App, time.Now()); err != nil {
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
		err = fmt.Errorf("the package holds %.2000s, want %.2000s", fmt.Sprint(got), fmt.Sprint(files))
	}
	return stored, err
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
	hash := api.Hash(sha256.Sum256([]byte("new")))
	for want, c := range map[string]struct {
		sent []api.Hash
		body string
		grow int64
	}{
		ErrMissing.Error():    {},
		"sent twice":          {sent: []api.Hash{hash, hash}, body: "newnew"},
		"is no file's":        {sent: []api.Hash{hash, {}}, body: "new"},
		"does not end":        {sent: []api.Hash{hash}, body: "newer"},
		"ends within":         {sent: []api.Hash{hash}, body: "ne"},
		"changed during":      {sent: []api.Hash{hash}, body: "NEW"},
		"not go with its has": {sent: []api.Hash{hash}, body: "new", grow: 1},
	} {
		files := append(listing(map[string]string{"old": "stored"}), listing(map[string]string{"f": "new"})...)
		files[0].Size += c.grow
		if _, _, err := f.upload(stored, files, c.sent, c.body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAListingLongerThanMemoryHoldsIsWhole(t *testing.T) {
	f, files := newFixture(t), map[string]string{}
	for i := range 17_000 {
		files[fmt.Sprint("caf\xe9", i)] = fmt.Sprint(i % 16_900)
	}
	stored, err := f.push(Stored{}, files)
	testbed.Must(t, err)
	files["caf\xe97"] = "changed"
	_, err = f.push(stored, files)
	testbed.Must(t, err)
	if f.sent != 1 {
		t.Errorf("%d contents were sent for one change", f.sent)
	}
}
