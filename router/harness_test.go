package router

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a running router with a NATS server and a client of its own.
type rig struct {
	*Router
	t      testing.TB
	bus    *bus.Bus
	client *http.Client
	logs   *lockedBuffer
	stop   func()        // ends Run, and waits for it
	ended  chan struct{} // closed when Run has returned
}

func startRig(t testing.TB, adjust ...func(*Config)) *rig {
	return startRigOn(t, testbed.NATS(t), adjust...)
}

func startRigOn(t testing.TB, natsURL string, adjust ...func(*Config)) *rig {
	t.Helper()
	r := &rig{t: t, bus: testbed.Connect(t, natsURL), logs: new(lockedBuffer), ended: make(chan struct{})}
	cfg := Defaults()
	cfg.HTTP, cfg.Log = "127.0.0.1:0", slog.New(slog.NewTextHandler(r.logs, nil))
	cfg.HeaderTimeout = time.Hour
	var err error
	cfg.Bus, err = bus.Connect([]string{natsURL}, "router", cfg.Log)
	testbed.Must(t, err)
	t.Cleanup(cfg.Bus.Close)
	for _, change := range adjust {
		change(&cfg)
	}
	r.Router, err = New(cfg)
	testbed.Must(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	ready := make(chan struct{})
	go func() {
		defer close(r.ended)
		if err := r.Run(ctx, func() { close(ready) }); err != nil {
			t.Error(err)
		}
	}()
	r.client = r.newClient(false)
	r.stop = func() {
		r.client.CloseIdleConnections()
		cancel()
		await(t, r.ended, "the router's end")
	}
	t.Cleanup(func() {
		r.stop()
		if strings.Contains(r.logs.String(), "panic") {
			t.Error("the router panicked")
		}
		if t.Failed() {
			t.Log(r.logs)
		}
	})
	await(t, ready, "the router's start")
	return r
}

// newClient sends every request to the router, whatever its host.
func (r *rig) newClient(http2 bool) *http.Client {
	transport := &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 64, Protocols: new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", r.HTTPAddr().String())
		},
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testbed.Patience}
}

// send returns once the router has applied the message.
func (r *rig) send(subject string, message any) {
	r.t.Helper()
	r.bus.Send(subject, message)
	_, err := r.bus.Request(protocol.SubjectRouterGreet, nil, testbed.Patience)
	testbed.Must(r.t, err)
}

func registration(addr string, uris ...string) protocol.Registration {
	parsed := netip.MustParseAddrPort(addr)
	return protocol.Registration{Host: parsed.Addr().String(), Port: parsed.Port(), URIs: uris}
}

func (r *rig) register(addr, uri string, adjust ...func(*protocol.Registration)) protocol.Registration {
	r.t.Helper()
	m := registration(addr, uri)
	for _, change := range adjust {
		change(&m)
	}
	r.send(protocol.SubjectRegister, m)
	return m
}

func overHTTP2(m *protocol.Registration) { m.Protocol = protocol.HTTP2 }

func instance(app protocol.AppID, id, index string) func(*protocol.Registration) {
	return func(m *protocol.Registration) { m.App, m.InstanceID, m.InstanceIndex = app, id, index }
}

type answer struct {
	*http.Response
	body string
}

func (a answer) String() string { return fmt.Sprintf("%d %s", a.StatusCode, strings.TrimSpace(a.body)) }

