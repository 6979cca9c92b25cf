package bus_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestASubjectThatIsTooLongLeavesTheConnectionOpen(t *testing.T) {
	b := testbed.Connect(t, testbed.NATS(t))
	long := "dea." + strings.Repeat("x", 5000) + ".start"
	_, called := bus.Call[struct{}](t.Context(), b, long, nil)
	for _, err := range []error{called, b.Ask(long, "", nil), b.Ask("short", long, nil)} {
		if !errors.Is(err, nats.ErrBadSubject) {
			t.Errorf("got %v", err)
		}
	}
	testbed.Must(t, b.Flush())
}

func TestAnAgentWhoseIDFitsNoSubjectIsNotHeard(t *testing.T) {
	body := fmt.Appendf(nil, `{"id": %q, "dea": %[1]q}`, strings.Repeat("x", 5000))
	_, advert := bus.Decode[protocol.Advert](body)
	_, hello := bus.Decode[protocol.Hello](body)
	_, heartbeat := bus.Decode[protocol.Heartbeat](body)
	if advert == nil || hello == nil || heartbeat == nil {
		t.Errorf("got %v, %v and %v", advert, hello, heartbeat)
	}
}

func TestAQueueHoldsABoundedNumberOfBytes(t *testing.T) {
	queue := make(chan *nats.Msg, 1000)
	intake, stop := testbed.Connect(t, testbed.NATS(t)).Feed(queue)
	defer stop()
	large := &nats.Msg{Data: make([]byte, 100<<20)} // never touched, so it takes no memory
	for range 2 {                                   // what was read makes room again
		for range 5 {
			intake <- large
		}
		intake <- &nats.Msg{Subject: "small"}
		testbed.Eventually(t, func() error {
			if len(queue) < 3 {
				return fmt.Errorf("%d messages wait", len(queue))
			}
			return nil
		})
		if first, second, third := <-queue, <-queue, <-queue; first != large || second != large || third.Subject != "small" {
			t.Fatal("other messages than the first two and the small one were kept")
		}
	}
}
