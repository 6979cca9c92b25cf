package appenv

import (
	"encoding/json"
	"slices"
	"testing"

	"dea/internal/protocol"
)

func TestServices(t *testing.T) {
	for bindings, want := range map[string][]string{
		`[]`: {"VCAP_SERVICES={}"},
		`[{"name":"a","label":"x","plan":null,"vendor":"v","credentials":[1.10]}]`: {
			`VCAP_SERVICES={"x":[{"name":"a","label":"x","credentials":[1.10]}]}`, "DATABASE_URL=",
		},
		`[{"name":"a","label":"x","credentials":{"uri":"redis://h"}},{"name":"b","label":"x","credentials":{"uri":"postgresql://u:<&>@h/d"}}]`: {
			`VCAP_SERVICES={"x":[{"name":"a","label":"x","credentials":{"uri":"redis://h"}},{"name":"b","label":"x","credentials":{"uri":"postgresql://u:<&>@h/d"}}]}`,
			"DATABASE_URL=postgres://u:<&>@h/d",
		},
	} {
		var services []protocol.Service
		if err := json.Unmarshal([]byte(bindings), &services); err != nil {
			t.Fatal(err)
		}
		if got := Services(services); !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", bindings, got, want)
		}
	}
}

func TestMerge(t *testing.T) {
	if got, want := Merge([]string{"A=1", "B=1"}, []string{"C", "A=x=y"}), []string{"A=x=y", "B=1", "C="}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
