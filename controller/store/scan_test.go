package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"dea/internal/testbed"
)

func TestALoadHasEachRecordOnceAndInOrderHoweverTheyLie(t *testing.T) {
	term, random := lead(t, startNATS(t)()), rand.New(rand.NewPCG(1, 2))
	var want []string
	for step := range 400 {
		key := fmt.Sprint("app.", random.IntN(150))
		if step/50%3 == 1 { // a stretch with none
			key = fmt.Sprint("other.", step)
		}
		want = slices.DeleteFunc(want, func(other string) bool { return other == key })
		if step%7 == 0 {
			testbed.Must(t, term.Delete(key))
			continue
		}
		if testbed.Must(t, term.Put(key, key)); key[0] == 'a' {
			want = append(want, key)
		}
	}
	var got []string
	testbed.Must(t, Load(t.Context(), term.Store, "app.*", func(_, value string) { got = append(got, value) }))
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
