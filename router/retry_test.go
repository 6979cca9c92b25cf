package router

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func countBody(w http.ResponseWriter, request *http.Request) {
	n, err := io.Copy(io.Discard, request.Body)
	fmt.Fprint(w, n, err)
}

func TestUnsentRequestsPassEveryDeadEndpoint(t *testing.T) {
	t.Parallel()
	for _, leg := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
		r := startRig(t)
		over := func(m *protocol.Registration) { m.Protocol = leg }
		healthy := startApp(t, countBody)
		for _, size := range []int{0, 10, 1 << 20} {
			host := fmt.Sprintf("size%d.test", size)
			for range 8 {
				r.register(deadAddress(t), host, over)
			}
			a := r.do(http.MethodPost, host, "x")
			want(t, fmt.Sprint(a.StatusCode, " ", a.Header.Get("X-Cf-RouterError")), "502 endpoint_failure (connect: connection refused)")
			r.register(healthy, host, over)
			for range 9 {
				r.register(deadAddress(t), host, over)
				want(t, r.do(http.MethodPost, host, strings.Repeat("x", size)), fmt.Sprintf("200 %d <nil>", size))
			}
		}
	}
}

func TestADialThatHangsIsRetriedElsewhere(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	// A listener whose queue is full drops further handshakes.
	fd, full := boundSocket(t)
	testbed.Must(t, unix.Listen(fd, 0))
	dialWire(t, full)
	r.register(full, "app.test")
	r.register(startApp(t, countBody), "app.test")
	for range 4 {
		want(t, r.do(http.MethodPost, "app.test", "abc"), "200 3 <nil>")
	}
}

func TestOnlySafeRequestsAreSentTwice(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	var seen atomic.Int32
	for range 5 {
		r.register(startRawApp(t, func(w *wire) {
			if request := w.request(); request != nil {
				seen.Add(1)
				if request.URL.Path == "/begun" {
					w.say("HTTP/1.1 200")
				}
			}
		}), "app.test")
	}
	for _, c := range []struct {
		method, path, body string
		headers            []string
		sends              int
	}{
		{method: "GET", sends: maxSends},
		{method: "HEAD", sends: maxSends},
		{method: "POST", headers: []string{"Idempotency-Key", "1"}, sends: maxSends},
		{method: "GET", path: "/begun", sends: 1},
		{method: "GET", body: "x", sends: 1},
		{method: "POST", sends: 1},
		{method: "POST", body: "x", sends: 1},
		{method: "PUT", sends: 1},
		{method: "DELETE", sends: 1},
	} {
		status := r.do(c.method, "app.test"+c.path, c.body, c.headers...).StatusCode
		if sends := int(seen.Swap(0)); status != http.StatusBadGateway || sends != c.sends {
			t.Errorf("%+v: status %d after %d sends", c, status, sends)
		}
	}
}

func TestSpoiltIdleConnectionsAreNotUsed(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*wire){
		"closed":          func(w *wire) { w.Close() },
		"reset":           func(w *wire) { _ = w.SetLinger(0); w.Close() },
		"second response": func(w *wire) { w.say("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray") },
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t)
			idle := make(chan *wire, 1)
			r.register(startRawApp(t, func(w *wire) {
				if w.request() != nil {
					w.say("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
					idle <- w
					_, _ = w.Peek(1)
				}
			}), "app.test")
			for range 5 {
				want(t, r.do(http.MethodPost, "app.test", "x"), "200 ok")
				w := await(t, idle, "the app's connection")
				spoil(w)
				w.Close() // returns once the socket is closed, and so the router's has heard
			}
		})
	}
}

func TestAGetSurvivesAConnectionThatDiesOnReuse(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startRawApp(t, func(w *wire) {
		if w.request() != nil {
			w.say("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
			w.request()
		}
	}), "app.test")
	for range 5 {
		want(t, r.get("app.test"), "200 ok")
	}
}

