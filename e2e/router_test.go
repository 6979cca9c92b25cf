package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/miekg/dns"

	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// routerRegisterApp starts an app that says hello, and registers it with the given number of routers.
func routerRegisterApp(t *testing.T, natsURL string, routers int, uris ...string) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	t.Cleanup(app.Close)
	conn := testbed.Connect(t, natsURL)
	greetings := testbed.Listen[protocol.RouterStart](t, conn, "greetings")
	conn.Send(protocol.SubjectRegister, protocol.Registration{Host: "127.0.0.1", Port: uint16(app.Listener.Addr().(*net.TCPAddr).Port), URIs: uris})
	testbed.Must(t, conn.Ask(protocol.SubjectRouterGreet, "greetings", protocol.Empty{}))
	for range routers {
		greetings.Next()
	}
}

// routerGet sends a request to an address, whatever host its URL names.
func routerGet(addr, url string, roots *x509.CertPool) (*http.Response, string, error) {
	client := http.Client{Timeout: testbed.Patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", addr) },
	}}
	response, err := client.Get(url)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, string(body), err
}

func TestRouterCommand(t *testing.T) {
	t.Parallel()
	natsURL, passwordFile := testbed.NATS(t), filepath.Join(t.TempDir(), "password")
	testbed.Must(t, os.WriteFile(passwordFile, []byte("\uFEFFsesame\r\n"), 0o600))
	cmd := exec.Command(testbed.Binary(t, "dea"), "router", "--http", "127.0.0.1:0", "--status", "127.0.0.1:0",
		"--status-password-file", passwordFile, "--drain-wait", "0s")
	cmd.Env = append(os.Environ(), "DEA_NATS_URL="+natsURL)
	daemon := testbed.StartCommand(t, cmd)
	var traffic, status string
	_, err := fmt.Sscanf(daemon.Ready, "ready http://%s status=http://%s", &traffic, &status)
	testbed.Must(t, err)

	routerRegisterApp(t, natsURL, 1, "app.test")
	if _, body, err := routerGet(traffic, "http://app.test", nil); body != "hello" {
		t.Errorf("the app answered %q, %v", body, err)
	}
	if _, body, err := routerGet(status, "http://dea:sesame@status/routes", nil); !strings.HasPrefix(body, `{"app.test":`) {
		t.Errorf("/routes answered %q, %v", body, err)
	}

	for _, c := range []struct {
		args, message string
		status        int
	}{
		{"", "say where NATS is", 2},
		{"--nats " + natsURL + " --http " + traffic, "is in use", 1},
		{"--nats " + natsURL + " --trusted-proxy 10.0.0", "neither an IP address nor a range", 2},
		{"--nats " + natsURL + " --acme-email me@a.test", "without --https", 2},
		{"--nats " + natsURL + " --http= --https 127.0.0.1:0 --tls-cert " + passwordFile + " --tls-key " + passwordFile, "must be a PEM certificate", 1},
		{"--nats nats://me:sesame@127.0.0.1:port", "the URL is malformed", 1},
	} {
		cmd := exec.Command(testbed.Binary(t, "dea"), strings.Fields("router "+c.args)...)
		output, _ := cmd.CombinedOutput()
		if text := string(output); cmd.ProcessState.ExitCode() != c.status || !strings.Contains(text, c.message) || strings.Contains(text, "sesame") {
			t.Errorf("dea router %s: status %d: %s", c.args, cmd.ProcessState.ExitCode(), output)
		}
	}
	if status := daemon.End(syscall.SIGUSR1); status != 0 {
		t.Errorf("a drain ended with status %d", status)
	}
}

