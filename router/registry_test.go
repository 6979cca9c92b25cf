package router

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestStartAndGreet(t *testing.T) {
	t.Parallel()
	natsURL := testbed.NATS(t)
	starts := testbed.Listen[json.RawMessage](t, testbed.Connect(t, natsURL), protocol.SubjectRouterStart)
	r := startRigOn(t, natsURL)
	start := string(starts.Next())
	if !strings.HasSuffix(start, `","hosts":["127.0.0.1"],"minimumRegisterIntervalInSeconds":20,"pruneThresholdInSeconds":120,"listeners":["`+r.HTTPAddr().String()+`"]}`) {
		t.Error(start)
	}
	reply, err := r.bus.Request(protocol.SubjectRouterGreet, []byte("not JSON"), testbed.Patience)
	testbed.Must(t, err)
	want(t, string(reply.Data), start)
}

func TestRouteLifeCycle(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	unknown := "404 404 Not Found: Requested route ('shop.test') does not exist."
	a := r.get("shop.test")
	want(t, a, unknown)
	want(t, a.Header.Get("X-Cf-RouterError")+"; "+a.Header.Get("Cache-Control"), "unknown_route; no-cache, no-store")

	expectation := protocol.Expectation{App: "shop", URIs: []string{"shop.test"}}
	r.send(protocol.SubjectExpect, expectation)
	m := r.register(startApp(t, saying("open")), "shop.test")
	want(t, r.get("SHOP.test.:8080"), "200 open")

	r.send(protocol.SubjectUnregister, m)
	a = r.get("shop.test")
	want(t, a, "503 503 Service Unavailable: Requested route ('shop.test') has no available endpoints.")
	want(t, a.Header.Get("X-Cf-RouterError"), "no_endpoints")

	r.send(protocol.SubjectForget, expectation)
	want(t, r.get("shop.test"), unknown)
	want(t, r.get("127.0.0.1").Header.Get("X-Cf-RouterError"), "empty_host")
}

func TestMessagesApplyInOrder(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	for i := range 2000 {
		m := registration("127.0.0.1:9", fmt.Sprintf("a%d.test", i))
		r.bus.Send(protocol.SubjectRegister, m)
		r.bus.Send(protocol.SubjectUnregister, m)
		if i%2 == 0 {
			r.bus.Send(protocol.SubjectRegister, m)
		}
	}
	r.register("127.0.0.1:9", "last.test")
	routes, _ := r.table.Size()
	want(t, routes, 1001)
}

func TestRefusedRegistrations(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	for cause, fields := range map[string]string{
		"tls_port is not supported":        `"tls_port":443`,
		"route services are not supported": `"route_service_url":"https://user:secret@filter.test"`,
		"a host and a port are needed":     `"port":0`,
		"the protocol must be":             `"protocol":"http3"`,
		"control character":                `"private_instance_id":"a\r\nX-Admin: yes"`,
		"must begin with a host":           `"uris":["/path"]`,
		"cannot unmarshal number":          `"private_instance_index":0`,
	} {
		r.send(protocol.SubjectRegister, json.RawMessage(`{"host":"127.0.0.1","port":9,"uris":["a.test"],`+fields+`}`))
		if routes, _ := r.table.Size(); routes != 0 || !strings.Contains(r.logs.String(), cause) {
			t.Errorf("%s: %d routes, and the log should say %q", fields, routes, cause)
		}
	}
	want(t, strings.Contains(r.logs.String(), "secret"), false)
}

func TestStaleEndpointsArePruned(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	addr := startApp(t, saying("here"))
	r.register(addr, "kept.test")
	r.register(addr, "brief.test", func(m *protocol.Registration) { m.StaleSeconds = 1 })
	testbed.Eventually(t, func() error { return differs(r.get("brief.test").StatusCode, 404) })
	want(t, r.get("kept.test"), "200 here")
}

// cable carries connections to NATS, and can be pulled.
type cable struct {
	addr   string
	pulled atomic.Bool
	conns  sync.Map
}

func layCable(t *testing.T, natsURL string) *cable {
	c := new(cable)
	c.addr = startRawApp(t, func(near *wire) {
		c.conns.Store(near, nil)
		if c.pulled.Load() {
			return
		}
		far, err := net.Dial("tcp", strings.TrimPrefix(natsURL, "nats://"))
		if err != nil {
			return
		}
		defer far.Close()
		go io.Copy(near.TCPConn, far) //nolint:errcheck // it ends when either is closed
		_, _ = io.Copy(far, near)
	})
	return c
}

