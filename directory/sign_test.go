package directory

import (
	"errors"
	"net/url"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var signedAt = time.Unix(1700000000, 0)

const vector = "hmac=c82bc091ad640e0c0f19ec09622a40fb08273fa40da272f3618159f0b9327867" +
	"c6823c0e554baa88996d1c6c94317eb6778e5df23011094c8b836c6c84a66a1a&path=logs%2Fstdout.log&timestamp=1700000000"

func TestTheProtocolsVector(t *testing.T) {
	route := instanceRoute("ab12")
	equal(t, "/instance_paths/ab12?"+vector, sign(testKey, route, "logs/stdout.log", signedAt))
	query, _ := url.ParseQuery(vector + "&tail")
	equal(t, nil, verify(testKey, route, query, signedAt.Add(3600*time.Second)))
	equal[error](t, errExpired, verify(testKey, route, query, signedAt.Add(3601*time.Second)))
	equal[error](t, errSignature, verify("another key", route, query, signedAt.Add(3601*time.Second)))
}

func TestASignatureFitsOnlyWhatWasSigned(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`(a|/|\?path=|&timestamp=1|%2F|\+| |#|;){0,3}`))
	routes := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]func(string) string{instanceRoute, taskRoute}).Draw(t, "kind")(text.Draw(t, "id"))
	})
	rapid.Check(t, func(t *rapid.T) {
		route, path := routes.Draw(t, "route"), text.Draw(t, "path")
		signed, err := url.Parse(sign(testKey, route, path, signedAt))
		if err != nil || signed.Query().Get("path") != path || verify(testKey, route, signed.Query(), signedAt) != nil {
			t.Fatalf("%v is not valid: %v", signed, err)
		}
		query, other := signed.Query(), route
		if field := rapid.SampledFrom([]string{"route", "path", "timestamp", "hmac"}).Draw(t, "field"); field == "route" {
			other = routes.Draw(t, "other route")
		} else {
			query.Set(field, text.Draw(t, "other value"))
		}
		changed := other != route || query.Encode() != signed.RawQuery
		if err := verify(testKey, other, query, signedAt); errors.Is(err, errSignature) != changed {
			t.Fatalf("%s?%s: %v", other, query.Encode(), err)
		}
	})
}

func FuzzVerify(f *testing.F) {
	for _, query := range []string{vector, vector + "&path=startup", "path=startup&" + vector, "timestamp=9&" + vector, "hmac=", "%"} {
		f.Add("ab12", query)
	}
	f.Fuzz(func(t *testing.T, id, raw string) {
		query, _ := url.ParseQuery(raw)
		if verify(testKey, instanceRoute(id), query, signedAt) == nil {
			equal(t, "ab12 logs/stdout.log 1700000000", id+" "+query.Get("path")+" "+query.Get("timestamp"))
		}
	})
}
