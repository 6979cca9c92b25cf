package protocol

import (
	"bytes"
	"encoding/json"
	"testing"
)

// survives checks that a message which is taken is still valid, and the same, after it is passed on.
func survives[T any, P interface {
	*T
	Validate() error
}](t *testing.T, body []byte) {
	var first, second T
	if json.Unmarshal(body, &first) != nil || P(&first).Validate() != nil {
		return
	}
	sent, err := json.Marshal(first)
	if err == nil {
		err = json.Unmarshal(sent, &second)
	}
	if err == nil {
		err = P(&second).Validate()
	}
	if again, _ := json.Marshal(second); err != nil || !bytes.Equal(sent, again) {
		t.Fatalf("%T is sent as %s, and then as %s: %v", first, sent, again, err)
	}
}

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{
		`{"droplet":7,"version":"v","name":"a","index":0,"uris":["a.test/x"],"sha1":"da39a3ee5e6b4b0d3255bfef95601890afd80709","executableUri":"http://a.test/d",
		"limits":{"mem":1,"disk":1,"fds":1},"env":["A=b"],"services":[{"label":"x","credentials":{"uri":"mysql://a"}}],"health_check":{"type":"http","endpoint":"/"},
		"egress_network_rules":[{"protocol":"tcp","destination":"10.0.0.0/8","ports":"1,5-6"}]}`,
		`{"app_id":"a","task_id":"t","download_uri":"http://a.test/p","upload_uri":"http://a.test/d","properties":{"environment":["A=b"],"buildpack":"go"}}`,
		`{"host":"10.0.0.1","port":80,"uris":["*.a.test"],"tags":{"a":"b"},"private_instance_index":"0"}`,
		`{"droplet":"a","states":["CRASHED"],"indices":[],"drain_seconds":1,"peers":["10.0.0.1:80"]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, check := range []func(*testing.T, []byte){
			survives[Start], survives[StagingRequest], survives[Stop], survives[Update], survives[FindDroplet], survives[Registration],
			survives[Expectation], survives[Endpoints], survives[SetPeers], survives[NodeRegistration], survives[NodeCommand], survives[Resize],
		} {
			check(t, body)
		}
	})
}
