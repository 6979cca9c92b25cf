package endpoints

import (
	"testing"

	"dea/internal/protocol"
)

func TestAnAdoptedInstanceOutlastsItsAgentsOldID(t *testing.T) {
	added, removed := 0, 0
	f := follower{nodes: map[string]*node{}, owners: map[string]*node{}, handle: func(_, after *protocol.Endpoint) {
		if after == nil {
			removed++
		} else {
			added++
		}
	}}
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