// fetch takes headers as pairs of a name and a value.
func fetch(client *http.Client, method, url string, body io.Reader, headers ...string) (answer, error) {
	request, err := http.NewRequest(method, url, body)
	if err != nil {
		return answer{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return send(client, request)
}

func send(client *http.Client, request *http.Request) (answer, error) {
	response, err := client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response, string(text)}, err
}

func (r *rig) do(method, uri, body string, headers ...string) answer {
	r.t.Helper()
	a, err := fetch(r.client, method, "http://"+uri, strings.NewReader(body), headers...)
	testbed.Must(r.t, err)
	return a
}

func (r *rig) get(uri string, headers ...string) answer {
	r.t.Helper()
	return r.do(http.MethodGet, uri, "", headers...)
}

// wire is a connection on which a test writes and reads HTTP by hand.
type wire struct {
	*net.TCPConn
	*bufio.Reader
	t testing.TB
}

func newWire(t testing.TB, c net.Conn) *wire {
	_ = c.SetDeadline(time.Now().Add(testbed.Patience))
	return &wire{c.(*net.TCPConn), bufio.NewReader(c), t}
}

func dialWire(t testing.TB, addr string) *wire {
	t.Helper()
	c, err := net.Dial("tcp", addr)
	testbed.Must(t, err)
	t.Cleanup(func() { c.Close() })
	return newWire(t, c)
}

func (r *rig) dial() *wire { return dialWire(r.t, r.HTTPAddr().String()) }

func (w *wire) Read(p []byte) (int, error)           { return w.Reader.Read(p) }
func (w *wire) WriteTo(out io.Writer) (int64, error) { return w.Reader.WriteTo(out) }

// say ignores a peer that has gone: the test then misses what it waits for.
func (w *wire) say(text string) { _, _ = io.WriteString(w.TCPConn, text) }

func (w *wire) head() *http.Response {
	w.t.Helper()
	response, err := http.ReadResponse(w.Reader, nil)
	testbed.Must(w.t, err)
	return response
}

// request reads a whole request, or returns nil.
func (w *wire) request() *http.Request {
	request, err := http.ReadRequest(w.Reader)
	if err != nil {
		return nil
	}
	if _, err := io.Copy(io.Discard, request.Body); err != nil {
		return nil
	}
	return request
}

// startApp serves HTTP/1.1 and cleartext HTTP/2, and returns its address.
func startApp(t testing.TB, handler http.HandlerFunc) string {
	return startServer(t, handler).Listener.Addr().String()
}

func startServer(t testing.TB, handler http.Handler, adjust ...func(*http.Server)) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.DisableGeneralOptionsHandler = true
	for _, change := range adjust {
		change(server.Config)
	}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

func saying(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

// startRawApp closes each connection when serve returns.
func startRawApp(t testing.TB, serve func(*wire)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var served sync.WaitGroup
	served.Go(func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			served.Go(func() {
				defer c.Close()
				defer context.AfterFunc(ctx, func() { c.Close() })()
				serve(newWire(t, c))
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cancel()
		served.Wait()
	})
	return listener.Addr().String()
}

// deadAddress refuses connections. It is bound, so that nothing else can come to listen on it.
func deadAddress(t testing.TB) string {
	_, addr := boundSocket(t)
	return addr
}

func boundSocket(t testing.TB) (fd int, addr string) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testbed.Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	testbed.Must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	name, err := unix.Getsockname(fd)
	testbed.Must(t, err)
	return fd, fmt.Sprintf("127.0.0.1:%d", name.(*unix.SockaddrInet4).Port)
}

func await[T any](t testing.TB, c <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(testbed.Patience):
		t.Fatalf("still waiting for %s", what)
		panic("unreachable")
	}
}

func want(t testing.TB, got, wanted any) {
	t.Helper()
	if err := differs(got, wanted); err != nil {
		t.Error(err)
	}
}

// differs compares values as they print.
func differs(got, wanted any) error {
	if g, w := fmt.Sprint(got), fmt.Sprint(wanted); g != w {
		return fmt.Errorf("got %.400q, want %.400q", g, w)
	}
	return nil
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// eachPairing runs a test for both protocols from the client, each with both protocols to the app. serve registers
// a handler as app.test.
func eachPairing(t *testing.T, test func(t *testing.T, r *rig, serve func(http.HandlerFunc)), adjust ...func(*Config)) {
	for _, front := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
		for _, back := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
			t.Run(fmt.Sprintf("%s to %s", front, back), func(t *testing.T) {
				t.Parallel()
				r := startRig(t, adjust...)
				r.client = r.newClient(front == protocol.HTTP2)
				test(t, r, func(handler http.HandlerFunc) {
					r.register(startApp(t, handler), "app.test", func(m *protocol.Registration) { m.Protocol = back })
				})
			})
		}
	}
}
