package membership

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/protocol"
)

// wire runs a session on a fake clock, and writes down what it sends.
type wire struct {
	*Session
	t    *testing.T
	mu   sync.Mutex
	sent []string
}

func onWire(t *testing.T, body func(*wire)) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{t: t}
		w.Session = New(Config{
			ID: "n", Log: slog.New(slog.DiscardHandler), Send: w.send,
			Status: func() protocol.NodeStatus { return protocol.NodeStatus{} }, Apply: func(protocol.NodeLimits) {},
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go w.Run(ctx)
		w.expect(0, "node.n.register 1/1 whole")
		body(w)
	})
}

func (w *wire) send(subject string, message any) {
	beat, _ := message.(protocol.NodeHeartbeat)
	if registration, ok := message.(protocol.NodeRegistration); ok {
		beat = registration.NodeHeartbeat
	}
	var parts []string
	for _, in := range beat.Instances {
		parts = append(parts, " +"+in.ID)
	}
	for _, id := range beat.Gone {
		parts = append(parts, " -"+id)
	}
	for _, exit := range beat.Exits {
		parts = append(parts, " exit:"+exit.ID)
	}
	if beat.Whole {
		parts = append(parts, " whole")
	}
	text := fmt.Sprintf("%s %d/%d", subject, beat.Number, beat.Base)
	for _, part := range slices.Sorted(slices.Values(parts)) {
		text += part
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = append(w.sent, text)
}

func (w *wire) take(after time.Duration) (sent []string) {
	time.Sleep(after)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	sent, w.sent = w.sent, nil
	return sent
}

func (w *wire) expect(after time.Duration, want ...string) {
	w.t.Helper()
	if got := w.take(after); !slices.Equal(got, want) {
		w.t.Fatalf("sent %q, want %q", got, want)
	}
}

func named(id string) protocol.InstanceStatus {
	return protocol.InstanceStatus{Instance: protocol.Instance{ID: id}}
}

func TestEachAnswerSetsTheInterval(t *testing.T) {
	onWire(t, func(w *wire) {
		w.Answer(protocol.NodeAnswer{Number: 1, Interval: 7})
		w.expect(6 * time.Second)
		w.expect(time.Second, "node.n.heartbeat 2/1")
		w.Answer(protocol.NodeAnswer{Number: 2, Interval: 0.5})
		w.expect(time.Second/2, "node.n.heartbeat 3/2")
	})
}

func TestChangesAndExitsAreRepeatedUntilTheyAreAnswered(t *testing.T) {
	onWire(t, func(w *wire) {
		w.Answer(protocol.NodeAnswer{Number: 1, Interval: 2})
		w.Note(named("a"))
		w.expect(0, "node.n.heartbeat 2/1 +a")
		w.NoteCrash(named("b"))
		w.Drop("b")
		w.expect(0)
		w.expect(answerPatience, "node.n.heartbeat 3/1 +a -b exit:b")
		w.Answer(protocol.NodeAnswer{Number: 2, Interval: 2})
		w.Answer(protocol.NodeAnswer{Number: 99, Interval: 2}) // to an earlier agent
		w.expect(answerPatience, "node.n.heartbeat 4/2 -b exit:b")
		w.Answer(protocol.NodeAnswer{Number: 4, Resync: true})
		w.expect(0, "node.n.register 5/5 +a exit:b whole")
		w.Answer(protocol.NodeAnswer{Number: 4, Resync: true}) // overtaken
		w.Answer(protocol.NodeAnswer{Number: 5, Interval: 2})
		w.expect(2*time.Second, "node.n.heartbeat 6/5")
	})
}

func TestAQuickStartIsToldOnceAndASlowOneSoon(t *testing.T) {
	onWire(t, func(w *wire) {
		w.Answer(protocol.NodeAnswer{Number: 1, Interval: 2})
		quick, slow := named("quick"), named("slow")
		quick.State, slow.State = protocol.Starting, protocol.Starting
		w.Note(quick)
		w.expect(startingDelay / 2)
		quick.State = protocol.Running
		w.Note(quick)
		w.expect(0, "node.n.heartbeat 2/1 +quick")
		w.Answer(protocol.NodeAnswer{Number: 2, Interval: 2})
		w.Note(slow)
		w.expect(startingDelay, "node.n.heartbeat 3/2 +slow")
	})
}

func TestWithNoControllerOnlyASmallProbeIsSent(t *testing.T) {
	onWire(t, func(w *wire) {
		w.take(lapseAfter + answerPatience)
		w.Note(named("a"))
		w.expect(0)
		w.expect(probeInterval, "node.n.heartbeat 18/0")
		if w.Header() != nil || w.Lag() != 0 {
			t.Fatal("the original protocol's messages are held back")
		}
		w.Answer(protocol.NodeAnswer{Number: 18, Resync: true})
		w.expect(0, "node.n.register 19/19 +a whole")
	})
}