func TestRouterInsideUpServesAnOperatorsRoute(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		password := filepath.Join(testbed.Folder(t, map[string]string{"password": "sesame"}), "password")
		certFile, keyFile, roots := filepath.Join(t.TempDir(), "crt"), filepath.Join(t.TempDir(), "key"), x509.NewCertPool()
		roots.AddCert(testbed.WriteCertificate(t, certFile, keyFile, "outside.localhost"))
		p := testbed.StartPlatform(t, "", "--https", "127.0.0.1:8443", "--tls-cert", certFile, "--tls-key", keyFile,
			"--status", "127.0.0.1:8082", "--status-password-file", password)
		outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "outside ", r.RequestURI) }))
		defer outside.Close()
		shows := func(addr, url, wanted string) {
			t.Helper()
			if _, body, err := routerGet(addr, url, roots); !strings.Contains(body, wanted) {
				t.Errorf("%s answered %q, %v; want %q", url, body, err, wanted)
			}
		}

		p.Dea("route", "add", "--address", outside.Listener.Addr().String(), "outside/docs")
		shows("127.0.0.1:8443", "https://outside.localhost/docs/a", "outside /docs/a")
		shows("127.0.0.1:8080", "http://outside.localhost/", "404")
		shows("127.0.0.1:8082", "http://dea:sesame@status/routes", `"outside.localhost/docs"`)
		if routes := p.Dea("routes"); !strings.Contains(routes, "outside.localhost/docs") {
			t.Errorf("dea routes printed %q", routes)
		}
		p.Dea("route", "remove", "outside/docs")
		shows("127.0.0.1:8080", "http://outside.localhost/docs/a", "404")
	})
}

// routerPebble is an ACME authority to which every name is one address.
type routerPebble struct {
	directory, rootsFile string
	roots                *x509.CertPool // of the certificates that it issues
	orders, issued       atomic.Int32
}

const routerCertificateLife = 90 * 24 * time.Hour

// routerStartPebble issues its first certificate for firstLife, and the others for 90 days.
func routerStartPebble(t *testing.T, everyName net.IP, firstLife time.Duration) *routerPebble {
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	t.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	resolver, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	t.Cleanup(func() { resolver.Close() })
	go dns.ActivateAndServe(resolver, nil, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // ends with the listener
		reply := new(dns.Msg).SetReply(query)
		if question := query.Question[0]; question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: everyName}}
		}
		_ = w.WriteMsg(reply)
	}))

	quiet, store := log.New(io.Discard, "", 0), db.NewMemoryStore()
	authority := ca.New(quiet, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(quiet, store, va.New(quiet, 80, 443, false, resolver.Addr().String(), store), authority, []string{"pebble.test"}, false, false, 0, 0)
	p, handler := &routerPebble{roots: x509.NewCertPool(), rootsFile: filepath.Join(t.TempDir(), "roots.pem")}, front.Handler()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/order-plz" {
			p.orders.Add(1)
		}
		if id, ok := strings.CutPrefix(r.URL.Path, "/finalize-order/"); ok && p.issued.Add(1) == 1 {
			store.GetOrderByID(id).NotAfter = time.Now().Add(firstLife).Format(time.RFC3339)
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.directory = server.URL + wfe.DirectoryPath
	p.roots.AddCert(authority.GetRootCert(0).Cert)
	testbed.Must(t, os.WriteFile(p.rootsFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return p
}

// Clients ask two routers at once, and the authority's challenge reaches only a third.
func TestRouterGetsOneCertificateForAll(t *testing.T) {
	for challenge, thirdPorts := range map[string][]string{
		"http-01":     {"--http", "127.0.0.3:80", "--https", "127.0.0.3:8443"},
		"tls-alpn-01": {"--http", "", "--https", "127.0.0.3:443"},
	} {
		t.Run(challenge, func(t *testing.T) {
			testbed.Isolated(t, func(t *testing.T) { routerTestACME(t, thirdPorts...) })
		})
	}
}

// startStore returns the URL of a NATS server, and a way to start routers that use it and this authority.
func (p *routerPebble) startStore(t *testing.T) (natsURL string, startRouter func(ports ...string)) {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus", StorePassword: "store"}, testbed.Logger(t))
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	t.Setenv("DEA_NATS_URL", server.URL(natsd.Bus))
	t.Setenv("DEA_ACME_NATS_URL", server.URL(natsd.Store))
	return server.URL(natsd.Bus), func(ports ...string) {
		testbed.StartDaemon(t, append([]string{"router", "--acme-email", "me@example.test", "--acme-directory", p.directory, "--acme-roots", p.rootsFile}, ports...)...)
	}
}

// A certificate with minutes to live is due at once. Both routers hold it, and only one may order the next.
func TestRoutersRenewACertificateOnceAndFailNoHandshake(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		pebble := routerStartPebble(t, net.IPv4(127, 0, 0, 1), 20*time.Minute)
		natsURL, start := pebble.startStore(t)
		start("--http", "127.0.0.1:80", "--https", "127.0.0.1:443")
		start("--http", "127.0.0.2:80", "--https", "127.0.0.2:443")
		routerRegisterApp(t, natsURL, 2, "shop.example.test")

		var asking sync.WaitGroup
		for _, addr := range []string{"127.0.0.1:443", "127.0.0.2:443"} {
			asking.Go(func() {
				for began := time.Now(); time.Since(began) < testbed.Patience; time.Sleep(20 * time.Millisecond) {
					response, body, err := routerGet(addr, "https://shop.example.test", pebble.roots)
					if body != "hello" {
						t.Errorf("%s answered %q, %v", addr, body, err)
						return
					}
					if time.Until(response.TLS.PeerCertificates[0].NotAfter) > routerCertificateLife/2 {
						return
					}
				}
				t.Errorf("%s still has the first certificate", addr)
			})
		}
		asking.Wait()
		if issued := pebble.issued.Load(); issued != 2 {
			t.Errorf("%d certificates were issued", issued)
		}
	})
}

