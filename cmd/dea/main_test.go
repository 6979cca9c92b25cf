package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

func TestTheShellCompletesAppNames(t *testing.T) {
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode([]api.App{{Name: "blog"}, {Name: "shop"}, {Name: "shop-worker"}})
	}))
	defer platform.Close()
	config := filepath.Join(t.TempDir(), "client.json")
	testbed.Must(t, os.WriteFile(config, []byte(`{"api": "`+platform.URL+`", "token": "t"}`), 0o600))
	t.Setenv("DEA_CONFIG", config)
	expect := func(typed, want string) {
		t.Helper()
		var out strings.Builder
		root := rootCommand()
		root.SetArgs(append([]string{"__completeNoDesc"}, strings.Split(typed, " ")...))
		root.SetOut(&out)
		root.SetErr(io.Discard)
		testbed.Must(t, root.Execute())
		if got := strings.Join(strings.Fields(out.String()), " "); got != want {
			t.Errorf("dea %s<tab> offers %q, want %q", typed, got, want)
		}
	}
	// The last word tells the shell to offer files too (0), or not (4).
	expect("logs ", "blog shop shop-worker :4")
	expect("push sh", "shop shop-worker :4")
	expect("env set b", "blog :4")
	expect("route add b", "blog :4")
	expect("egress allow shop --app b", "blog :4")
	expect("rollback shop ", ":4")
	expect("restore ", ":0")
	platform.Close()
	expect("logs ", ":4")
}
