package registry_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"dea/internal/natsd"
	"dea/internal/testbed"
	"dea/registry"
	"dea/registry/eureka"
)

const password = "s3cret"

func startStore(t *testing.T) string {
	t.Helper()
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus-pw", StorePassword: "store-pw"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	return server.URL(natsd.Store)
}

type server struct {
	t     *testing.T
	url   string // with credentials, and no slash at its end
	ready chan struct{}
	stop  func()
}

// launch does not wait for the registry to be ready.
func launch(t *testing.T, cfg registry.Config) *server {
	t.Helper()
	cfg.Addr, cfg.Password, cfg.Log = "127.0.0.1:0", password, testbed.Logger(t)
	r, err := registry.New(cfg)
	testbed.Must(t, err)
	s := &server{t: t, url: fmt.Sprintf("http://eureka:%s@%s/eureka", password, r.Addr()), ready: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Run(ctx, func() { close(s.ready) }) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		testbed.Must(t, <-done)
	})
	t.Cleanup(s.stop)
	return s
}

func start(t *testing.T, store string) *server {
	t.Helper()
	s := launch(t, registry.Config{Store: testbed.Connect(t, store)})
	<-s.ready
	return s
}

// do takes headers as names and values in turn. It sends and asks for JSON unless they say otherwise.
func (s *server) do(method, path, body string, headers ...string) (int, string) {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	testbed.Must(s.t, err)
	headers = append([]string{"Accept", "application/json", "Content-Type", "application/json"}, headers...)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := testbed.Browser.Do(request)
	testbed.Must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	testbed.Must(s.t, err)
	return response.StatusCode, string(answer)
}

func (s *server) want(status int, method, path, body string, headers ...string) string {
	s.t.Helper()
	got, answer := s.do(method, path, body, headers...)
	if got != status {
		s.t.Fatalf("%s %s answered %d %.300q, want %d", method, path, got, answer, status)
	}
	return answer
}

// record is a registration's body. The fields are more JSON, each followed by a comma.
func record(app, id, fields string) string {
	return fmt.Sprintf(`{"instance":{%s"instanceId":%q,"app":%q,"hostName":"n7.test","ipAddr":"10.4.1.7",`+
		`"dataCenterInfo":{"@class":"com.netflix.appinfo.MyDataCenterInfo","name":"MyOwn"}}}`, fields, id, app)
}

func (s *server) register(app, id, fields string) {
	s.t.Helper()
	s.want(204, "POST", "/apps/"+app, record(app, id, fields))
}

// listed is a listing as "APP/id=STATUS" words.
func (s *server) listed(path string) string {
	s.t.Helper()
	listing, err := eureka.ReadListing(eureka.JSON, []byte(s.want(200, "GET", path, "")))
	testbed.Must(s.t, err)
	var words []string
	for _, app := range listing.Applications {
		for _, in := range app.Instances {
			words = append(words, fmt.Sprintf("%s/%s=%s", app.Name, in.ID, in.Status))
		}
	}
	return strings.Join(words, " ")
}

func (s *server) lists(path, want string) {
	s.t.Helper()
	if got := s.listed(path); got != want {
		s.t.Fatalf("%s lists %q, want %q", path, got, want)
	}
}

func (s *server) comesToList(path, want string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		if got := s.listed(path); got != want {
			return fmt.Errorf("%s lists %q, want %q", path, got, want)
		}
		return nil
	})
}

// cable is a TCP relay that a test can cut.
type cable struct {
	mu    sync.Mutex
	isCut bool
	conns []net.Conn
}

// newCable also returns the URL that leads through it.
func newCable(t *testing.T, url string) (*cable, string) {
	credentials, target, _ := strings.Cut(url, "@")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	c := &cable{}
	t.Cleanup(func() { listener.Close(); c.cut(true) })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			c.relay(near, target)
		}
	}()
	return c, credentials + "@" + listener.Addr().String()
}

func (c *cable) relay(near net.Conn, target string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isCut {
		if far, err := net.Dial("tcp", target); err == nil {
			c.conns = append(c.conns, near, far)
			go func() { _, _ = io.Copy(near, far) }()
			go func() { _, _ = io.Copy(far, near) }()
			return
		}
	}
	near.Close()
}

func (c *cable) cut(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isCut = cut
	for _, conn := range c.conns {
		conn.Close()
	}
}
