package protocol

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestFilters(t *testing.T) {
	in := Instance{App: "7", Version: "v1", ID: "a", Index: 2}
	for body, want := range map[string]bool{
		`{"droplet":7}`:   true,
		`{"droplet":"8"}`: false,
		`{"droplet":"7","version":"v1","indices":[1,2],"states":["running"]}`: true,
		`{"droplet":"7","version":"v2"}`:                                      false,
		`{"droplet":"7","indices":[]}`:                                        false,
		`{"droplet":"7","indices":null,"instances":null,"states":null}`:       true,
		`{"droplet":"7","instances":[]}`:                                      false,
		`{"droplet":"7","instances":["b"],"instance_ids":["a"]}`:              true,
		`{"droplet":"7","states":["CRASHED","Deleted"]}`:                      false,
	} {
		var filter, again Filter
		if err := json.Unmarshal([]byte(body), &filter); err != nil {
			t.Fatalf("%s: %v", body, err)
		}
		// An empty list must not become no list on its way from a controller.
		sent, _ := json.Marshal(filter)
		if err := json.Unmarshal(sent, &again); err != nil || filter.Matches(in, Running) != want || again.Matches(in, Running) != want {
			t.Errorf("%s, sent as %s (%v): matching should be %t", body, sent, err, want)
		}
	}
	if json.Unmarshal([]byte(`{"droplet":"7","states":["ASLEEP"]}`), new(Filter)) == nil {
		t.Error("an unknown state was taken")
	}
}

func TestStartValidation(t *testing.T) {
	valid := `"droplet":"a","version":"v","name":"n","index":0,"sha1":"` + strings.Repeat("a", 40) + `","limits":{"mem":1,"disk":1,"fds":1}`
	big := strings.Repeat("x", 100<<10)
	for change, want := range map[string]string{
		`"uris":null,"executableUri":null,"debug":null,"start_command":null,"health_check_timeout":null`:        "",
		`"egress_network_rules":[{"protocol":"tcp","destination":"10.0.0.1-10.0.0.9","ports":"80, 8000-8100"}]`: "",
		`"index":null`:                        "index",
		`"sha1":"../../etc"`:                  "sha1",
		`"limits":{"mem":-1}`:                 "limits",
		`"uris":"a.test"`:                     "uris",
		`"version":"` + big + `"`:             "128 bytes",
		`"health_check":{"type":"smoke"}`:     "smoke",
		`"env":["=a"]`:                        "no name",
		`"env":["A=secret\u0000"]`:            "NUL",
		`"env":["A=secret` + big + big + `"]`: "128 KB",
		`"env":["A=` + big + `","B=` + big + `","C=` + big + `"]`:                           "256 KB",
		`"egress_network_rules":[{"protocol":"tcp","destination":"::1"}]`:                   "IPv4",
		`"egress_network_rules":[{"protocol":"tcp","destination":"1.1.1.1","ports":"9-1"}]`: "ports",
	} {
		var start Start
		err := json.Unmarshal([]byte("{"+valid+","+change+"}"), &start)
		if err == nil {
			err = start.Validate()
		}
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%.80s: got %.200v, want %q", change, err, want)
		}
	}
}

func TestEgressDestinations(t *testing.T) {
	for destination, want := range map[string]string{
		"10.1.2.3": "10.1.2.3 10.1.2.3", "10.1.2.3/32": "10.1.2.3 10.1.2.3", "10.1.2.3/20": "10.1.0.0 10.1.15.255",
		"0.0.0.0/0": "0.0.0.0 255.255.255.255", "1.0.0.0 - 9.0.0.0": "1.0.0.0 9.0.0.0",
	} {
		if first, last, err := (EgressRule{Destination: destination}).Addresses(); first.String()+" "+last.String() != want {
			t.Errorf("%s is %s to %s (%v)", destination, first, last, err)
		}
	}
}
