//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// The proxy has one core. The load, the apps, NATS and this process share another.
const routerProxyCore, routerLoadCore = "0", "1"

// nginx is the app for downloads. It answers before it has read a body, so uploads go to one of our own.
const (
	routerAppHost, routerAppPort   = "app.test", 9000
	routerSinkHost, routerSinkPort = "sink.test", 9001
)

// routerLab is a network namespace with the apps in it.
type routerLab struct {
	t        *testing.T
	dir      string
	natsURL  string
	bus      *bus.Bus
	nextPort int
}

// routerProxy is a running proxy. HTTPS is on the port after its own.
type routerProxy struct {
	name string
	port int
	pid  int
	stop func()
}

func routerOpenLab(t *testing.T) *routerLab {
	lab := &routerLab{t: t, dir: t.TempDir(), nextPort: 8000}
	lab.run("taskset", "--all-tasks", "--cpu-list", "--pid", routerLoadCore, strconv.Itoa(os.Getpid()))
	lab.run("ip", "route", "add", "default", "dev", "lo") // gorouter will not start without one
	lab.natsURL = testbed.NATS(t)
	lab.bus = testbed.Connect(t, lab.natsURL)

	testbed.WriteCertificate(t, lab.path("tls.crt"), lab.path("tls.key"), "*.test")
	lab.write("tls.pem", lab.read("tls.crt")+lab.read("tls.key"))
	lab.write("large", strings.Repeat("x", 1<<20))
	lab.startNginx("app", routerLoadCore, fmt.Sprintf(`sendfile on;
		server { listen 127.0.0.1:%d backlog=4096; root %s; location = /small { return 200 "%s"; } }`, routerAppPort, lab.dir, strings.Repeat("x", 64)))

	sink, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", routerSinkPort))
	testbed.Must(t, err)
	go http.Serve(sink, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // ends with the process
		if n, _ := io.Copy(io.Discard, r.Body); n != r.ContentLength {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	return lab
}

func (lab *routerLab) path(name string) string { return filepath.Join(lab.dir, name) }

func (lab *routerLab) write(name, text string) string {
	testbed.Must(lab.t, os.WriteFile(lab.path(name), []byte(text), 0o600))
	return lab.path(name)
}

func (lab *routerLab) read(name string) string {
	text, err := os.ReadFile(lab.path(name))
	testbed.Must(lab.t, err)
	return string(text)
}

func (lab *routerLab) run(args ...string) string {
	output, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if err != nil {
		lab.t.Fatalf("%s: %v\n%s", args, err, output)
	}
	return string(output)
}

func (lab *routerLab) spawn(name, core string, args ...string) (pid int, stop func()) {
	log, err := os.Create(lab.path(name + ".log"))
	testbed.Must(lab.t, err)
	defer log.Close()
	cmd := exec.Command("taskset", append([]string{"--cpu-list", core}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	testbed.Must(lab.t, cmd.Start())
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // it may have been stopped already
	lab.t.Cleanup(func() {
		if stop(); lab.t.Failed() {
			lab.t.Logf("%s: %.2000s", name, lab.read(name+".log"))
		}
	})
	return cmd.Process.Pid, stop
}

func (lab *routerLab) startNginx(name, core, http string) (pid int, stop func()) {
	return lab.spawn(name, core, "nginx", "-e", "stderr", "-c", lab.write(name+".conf", fmt.Sprintf(`
		daemon off; master_process off; pid %s; events { worker_connections 8192; }
		http { access_log off; keepalive_requests 1000000000; client_max_body_size 0; %s }`, lab.path(name+".pid"), http)))
}

// routerPeerNames lists ours first.
func routerPeerNames(t *testing.T) []string {
	_, noGorouter := exec.LookPath("gorouter")
	if noGorouter != nil {
		t.Log("gorouter is not on PATH, so it is left out")
	}
	wanted := regexp.MustCompile("dea|" + *routerPeers)
	return slices.DeleteFunc([]string{"dea", "gorouter", "Traefik", "nginx", "HAProxy"}, func(name string) bool {
		return !wanted.MatchString(name) || name == "gorouter" && noGorouter != nil
	})
}

// start runs a proxy with upstream keep-alive, forwarded headers, a request id if it has one, and no access log.
func (lab *routerLab) start(name string) *routerProxy {
	p := &routerProxy{name: name, port: lab.nextPort}
	lab.nextPort += 10
	plain, secure := fmt.Sprint("127.0.0.1:", p.port), fmt.Sprint("127.0.0.1:", p.port+1)
	switch name {
	case "dea":
		p.pid, p.stop = lab.spawn(name, routerProxyCore, testbed.Binary(lab.t, "dea"), "router", "--nats", lab.natsURL, "--stale-after", "1h",
			"--http", plain, "--https", secure, "--tls-cert", lab.path("tls.crt"), "--tls-key", lab.path("tls.key"), "--status", fmt.Sprint("127.0.0.1:", p.port+2))
	case "gorouter":
		p.pid, p.stop = lab.spawn(name, routerProxyCore, "gorouter", "-c", lab.write("gorouter.yml", lab.gorouterConfig(p.port)))
	case "Traefik":
		p.pid, p.stop = lab.spawn(name, routerProxyCore, "traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
			"--entryPoints.plain.address="+plain, "--entryPoints.secure.address="+secure, "--serversTransport.maxIdleConnsPerHost=200",
			"--providers.file.filename="+lab.write("traefik.yml", lab.traefikConfig()))
	case "nginx":
		p.pid, p.stop = lab.startNginx(name, routerProxyCore, lab.nginxConfig(plain, secure))
	case "HAProxy":
		p.pid, p.stop = lab.spawn(name, routerProxyCore, "haproxy", "-db", "-f", lab.write("haproxy.cfg", lab.haproxyConfig(plain, secure)))
	}
	testbed.Eventually(lab.t, func() error {
		lab.bus.Send(protocol.SubjectRegister, protocol.Registration{Host: "127.0.0.1", Port: routerSinkPort, URIs: []string{routerSinkHost}})
		lab.bus.Send(protocol.SubjectRegister, protocol.Registration{Host: "127.0.0.1", Port: routerAppPort, URIs: []string{routerAppHost}})
		return p.answers(routerAppHost)
	})
	return p
}

func (lab *routerLab) gorouterConfig(port int) string {
	nats, _ := url.Parse(lab.natsURL)
	cert, _ := json.Marshal(lab.read("tls.crt"))
	key, _ := json.Marshal(lab.read("tls.key"))
	return fmt.Sprintf(`{port: %d, ssl_port: %d, status: {host: 127.0.0.1, port: %d, routes: {port: %d}}, route_services_internal_server_port: %d,
  nats: {hosts: [{hostname: 127.0.0.1, port: %s}]}, logging: {level: error, metron_address: "127.0.0.1:3457"},
  enable_ssl: true, tls_pem: [{cert_chain: %s, private_key: %s}], max_tls_version: TLSv1.3, client_cert_validation: none,
  cipher_suites: ECDHE-ECDSA-AES128-GCM-SHA256, start_response_delay_interval: 1s, droplet_stale_threshold: 1h,
  disable_keep_alives: false, max_idle_conns: 200, max_idle_conns_per_host: 200, backends: {max_attempts: 3},
  per_request_metrics_reporting: false, send_http_start_stop_server_event: false, send_http_start_stop_client_event: false}`,
		port, port+1, port+2, port+3, port+4, nats.Port(), cert, key)
}

func (lab *routerLab) traefikConfig() string {
	var routers, services string
	for host, port := range map[string]int{routerAppHost: routerAppPort, routerSinkHost: routerSinkPort} {
		routers += fmt.Sprintf("p%[2]d: {rule: 'Host(`%[1]s`)', service: s%[2]d, entryPoints: [plain]}, ", host, port)
		routers += fmt.Sprintf("t%[2]d: {rule: 'Host(`%[1]s`)', service: s%[2]d, entryPoints: [secure], tls: {}}, ", host, port)
		services += fmt.Sprintf("s%[1]d: {loadBalancer: {servers: [{url: 'http://127.0.0.1:%[1]d'}]}}, ", port)
	}
	return fmt.Sprintf("{http: {routers: {%s}, services: {%s}}, tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}}",
		routers, services, lab.path("tls.crt"), lab.path("tls.key"))
}

func (lab *routerLab) nginxConfig(plain, secure string) string {
	config := fmt.Sprintf(`ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.3;
		proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 32k; proxy_buffers 8 32k; client_body_buffer_size 64k;
		proxy_set_header Connection ""; proxy_set_header Host $host; proxy_set_header X-Forwarded-For $remote_addr;
		proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Request-Id $request_id;`, lab.path("tls.crt"), lab.path("tls.key"))
	for host, port := range map[string]int{routerAppHost: routerAppPort, routerSinkHost: routerSinkPort} {
		config += fmt.Sprintf(`
			upstream u%[2]d { server 127.0.0.1:%[2]d; keepalive 200; keepalive_requests 1000000000; }
			server { listen %[3]s; listen %[4]s ssl http2; server_name %[1]s; location / { proxy_pass http://u%[2]d; } }`, host, port, plain, secure)
	}
	return config
}

func (lab *routerLab) haproxyConfig(plain, secure string) string {
	return fmt.Sprintf(`global
		nbthread 1
		maxconn 1000
		maxpipes 1000
	defaults
		mode http
		timeout connect 5s
		timeout client 60s
		timeout server 60s
		option splice-request
		option splice-response
		option forwardfor
		http-reuse always
	frontend front
		bind %s
		bind %s ssl crt %s alpn h2,http/1.1
		http-request set-header X-Forwarded-Proto http
		http-request set-header X-Request-Id %%[uuid]
		use_backend sink if { hdr(host) -m beg %s }
		default_backend app
	backend app
		server app 127.0.0.1:%d
	backend sink
		server sink 127.0.0.1:%d
`, plain, secure, lab.path("tls.pem"), routerSinkHost, routerAppPort, routerSinkPort)
}

func (p *routerProxy) answers(host string) error {
	request, _ := http.NewRequest(http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/small", p.port), nil)
	request.Host, request.Close = host, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s for %s", p.name, response.Status, host)
	}
	return nil
}
