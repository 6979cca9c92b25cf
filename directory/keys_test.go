package directory

import (
	"net/url"
	"testing"
	"time"
)

func TestARetiredKeyHoldsOnlyAsLongAsItsURLs(t *testing.T) {
	route := instanceRoute("ab12")
	signed := func(key string, at time.Time) url.Values {
		parsed, _ := url.Parse(sign(key, route, "x", at))
		return parsed.Query()
	}
	keys := (&keyring{signing: "first"}).rotated("second", signedAt).rotated("third", signedAt)
	for _, key := range []string{"first", "second", "third"} {
		equal(t, nil, keys.verify(route, signed(key, signedAt), signedAt.Add(urlLifetime)))
	}
	equal[error](t, errSignature, keys.verify(route, signed("never ours", signedAt), signedAt))

	later := signedAt.Add(2 * urlLifetime)
	equal[error](t, errSignature, keys.verify(route, signed("first", later), later))
	equal(t, 1, len(keys.rotated("fourth", later).retired))
}