func (c *cable) pull() {
	c.pulled.Store(true)
	for near := range c.conns.Range {
		near.(*wire).Close()
	}
}

func TestRoutesStayWhileNATSIsAway(t *testing.T) {
	t.Parallel()
	natsURL := testbed.NATS(t)
	link := layCable(t, natsURL)
	r := startRigOn(t, "nats://"+link.addr)
	link.pull()
	testbed.Eventually(t, func() error { return differs(r.cfg.Bus.IsConnected(), false) })
	m := registration(startApp(t, saying("here")), "app.test")
	m.StaleSeconds = 1
	r.table.Register(&m)
	time.Sleep(1500*time.Millisecond + 2*pruneInterval)
	want(t, r.get("app.test"), "200 here")

	starts := testbed.Listen[protocol.RouterStart](t, testbed.Connect(t, natsURL), protocol.SubjectRouterStart)
	link.pulled.Store(false)
	starts.Next()
	testbed.Eventually(t, func() error { return differs(r.get("app.test").StatusCode, 404) })
}

func TestUnregisterClosesConnections(t *testing.T) {
	t.Parallel()
	for _, leg := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
		t.Run(string(leg), func(t *testing.T) {
			r := startRig(t)
			var open atomic.Int32
			arrived, finish := make(chan struct{}), make(chan struct{})
			app := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path == "/slow" {
					close(arrived)
					<-finish
				}
				fmt.Fprint(w, "done")
			}), func(s *http.Server) {
				s.ConnState = func(_ net.Conn, state http.ConnState) {
					open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
				}
			})
			m := r.register(app.Listener.Addr().String(), "app.test", func(m *protocol.Registration) { m.Protocol = leg })
			slow := make(chan string)
			go func() {
				a, err := fetch(r.client, http.MethodPost, "http://app.test/slow", strings.NewReader("x"))
				slow <- fmt.Sprint(a, err)
			}()
			await(t, arrived, "the slow request")
			want(t, r.get("app.test"), "200 done")

			r.send(protocol.SubjectUnregister, m)
			testbed.Eventually(t, func() error { return differs(open.Load(), 1) })
			close(finish)
			want(t, await(t, slow, "the slow answer"), "200 done <nil>")
			testbed.Eventually(t, func() error { return differs(open.Load(), 0) })
		})
	}
}

// The handler reuses its message, so each is also checked for what an earlier one may have left.
func TestTheFasterDecoderAgreesWithTheStandardOne(t *testing.T) {
	t.Parallel()
	var got string
	describe := func(m *protocol.Registration) { got = fmt.Sprintf("%+v", *m) }
	handle := registrationHandler(startRig(t).cfg.Bus, describe)
	fields := []string{
		`"app":"a\u00e9"`, `"app":7`, `"app":null`, `"APP":"upper"`, `"uris":["a.test","b.test/x"]`, `"uris":["c.test"]`, `"uris":null`, `"uris":[null]`,
		`"tags":{"a":"1","b":"2"}`, `"tags":{"c":"3"}`, `"tags":null`, `"port":65536`, `"port":-1`, `"port":1.5`, `"port":"80"`, `"host":""`,
		`"options":{"loadbalancing":"least-connection"}`, `"private_instance_index":0`, `"private_instance_id":"i"`,
		`"stale_threshold_in_seconds":5`, `"tls_port":1`, `"unknown":[{"a":[1e9,true]}]`, `"unknown":` + strings.Repeat("[", 5000), `"cut`,
	}
	name := func(field string) string { return strings.ToLower(strings.Split(field, ":")[0]) }
	rapid.Check(t, func(t *rapid.T) {
		chosen := rapid.SliceOfNDistinct(rapid.SampledFrom(fields), 0, 4, name).Draw(t, "fields")
		body := []byte("{" + strings.Join(append([]string{`"host":"h","port":9`}, chosen...), ",") + "}")
		got = "refused"
		if m, err := bus.Decode[protocol.Registration](body); err == nil {
			describe(&m)
		}
		wanted := got
		got = "refused"
		if handle(&nats.Msg{Data: body}); got != wanted {
			t.Fatalf("%.200s: got %s, want %s", body, got, wanted)
		}
	})
}
