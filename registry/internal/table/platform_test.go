package table

import (
	"errors"
	"net/netip"
	"reflect"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
	"dea/registry/eureka"
)

func announce(table *Table, app protocol.AppID, name string) Caller {
	id := string(app) + "-0"
	table.SetEndpoint(nil, &protocol.Endpoint{ID: id, App: app, Name: name, Web: true, Routed: true, Address: netip.MustParseAddrPort("127.0.0.1:61000")})
	return Caller{Origin: Origin{App: app, Instance: id}}
}

func TestAnAppCannotTakeAnothersNameAsAVIP(t *testing.T) {
	table := New(0, func(eureka.Key) {})
	announce(table, "cart", "cart")
	shop := announce(table, "shop", "shop")
	register := func(vip, secureVIP string) error {
		in := instance("SHOP", "mine", eureka.Up)
		in.VIP, in.SecureVIP = vip, secureVIP
		return table.Register(shop, in)
	}
	for _, err := range []error{register("shop,cart", ""), register("shop", "cArt")} {
		if !errors.Is(err, ErrForbidden) {
			t.Errorf("taking cart's VIP gave %v", err)
		}
	}
	testbed.Must(t, register("shop,Till", "shop"))
	announce(table, "till", "till")
	if listed := table.Instances("SHOP"); len(listed) != 1 || listed[0].VIP != "shop" {
		t.Errorf("once till runs, shop is listed as %+v", listed)
	}
}

func TestARestartKeepsARegistrationOnlyIfItsAppSharesTheName(t *testing.T) {
	for name, want := range map[string]error{"cart": nil, "shop": ErrUnknown} {
		key, before, after := eureka.Key{App: "CART", ID: "mine"}, New(0, func(eureka.Key) {}), New(0, func(eureka.Key) {})
		testbed.Must(t, before.Register(announce(before, "green", name), instance(key.App, key.ID, eureka.Up)))
		stored, _ := before.Record(key)
		after.Merge(stored)
		announce(after, "blue", "cart")
		if err := after.Renew(announce(after, "green", name), key, 0); !errors.Is(err, want) {
			t.Errorf("an app named %s renews with %v, want %v", name, err, want)
		}
	}
}

func TestEqualMetadataIsKeptOnceAndChangedApart(t *testing.T) {
	table := New(0, func(eureka.Key) {})
	for _, id := range []string{"a", "b"} {
		in := instance("CART", id, eureka.Up)
		in.Metadata = map[string]string{"zone": "east"}
		testbed.Must(t, table.Register(Caller{}, in))
	}
	listed := table.Instances("CART")
	if reflect.ValueOf(listed[0].Metadata).Pointer() != reflect.ValueOf(listed[1].Metadata).Pointer() {
		t.Error("the metadata is kept twice")
	}
	testbed.Must(t, table.MergeMetadata(Caller{}, listed[1].Key(), map[string]string{"zone": "west"}))
	if listed = table.Instances("CART"); listed[0].Metadata["zone"] != "east" || listed[1].Metadata["zone"] != "west" {
		t.Errorf("after a change to b: %v and %v", listed[0].Metadata, listed[1].Metadata)
	}
}
