package spool

import (
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type row struct {
	Key  int
	Text string
}

func smallTable(s *Spool, limit int) *Table[int, row] {
	table := NewTable(s, func(r row) int { return r.Key })
	table.limit = limit
	return table
}

func TestTablesThatShareAFileActAsSlices(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s Spool
		defer s.Close()
		limit := rapid.IntRange(1, 5).Draw(t, "limit")
		tables, models := []*Table[int, row]{smallTable(&s, limit), smallTable(&s, limit)}, make([][]row, 2)
		for range rapid.IntRange(0, 40).Draw(t, "rows") {
			which := rapid.IntRange(0, 1).Draw(t, "table")
			added := row{rapid.IntRange(0, 6).Draw(t, "key"), strings.Repeat("é\n", rapid.IntRange(0, 200).Draw(t, "length"))}
			tables[which].Add(added)
			models[which] = append(models[which], added)
		}
		for i, table := range tables {
			if got := slices.Collect(table.All()); !slices.Equal(got, models[i]) || table.Len() != len(got) {
				t.Fatalf("it holds %v, want %v", got, models[i])
			}
			for key := range 8 {
				want := slices.DeleteFunc(slices.Clone(models[i]), func(r row) bool { return r.Key != key })
				slices.Reverse(want)
				if got := slices.Collect(table.Find(key)); !slices.Equal(got, want) || table.Has(key) != (len(want) > 0) {
					t.Fatalf("key %d has %v, want %v", key, got, want)
				}
			}
		}
		if err := s.Err(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestLostRowsAreAnError(t *testing.T) {
	scratch := t.TempDir()
	for want, folder := range map[string]string{"no such file": scratch + "/missing", "already closed": scratch} {
		t.Setenv("TMPDIR", folder)
		var s Spool
		table := smallTable(&s, 1)
		table.Add(row{Key: 1})
		table.Add(row{Key: 2})
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("the file has a name: %v", left)
		}
		s.Close()
		if table.Has(1) || s.Err() == nil || !strings.Contains(s.Err().Error(), want) {
			t.Errorf("got %v, want %s", s.Err(), want)
		}
	}
}