func TestARetryStaysOnItsRoute(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startApp(t, saying("another app")), "*.test")
	var m protocol.Registration
	registered := make(chan struct{})
	m = r.register(startRawApp(t, func(w *wire) {
		<-registered
		w.request()
		r.table.Unregister(&m)
	}), "app.test")
	close(registered)
	want(t, r.get("app.test").StatusCode, 502)
}

// The old instance goes as the agent takes it away: unregistered, its port closed, and ended once it has no connection.
func TestRolloutsFailNoRequest(t *testing.T) {
	t.Parallel()
	for _, leg := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
		r := startRig(t)
		var served, answered atomic.Int64
		start := func() (retire func()) {
			var open atomic.Int32
			app := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				served.Add(1)
				countBody(w, request)
			}), func(s *http.Server) {
				s.ConnState = func(_ net.Conn, state http.ConnState) {
					open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
				}
			})
			m := r.register(app.Listener.Addr().String(), "app.test", func(m *protocol.Registration) { m.Protocol = leg })
			return func() {
				r.send(protocol.SubjectUnregister, m)
				testbed.Eventually(t, func() error { return differs(open.Load(), 0) })
			}
		}
		retire := start()
		var done atomic.Bool
		var clients sync.WaitGroup
		for i := range 8 {
			size := []int{10, 100 << 10}[i%2]
			clients.Go(func() {
				for !done.Load() {
					a, err := fetch(r.client, http.MethodPost, "http://app.test", strings.NewReader(strings.Repeat("x", size)))
					if answered.Add(1); err != nil || a.body != fmt.Sprint(size, nil) {
						t.Errorf("%s: %v, %v", leg, a, err)
						return
					}
				}
			})
		}
		for range 15 {
			goal := answered.Load() + 16
			testbed.Eventually(t, func() error { return differs(answered.Load() >= goal || t.Failed(), true) })
			next := start()
			retire()
			retire = next
		}
		done.Store(true)
		clients.Wait()
		want(t, served.Load(), answered.Load())
	}
}

func TestARequestThatAnHTTP2AppCannotTakeIsNotRetriedForEver(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	app := startServer(t, saying("hello"), func(s *http.Server) { s.MaxHeaderBytes = 4 << 10 })
	r.register(app.Listener.Addr().String(), "app.test", overHTTP2)
	want(t, r.get("app.test"), "200 hello")
	want(t, r.get("app.test", "Big", strings.Repeat("x", 64<<10)).StatusCode, 502)
	want(t, r.get("app.test"), "200 hello")
}

func TestConnectionsAreReusedUntilJustBeforeTheAppWouldCloseThem(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startApp(t, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Keep-Alive", "timeout="+request.FormValue("timeout")+", max=100")
		fmt.Fprint(w, request.RemoteAddr)
	}), "app.test")
	ask := func(timeout string) string {
		defer testbed.Eventually(t, func() error { return differs(r.inFlight.Load(), 0) })
		return r.get("app.test/?timeout=" + timeout).body
	}
	first := ask("600")
	want(t, ask("1"), first)
	time.Sleep(600 * time.Millisecond)
	want(t, ask("1") == first, false)
}

func TestAnHTTP2AppIsAskedAgainOnlyAfterItsConnectionClosed(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	var seen atomic.Int32
	type connKey struct{}
	for range 4 {
		r.register(startServer(t, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			if seen.Add(1); request.URL.Path == "/close" {
				request.Context().Value(connKey{}).(net.Conn).Close()
			}
			panic(http.ErrAbortHandler)
		}), func(s *http.Server) {
			s.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
		}).Listener.Addr().String(), "app.test", overHTTP2)
	}
	for path, sends := range map[string]int{"/reset": 1, "/close": maxSends} {
		want(t, r.get("app.test"+path).StatusCode, 502)
		want(t, seen.Swap(0), sends)
	}
}
