package protocol

import "testing"

func TestAnAddressOpensOnlyWhatItSays(t *testing.T) {
	const refused = ""
	for typed, want := range map[string]string{
		"10.0.0.5": "10.0.0.5", "10.0.0.5:80, 443": "10.0.0.5:80,443", "LOCALHOST:6379": "127.0.0.1:6379", "0.0.0.0/0:25": "0.0.0.0/0:25",
		"10.0.0.5:": refused, "localhost: ": refused, ":80": refused, "0.0.0.0:80": refused,
	} {
		if rule, err := ParseEgress(typed, ""); (err != nil) != (want == refused) || err == nil && rule.Address() != want {
			t.Errorf("%q gave %q and %v", typed, rule.Address(), err)
		}
	}
}
