package table

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"dea/registry/eureka"
	"dea/registry/internal/listing"
)

func instance(app, id string, status eureka.Status) *eureka.Instance {
	return &eureka.Instance{
		App: app, ID: id, HostName: "h", Status: status, Override: eureka.Unknown, Lease: eureka.Lease{RenewalSeconds: 30, DurationSeconds: 90},
	}
}

// fetch reads a document as a client would. Its renewal times are left out, since no delta carries them.
func fetch(t rapid.TB, table *Table, delta bool, shape listing.Shape) (*eureka.Listing, map[eureka.Key]eureka.Instance) {
	var sent bytes.Buffer
	body := table.Listing(nil, delta, shape).Body()
	if err := body.Send(&sent); err != nil || sent.Len() != body.Size {
		t.Fatalf("sent %d of %d bytes: %v", sent.Len(), body.Size, err)
	}
	text := sent.Bytes()
	if shape.Gzip {
		reader, err := gzip.NewReader(&sent)
		if err == nil {
			reader.Multistream(false)
			text, err = io.ReadAll(reader)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	document, err := eureka.ReadListing(shape.Format, text)
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	instances, names := map[eureka.Key]eureka.Instance{}, map[string]bool{}
	for _, app := range document.Applications {
		for _, in := range app.Instances {
			if _, twice := instances[in.Key()]; twice || in.App != app.Name || names[app.Name] {
				t.Fatalf("%v is out of place in %s", in.Key(), text)
			}
			in.Lease.Renewed = 0
			instances[in.Key()] = in
		}
		names[app.Name] = true
	}
	return document, instances
}

func TestDeltasGiveTheFullListing(t *testing.T) {
	statuses := rapid.SampledFrom([]eureka.Status{eureka.Up, eureka.Down, eureka.Starting, eureka.OutOfService, eureka.Unknown})
	keys := rapid.Custom(func(t *rapid.T) eureka.Key {
		return eureka.Key{App: rapid.SampledFrom([]string{"A", "B<", "C"}).Draw(t, "app"), ID: fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "id"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			table := New(0, func(eureka.Key) {})
			shape := listing.Shape{Format: eureka.Format(rapid.IntRange(0, 1).Draw(t, "format")), Gzip: rapid.Bool().Draw(t, "gzip")}
			_, local := fetch(t, table, false, shape)
			var last *eureka.Listing
			var lastChanges map[eureka.Key]eureka.Instance
			poll := func(t *rapid.T) {
				delta, changes := fetch(t, table, true, shape)
				if last != nil && last.Version == delta.Version && !cmp.Equal(changes, lastChanges) {
					t.Fatal("the delta changed, and its version did not")
				}
				last, lastChanges = delta, changes
				maps.Copy(local, changes)
				maps.DeleteFunc(local, func(_ eureka.Key, in eureka.Instance) bool { return in.Action == eureka.Deleted })
				counts := eureka.Counts{}
				for _, in := range local {
					counts[in.Status]++
				}
				full, want := fetch(t, table, false, shape)
				if diff := cmp.Diff(want, local); diff != "" || counts.Hash() != delta.Hash || full.Hash != delta.Hash {
					t.Fatalf("hashes: copy %q, delta %q, full %q\n%s", counts.Hash(), delta.Hash, full.Hash, diff)
				}
			}
			// A write to an instance that is not there is part of the run, so its error is ignored.
			t.Repeat(map[string]func(*rapid.T){
				"register": func(t *rapid.T) {
					key := keys.Draw(t, "key")
					_ = table.Register(Caller{}, instance(key.App, key.ID, statuses.Draw(t, "status")))
				},
				"renew":    func(t *rapid.T) { _ = table.Renew(Caller{}, keys.Draw(t, "key"), 0) },
				"cancel":   func(t *rapid.T) { _ = table.Cancel(Caller{}, keys.Draw(t, "key")) },
				"override": func(t *rapid.T) { _ = table.Override(Caller{}, keys.Draw(t, "key"), statuses.Draw(t, "status"), 0) },
				"clear": func(t *rapid.T) {
					_ = table.ClearOverride(Caller{}, keys.Draw(t, "key"), statuses.Draw(t, "status"), 0)
				},
				"metadata": func(t *rapid.T) {
					_ = table.MergeMetadata(Caller{}, keys.Draw(t, "key"), map[string]string{rapid.String().Draw(t, "k"): rapid.String().Draw(t, "v")})
				},
				"poll": poll,
				"wait and poll": func(t *rapid.T) {
					for range rapid.IntRange(1, 170).Draw(t, "seconds") {
						time.Sleep(SweepInterval)
						table.Sweep(false)
					}
					poll(t)
				},
			})
			poll(t)
		})
	})
}

func TestPagesStayRightAsTheySplitAndJoin(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	table, want := New(0, func(eureka.Key) {}), map[eureka.Key]bool{}
	for round := range 6 {
		for i, n := range random.Perm(600)[:560] {
			in := instance(fmt.Sprint("APP", n/64), fmt.Sprint(n), eureka.Up)
			if want[in.Key()] = round%2 == 0; want[in.Key()] {
				_ = table.Register(Caller{}, in)
			} else {
				_ = table.Cancel(Caller{}, in.Key())
				delete(want, in.Key())
			}
			if i%140 == 139 {
				_, got := fetch(t, table, false, listing.Shape{Format: eureka.Format(round / 2 % 2), Compact: true, Gzip: round < 4})
				if !maps.EqualFunc(got, want, func(eureka.Instance, bool) bool { return true }) {
					t.Fatalf("listed %d instances, want %d", len(got), len(want))
				}
			}
		}
	}
}
