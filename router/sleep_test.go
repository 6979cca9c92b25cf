package router

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func (r *rig) expect(sleep protocol.Sleep) {
	r.t.Helper()
	r.send(protocol.SubjectExpect, protocol.Expectation{App: "shop", URIs: []string{"app.test"}, Sleep: sleep})
}

func (r *rig) answerWakes(answer protocol.WakeAnswer) {
	_, err := bus.Subscribe(r.bus, protocol.SubjectWake, func(m protocol.Wake, reply string) {
		want(r.t, m.App, "shop")
		r.bus.Send(reply, answer)
	})
	testbed.Must(r.t, err)
}

func (r *rig) awaitHeld(count int) {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		r.waker.mu.Lock()
		defer r.waker.mu.Unlock()
		return differs(r.waker.held, count)
	})
}

func (r *rig) sendGet() *wire {
	client := r.dial()
	client.say("GET / HTTP/1.1\r\nHost: app.test\r\n\r\n")
	return client
}

func outcome(response *http.Response) string {
	return fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-Cf-Routererror"))
}

var awake, asleep = protocol.Sleep{Sleeps: true}, protocol.Sleep{Sleeps: true, Asleep: true}

func TestHeldRequestsArriveWhole(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		r.answerWakes(protocol.WakeAnswer{})
		r.expect(asleep)
		sizes := []int{0, 10, 100 << 10, 2 << 20}
		var clients sync.WaitGroup
		for _, size := range sizes {
			client := r.newClient(r.client.Transport.(*http.Transport).Protocols.UnencryptedHTTP2())
			clients.Go(func() {
				data := randomBytes(size)
				a, err := fetch(client, http.MethodPost, "http://app.test", strings.NewReader(string(data)))
				want(t, err, nil)
				want(t, a.body, fmt.Sprintf("%x", sha256.Sum256(data)))
			})
		}
		r.awaitHeld(len(sizes))
		r.expect(awake)
		serve(digesting)
		clients.Wait()
	})
}

func TestAnEndpointThatIsAboutToStopGetsNoRequest(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.answerWakes(protocol.WakeAnswer{})
	old := r.register(startApp(t, saying("old")), "app.test")
	r.expect(asleep)
	client := r.sendGet()
	r.awaitHeld(1)
	r.send(protocol.SubjectUnregister, old)
	r.expect(awake)
	r.register(startApp(t, saying("new")), "app.test")
	body, _ := io.ReadAll(client.head().Body)
	want(t, string(body), "new")
}

func TestARunningAppServesWhenNoControllerAnswers(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startApp(t, saying("still here")), "app.test")
	r.expect(asleep)
	want(t, r.get("app.test"), "200 still here")
}

func TestHowAHoldEnds(t *testing.T) {
	t.Parallel()
	for wanted, end := range map[string]func(*rig, *wire){
		"503 wake_failed":  func(r *rig, _ *wire) { r.answerWakes(protocol.WakeAnswer{Failed: true}) },
		"503 no_endpoints": func(r *rig, _ *wire) { r.expect(protocol.Sleep{}) },
		"404 unknown_route": func(r *rig, _ *wire) {
			r.send(protocol.SubjectForget, protocol.Expectation{App: "shop", URIs: []string{"app.test"}})
		},
		"499 endpoint_failure (the client left)": func(_ *rig, client *wire) { _ = client.CloseWrite() },
	} {
		t.Run(wanted, func(t *testing.T) {
			t.Parallel()
			r := startRig(t)
			r.expect(asleep)
			client := r.sendGet()
			r.awaitHeld(1)
			end(r, client)
			want(t, outcome(client.head()), wanted)
			r.awaitHeld(0)
		})
	}
}

func TestAHoldIsBoundedInTime(t *testing.T) {
	t.Parallel()
	r := startRig(t, func(cfg *Config) { cfg.Timeout = 200 * time.Millisecond })
	r.expect(asleep)
	want(t, outcome(r.get("app.test").Response), "503 wake_timeout")
	want(t, outcome(r.do(http.MethodPost, "app.test", "body").Response), "503 wake_timeout")
}

func TestHoldsAreBoundedInNumber(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.expect(asleep)
	fill := func(app protocol.AppID) (count int) {
		for r.waker.join(app) != nil {
			count++
		}
		return count
	}
	want(t, fill("shop"), maxHeldForOne)
	want(t, outcome(r.get("app.test").Response), "503 wake_queue_full")
	want(t, fill("a")+fill("b")+fill("c")+fill("d"), maxHeld-maxHeldForOne)
}

func TestAnAppIsActiveUntilItsLastStreamHasEnded(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	active := func() []protocol.AppID {
		answer, err := bus.Call[protocol.Activity](context.Background(), r.bus, protocol.SubjectActivity, protocol.Activity{Round: 7})
		testbed.Must(t, err)
		want(t, answer.Round, 7)
		return answer.Apps
	}
	r.register(startApp(t, func(w http.ResponseWriter, request *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-request.Context().Done()
	}), "app.test")
	stream := r.sendGet()
	stream.head()
	want(t, active(), "[]") // it does not sleep, so nobody needs to know
	r.expect(awake)
	want(t, active(), "[shop]")
	want(t, active(), "[shop]")
	stream.Close()
	testbed.Eventually(t, func() error { return differs(r.inFlight.Load(), 0) })
	want(t, active(), "[shop]")
	want(t, active(), "[]")
}
