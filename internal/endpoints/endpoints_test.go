package endpoints

import (
	"testing"

	"github.com/nats-io/nats.go"

	"dea/internal/protocol"
)

func TestAnAdoptedInstanceOutlastsItsAgentsOldID(t *testing.T) {
	added, removed := 0, 0
	f := newFollower(func(_, after *protocol.Endpoint) {
		if after == nil {
			removed++
		} else {
			added++
		}
	})
	running := []protocol.Endpoint{{ID: "a"}}
	f.apply(protocol.Endpoints{Agent: "old", StaleSeconds: 1, Endpoints: running}, "")
	f.apply(protocol.Endpoints{Agent: "new", StaleSeconds: 60, Endpoints: running}, "")
	for range 3 {
		f.countSilence()
	}
	if added != 1 || removed != 0 || len(f.nodes) != 1 {
		t.Errorf("added %d times and removed %d, with %d nodes left", added, removed, len(f.nodes))
	}
}

func TestOnlyARepeatOfANodesLastMessageIsSkipped(t *testing.T) {
	const (
		list = `{"dea":"n","whole":true,"stale_seconds":2,"endpoints":[{"instance":"a","droplet":"d","name":"shop","address":"10.0.0.2:80"}]}`
		gone = `{"dea":"n","stale_seconds":2,"gone":["a"]}`
	)
	story := ""
	f := newFollower(func(_, after *protocol.Endpoint) { story += map[bool]string{true: "-", false: "+"}[after == nil] })
	for _, body := range []string{list, gone, list, list, list, list, list, "", "", "", list} {
		if body != "" {
			f.receive(nil, &nats.Msg{Data: []byte(body)})
		}
		f.countSilence()
	}
	if story != "+-+-+" || len(f.latest) != 1 {
		t.Errorf("the endpoint went %s, and %d digests are kept", story, len(f.latest))
	}
}
