package table

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"dea/internal/protocol"
)

func at(port uint16, uris ...string) *protocol.Registration {
	return &protocol.Registration{Host: "192.0.2.1", Port: port, URIs: uris}
}

func TestMatching(t *testing.T) {
	table := New(time.Minute)
	table.Register(at(1, "shop.apps.test", "Shop.apps.test/API/", "shop.apps.test/api/v2/a%2Fb", "only.apps.test/docs",
		"*.apps.test", "*.b.apps.test/x", "*.test", "[::1]"))
	table.Expect(&protocol.Expectation{URIs: []string{"shop.apps.test/down", "down.apps.test"}})
	for request, wanted := range map[string]string{
		"shop.apps.test/":                                  "shop.apps.test",
		"shop.apps.test/api":                               "shop.apps.test/api",
		"shop.apps.test/API/v1/":                           "shop.apps.test/api",
		"shop.apps.test/apiary":                            "shop.apps.test",
		"shop.apps.test//api":                              "shop.apps.test",
		"shop.apps.test/%61pi":                             "shop.apps.test",
		"shop.apps.test/api/v2/a%2fb/c":                    "shop.apps.test/api/v2/a%2fb",
		"shop.apps.test/api/" + strings.Repeat("/", 1<<20): "shop.apps.test/api",
		"only.apps.test/":                                  "*.apps.test",
		"a.b.apps.test/x/y":                                "*.b.apps.test/x",
		"a.b.apps.test/y":                                  "*.apps.test",
		"b.apps.test/x":                                    "*.apps.test",
		"apps.test/":                                       "*.test",
		"[::1]/":                                           "[::1]",
		"test/":                                            ErrUnknownRoute.Error(),
		"other/a.test":                                     ErrUnknownRoute.Error(),
		strings.Repeat("a.", 200) + "test/":                ErrUnknownRoute.Error(),
		"shop.apps.test/down/x":                            ErrNoEndpoints.Error(),
		"down.apps.test/":                                  ErrNoEndpoints.Error(),
	} {
		host, path, _ := strings.Cut(request, "/")
		e, err := table.Pick(&Query{Host: host, Path: "/" + path})
		got := fmt.Sprint(err)
		if err == nil {
			got = strings.ToLower(e.Route)
		}
		if got != wanted {
			t.Errorf("%.60s: got %s, want %s", request, got, wanted)
		}
	}
	for host, wanted := range map[string]bool{"only.apps.test": true, "down.apps.test": true, "any.apps.test": false, "*.apps.test": false} {
		if table.HasHost(host) != wanted {
			t.Errorf("HasHost(%s) is not %t", host, wanted)
		}
	}
}

func TestRoundRobinSharesEvenlyAroundAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New(time.Hour)
		for port := range uint16(4) {
			table.Register(at(port+1, "a.test"))
		}
		shares := func(wanted ...int) {
			t.Helper()
			got := make([]int, 4)
			for range 12 {
				e, _ := table.Pick(&Query{Host: "a.test"})
				got[e.Addr[len(e.Addr)-1]-'1']++
			}
			if !slices.Equal(got, wanted) {
				t.Errorf("got %v, want %v", got, wanted)
			}
		}
		shares(3, 3, 3, 3)
		table.MarkFailed(table.servers[digestOf("192.0.2.1:2")])
		shares(4, 0, 4, 4)
		time.Sleep(failedFor)
		shares(3, 3, 3, 3)
		for _, server := range table.servers {
			table.MarkFailed(server)
		}
		for range 3 {
			if _, err := table.Pick(&Query{Host: "a.test"}); err != nil {
				t.Errorf("with every endpoint marked: %v", err)
			}
		}
	})
}

func TestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := New(100 * time.Second)
		after := func(seconds time.Duration, wanted string) {
			t.Helper()
			time.Sleep(seconds * time.Second)
			if now, due := table.Due(); due {
				table.Prune(now)
			}
			if got := strings.Join(slices.Sorted(maps.Keys(table.List())), " "); got != wanted {
				t.Errorf("got %q, want %q", got, wanted)
			}
		}
		brief, long := at(1, "brief"), at(2, "long")
		brief.StaleSeconds, long.StaleSeconds = 10, 1<<62
		table.Register(brief)
		table.Register(long)
		table.Register(at(3, "repeated"))
		table.Expect(&protocol.Expectation{App: "a", URIs: []string{"expected"}})
		table.Forget(&protocol.Expectation{App: "former", URIs: []string{"expected"}})
		after(9, "brief expected long repeated")
		after(1, "expected long repeated")
		table.Register(at(3, "repeated"))
		after(90, "repeated")
		table.Renew()
		after(99, "repeated")
		after(1, "")
	})
}