func TestRouterReplacesACertificateThatHasExpired(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		pebble := routerStartPebble(t, net.IPv4(127, 0, 0, 1), -time.Minute)
		natsURL, start := pebble.startStore(t)
		start("--http", "127.0.0.1:80", "--https", "127.0.0.1:443")
		routerRegisterApp(t, natsURL, 1, "shop.example.test")
		testbed.Eventually(t, func() error {
			_, _, err := routerGet("127.0.0.1:443", "https://shop.example.test", pebble.roots)
			return err
		})
		if issued := pebble.issued.Load(); issued != 2 {
			t.Errorf("%d certificates were issued", issued)
		}
	})
}

func routerTestACME(t *testing.T, thirdPorts ...string) {
	pebble := routerStartPebble(t, net.IPv4(127, 0, 0, 3), routerCertificateLife)
	natsURL, start := pebble.startStore(t)
	start("--http", "127.0.0.1:80", "--https", "127.0.0.1:443")
	start("--http", "127.0.0.2:80", "--https", "127.0.0.2:443")
	start(thirdPorts...)
	routerRegisterApp(t, natsURL, 3, "shop.example.test", "*.any.example.test")

	var serials [2]string
	var asking sync.WaitGroup
	for i, addr := range []string{"127.0.0.1:443", "127.0.0.2:443"} {
		asking.Go(func() {
			response, body, err := routerGet(addr, "https://shop.example.test", pebble.roots)
			if body != "hello" {
				t.Errorf("%s answered %q, %v", addr, body, err)
				return
			}
			serials[i] = response.TLS.PeerCertificates[0].SerialNumber.String()
		})
	}
	asking.Wait()
	if serials[0] != serials[1] {
		t.Errorf("the routers have different certificates: %v", serials)
	}

	// A router that has just started has the certificate before it has the route.
	start("--http", "", "--https", "127.0.0.4:443")
	if response, _, err := routerGet("127.0.0.4:443", "https://shop.example.test", pebble.roots); err != nil || response.StatusCode != http.StatusNotFound {
		t.Errorf("a new router answered %v, %v", response, err)
	}

	before := pebble.orders.Load()
	for _, host := range []string{"unknown.example.test", "a.any.example.test"} {
		_, _, err := routerGet("127.0.0.1:443", "https://"+host, pebble.roots)
		if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
			t.Errorf("%s: %v", host, err)
		}
	}
	if after := pebble.orders.Load(); before == 0 || after != before {
		t.Errorf("%d orders for the registered host, and %d for the others", before, after-before)
	}
}