// The table agrees with a plain list of registrations, whatever comes in whatever order.
func TestAgainstAModel(t *testing.T) {
	type entry struct {
		uri, instance string
		port          uint16
		app           protocol.AppID
	}
	uris := []string{"a.test", "a.test/x", "b.test"}
	rapid.Check(t, func(t *rapid.T) {
		table := New(time.Hour)
		var model []entry
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			m := at(rapid.Uint16Range(1, 3).Draw(t, "port"), rapid.SliceOfNDistinct(rapid.SampledFrom(uris), 1, 3, rapid.ID).Draw(t, "uris")...)
			m.App = rapid.SampledFrom([]protocol.AppID{"", "x", "y"}).Draw(t, "app")
			m.InstanceID = rapid.SampledFrom([]string{"i", "j"}).Draw(t, "instance")
			register := rapid.Bool().Draw(t, "register")
			model = slices.DeleteFunc(model, func(e entry) bool {
				listed, sameInstance := slices.Contains(m.URIs, e.uri), e.instance == m.InstanceID
				if register {
					return e.port == m.Port && (listed || e.app != m.App || m.App != "" && !sameInstance)
				}
				return e.port == m.Port && listed && sameInstance && (m.App == "" || e.app == m.App)
			})
			if register {
				table.Register(m)
				for _, uri := range m.URIs {
					model = append(model, entry{uri, m.InstanceID, m.Port, m.App})
				}
			} else {
				table.Unregister(m)
			}
		}

		got, wanted, ports := map[string]bool{}, map[string]bool{}, map[uint16]bool{}
		for uri, listings := range table.List() {
			for _, l := range listings {
				got[fmt.Sprint(uri, l.Address, l.App, l.InstanceID)] = true
			}
		}
		for _, e := range model {
			wanted[fmt.Sprint(e.uri, fmt.Sprint("192.0.2.1:", e.port), e.app, e.instance)], ports[e.port] = true, true
		}
		if diff := cmp.Diff(wanted, got); diff != "" {
			t.Fatal(diff)
		}
		if _, endpoints := table.Size(); endpoints != len(model) || len(table.byAddr) != len(ports) {
			t.Fatalf("%d endpoints on %d servers, for %v", endpoints, len(table.byAddr), model)
		}
		table.Prune(2 * time.Hour)
		if _, err := table.Pick(&Query{Host: "a.test", Path: "/x"}); !errors.Is(err, ErrUnknownRoute) || len(table.routes)+len(table.pathHosts)+len(table.byAddr) > 0 {
			t.Fatal("something outlived its time")
		}
	})
}

func TestADoubtedHostIsTheLastResortUntilItRegistersAgain(t *testing.T) {
	table := New(time.Minute)
	dead := &protocol.Registration{App: "shop", Host: "192.0.2.1", Port: 1, InstanceID: "dead", URIs: []string{"a.test"}}
	live := &protocol.Registration{App: "shop", Host: "192.0.2.11", Port: 1, InstanceID: "live", URIs: []string{"a.test"}}
	expect := func(sticky string, wanted ...string) {
		t.Helper()
		picked := map[string]bool{}
		for range 4 {
			e, _ := table.Pick(&Query{Host: "a.test", Path: "/", Sticky: sticky})
			picked[e.InstanceID] = true
		}
		if got := slices.Sorted(maps.Keys(picked)); !slices.Equal(got, wanted) {
			t.Fatalf("picked %v, want %v", got, wanted)
		}
	}
	table.Register(dead)
	table.Doubt([]string{dead.Host})
	expect("", "dead")
	table.Register(live)
	expect("", "live")
	expect("dead", "live")
	table.Register(dead)
	expect("", "dead", "live")
}
