package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
	"dea/registry/eureka"
)

// registryBed is dea up, with apps that run what they are sent.
type registryBed struct {
	*testbed.Platform
	t      *testing.T
	config api.Config
}

func newRegistryBed(t *testing.T, settings string, flags ...string) *registryBed {
	b := &registryBed{Platform: testbed.StartPlatform(t, settings, flags...), t: t}
	text, err := os.ReadFile(filepath.Join(b.DataDir, "client.json"))
	testbed.Must(t, err)
	testbed.Must(t, json.Unmarshal(text, &b.config))
	return b
}

func (b *registryBed) push(app string, flags ...string) {
	dir := testbed.Folder(b.t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl\n"})
	b.Dea(append([]string{"push", app, "-p", dir, "-m", "64M"}, flags...)...)
}

func (b *registryBed) listed(app string) []eureka.Instance {
	listing, err := eureka.ReadListing(eureka.XML, []byte(testbed.Page(b.t, b.config.Registry+"apps", "")))
	testbed.Must(b.t, err)
	for _, found := range listing.Applications {
		if found.Name == app {
			return found.Instances
		}
	}
	return nil
}

func (b *registryBed) comesToList(app string, count int) (instances []eureka.Instance) {
	b.t.Helper()
	testbed.Eventually(b.t, func() error {
		if instances = b.listed(app); len(instances) != count {
			return fmt.Errorf("%s has %d instances listed, want %d", app, len(instances), count)
		}
		return nil
	})
	return instances
}

func registryAddress(in eureka.Instance) string {
	return fmt.Sprintf("%s:%d", in.HostName, in.Port.Number)
}

// inside runs a script in the instance at an address.
func (b *registryBed) inside(in eureka.Instance, script string) string {
	b.t.Helper()
	return strings.TrimSpace(testbed.Page(b.t, "http://"+registryAddress(in), script))
}

func (b *registryBed) status(from eureka.Instance, want, curlArguments string) {
	b.t.Helper()
	if got := b.inside(from, `curl -s -m 30 -o /dev/null -w '%{http_code}' `+curlArguments); got != want {
		b.t.Fatalf("curl %s in %s got %s, want %s", curlArguments, from.App, got, want)
	}
}

func (b *registryBed) reaches(from, to eureka.Instance) {
	b.t.Helper()
	testbed.Eventually(b.t, func() error {
		if got := b.inside(from, "curl -sS -m 5 "+registryAddress(to)); !strings.HasPrefix(got, to.ID) {
			return fmt.Errorf("%s calling %s got %q", from.App, registryAddress(to), got)
		}
		return nil
	})
}

const registryRefused = "000"

func registryBody(app, id string) string {
	return `<instance><instanceId>` + id + `</instanceId><app>` + app + `</app><hostName>wrong</hostName><ipAddr>wrong</ipAddr>` +
		`<dataCenterInfo><name>MyOwn</name></dataCenterInfo></instance>`
}

func TestRegistryListsThePlatformsApps(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		b := newRegistryBed(t, "")
		b.push("cart", "-i", "2")
		b.push("shop")
		cart := b.comesToList("CART", 2)
		b.status(cart[0], registryRefused, "host.dea.internal:8761")
		for _, method := range []string{http.MethodPost, http.MethodDelete} {
			url := b.config.Registry + "apps/CART" + map[string]string{http.MethodDelete: "/" + cart[0].ID}[method]
			request, err := http.NewRequest(method, url, strings.NewReader(registryBody("CART", cart[0].ID)))
			testbed.Must(t, err)
			request.Header.Set("Content-Type", "application/xml")
			response, err := testbed.Browser.Do(request)
			testbed.Must(t, err)
			if response.Body.Close(); response.StatusCode != http.StatusForbidden {
				t.Errorf("an outsider's %s got %s", method, response.Status)
			}
		}

		if outcome := b.Try("env", "set", "shop", "DEA_REGISTRY=please"); !strings.Contains(outcome.Stderr, "true or false") {
			t.Errorf("a wrong value gave %+v", outcome)
		}
		b.Dea("env", "set", "shop", "DEA_REGISTRY=true")
		shop := b.comesToList("SHOP", 1)[0]
		if got := b.inside(shop, `echo $EUREKA_INSTANCE_HOSTNAME:$EUREKA__INSTANCE__PORT`); got != registryAddress(shop) {
			t.Errorf("the app is told %s, and listed at %s", got, registryAddress(shop))
		}
		const apps = `${EUREKA_CLIENT_SERVICEURL_DEFAULTZONE}apps/`
		register := func(app, id string) string {
			return `-H 'Content-Type: application/xml' -d '` + registryBody(app, id) + `' ` + apps + app
		}
		b.status(shop, "403", register("CART", "mine"))
		b.status(shop, "403", "-X DELETE "+apps+"CART/"+cart[0].ID)
		b.status(shop, "401", "-u instance-"+shop.ID+":guess host.dea.internal:8761/eureka/apps")
		b.status(shop, "204", register("SHOP", "first"))
		b.status(shop, "204", register("STORE", "second"))
		check := func() {
			t.Helper()
			if store := b.listed("STORE"); len(store) != 1 || registryAddress(store[0]) != registryAddress(shop) || b.listed("SHOP") != nil {
				t.Fatalf("the app is listed as %+v and %+v", store, b.listed("SHOP"))
			}
		}
		check()

		b.status(shop, registryRefused, registryAddress(cart[0]))
		b.Dea("egress", "allow", "shop", "--app", "cart")
		b.status(shop, "200", registryAddress(cart[0]))
		b.status(cart[0], registryRefused, registryAddress(shop))
		for _, closed := range []string{"host.dea.internal:4222", "host.dea.internal:8070", b.inside(cart[0], "echo $CF_INSTANCE_INTERNAL_IP:$PORT")} {
			b.status(shop, registryRefused, "--http0.9 "+closed)
		}
		b.Dea("egress", "allow", "shop", "--app", "shop")
		b.reaches(shop, shop)
		if rules := testbed.Finish(t, exec.Command("nft", "list", "ruleset")); rules.Status != 0 {
			t.Errorf("nft cannot print the rules: %s", rules.Stderr)
		}

		b.End(syscall.SIGUSR1)
		b.Boot()
		check()
		b.status(shop, "200", "-X PUT "+apps+"STORE/second")
		b.status(shop, "200", registryAddress(cart[1]))
		_, _, _ = testbed.Fetch("http://"+registryAddress(cart[0]), "kill -9 $MAIN") // it may not live to answer
		testbed.Eventually(t, func() error {
			if now := b.listed("CART"); len(now) != 2 || now[0].ID == cart[0].ID || now[1].ID == cart[0].ID {
				return fmt.Errorf("after a crash, listed: %+v", now)
			}
			return nil
		})
		for _, in := range b.listed("CART") {
			b.reaches(shop, in)
		}

		b.inside(shop, fmt.Sprintf(`(exec 3<>/dev/tcp/%s/%d; touch open; until [ -e go ]; do sleep .05; done; printf 'GET / HTTP/1.1\r\n\r\n' >&3
			read -t 30 line <&3; echo "got $line." >got) >/dev/null 2>&1 & until [ -e open ]; do sleep .05; done`, cart[1].HostName, cart[1].Port.Number))
		b.Dea("egress", "deny", "shop", "--app", "cart")
		if got := b.inside(shop, "touch go; until [ -s got ]; do sleep .05; done; cat got"); got != "got ." {
			t.Errorf("a connection that was open at the denial %s", got)
		}
		b.status(shop, registryRefused, registryAddress(cart[1]))
		if got := strings.Join(strings.Fields(b.Dea("egress", "list")), " "); got != "FROM MAY CALL shop shop" {
			t.Errorf("egress list: %s", got)
		}
		b.Dea("stop", "shop")
		b.comesToList("STORE", 0)
		b.comesToList("SHOP", 0)

		b.Dea("env", "set", "cart", "DEA_REGISTRY_NAME=basket")
		b.comesToList("BASKET", 2)
		b.comesToList("CART", 0)
	})
}

func TestRegistryAddressesWorkBetweenNodes(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		if outcome := testbed.Finish(t, exec.Command("sh", "-ec", `ip netns add far
			ip link add near type veth peer name far netns far
			ip addr add 192.168.77.1/24 dev near; ip link set near up
			ip -n far addr add 192.168.77.2/24 dev far; ip -n far link set far up; ip -n far link set lo up`)); outcome.Status != 0 {
			t.Fatal(outcome.Stderr)
		}
		const here = "192.168.77.1"
		b := newRegistryBed(t, "local_ip: "+here, "--nats", here+":4222", "--api", here+":8070", "--registry", here+":8761")
		file := filepath.Join(t.TempDir(), "dea.yml")
		testbed.Must(t, os.WriteFile(file, fmt.Appendf(nil, "base_dir: %s\nnats_servers: [%q]\ndomain: localhost\npool_size: 2\nstaging: {enabled: false}\n",
			t.TempDir(), b.config.NATS), 0o600))
		testbed.StartCommand(t, exec.Command("nsenter", "--net=/run/netns/far", testbed.Binary(t, "dea"), "agent", "--config", file))
		b.push("cart", "-i", "2")
		b.push("shop", "-i", "2")
		b.Dea("env", "set", "shop", "DEA_REGISTRY=true")
		shops, carts := b.comesToList("SHOP", 2), b.comesToList("CART", 2)
		if shops[0].HostName == shops[1].HostName || carts[0].HostName == carts[1].HostName {
			t.Fatalf("the instances are not spread: %+v %+v", shops, carts)
		}
		eachPair := func(check func(shop, cart eureka.Instance)) {
			for _, shop := range shops {
				for _, cart := range b.comesToList("CART", 2) {
					check(shop, cart)
				}
			}
		}
		refused := func(shop, cart eureka.Instance) { b.status(shop, registryRefused, registryAddress(cart)) }
		eachPair(refused)
		b.Dea("egress", "allow", "shop", "--app", "cart")
		eachPair(b.reaches)
		b.Dea("restart", "cart")
		eachPair(b.reaches)
		eachPair(func(shop, cart eureka.Instance) { refused(cart, shop) })
		for i, shop := range shops {
			b.status(shop, "200", "${EUREKA__CLIENT__SERVICEURL}apps")
			b.status(shop, registryRefused, here+":8070")
			refused(shop, shops[1-i])
		}
		b.Dea("egress", "deny", "shop", "--app", "cart")
		eachPair(refused)
	})
}

func TestRegistryAloneSurvivesAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	boot := func() (*testbed.Daemon, string) {
		d := testbed.StartDaemon(t, "registry", "--data", dir, "--http", "127.0.0.1:0")
		password, err := os.ReadFile(filepath.Join(dir, "password"))
		testbed.Must(t, err)
		return d, strings.Replace(strings.Fields(d.Ready)[1], "//", "//eureka:"+strings.TrimSpace(string(password))+"@", 1)
	}
	d, url := boot()
	response, err := testbed.Browser.Post(url+"apps/cart", "application/xml", strings.NewReader(registryBody("cart", "kept")))
	testbed.Must(t, err)
	response.Body.Close()
	d.End(syscall.SIGKILL)
	d, url = boot()
	if listing := testbed.Page(t, url+"apps", ""); !strings.Contains(listing, ">kept<") {
		t.Errorf("after a kill: %s", listing)
	}
	if status := d.End(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestRegistryAloneWithTLSAndRegions(t *testing.T) {
	t.Parallel()
	west := strings.Fields(testbed.StartDaemon(t, "registry", "--data", t.TempDir(), "--http", "127.0.0.1:0", "--no-auth").Ready)[1]
	response, err := testbed.Browser.Post(west+"apps/cart", "application/xml", strings.NewReader(registryBody("cart", "far")))
	testbed.Must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusNoContent {
		t.Fatalf("with --no-auth, a registration got %s", response.Status)
	}

	dir := testbed.Folder(t, map[string]string{
		"regions": "\uFEFF# remote\r\nWest = " + strings.Replace(west, "//", "//eureka:west-secret@", 1) + "\r\n", "password": "pw\n",
	})
	in := func(name string) string { return filepath.Join(dir, name) }
	roots := x509.NewCertPool()
	roots.AddCert(testbed.WriteCertificate(t, in("cert"), in("key"), "registry.test"))
	d := testbed.StartDaemon(t, "registry", "--data", in("data"), "--http", "127.0.0.1:0", "--password-file", in("password"),
		"--tls-cert", in("cert"), "--tls-key", in("key"), "--regions-file", in("regions"))
	client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "registry.test"},
	}}
	answers := func(credentials, path string, want int) error {
		response, err := client.Get(strings.Replace(strings.Fields(d.Ready)[1], "https://", "https://"+credentials, 1) + path)
		testbed.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testbed.Must(t, err)
		if response.StatusCode != want || strings.Contains(string(body), ">far<") != strings.Contains(path, "west") {
			return fmt.Errorf("%s answers %s %q", path, response.Status, body)
		}
		return nil
	}
	testbed.Eventually(t, func() error { return answers("eureka:pw@", "apps?regions=west", http.StatusOK) })
	testbed.Must(t, answers("eureka:pw@", "apps", http.StatusOK))
	testbed.Must(t, answers("", "apps", http.StatusUnauthorized))
	if d.End(syscall.SIGTERM) != 0 || strings.Contains(d.Log(), "west-secret") {
		t.Errorf("it failed, or logged a password: %s", d.Log())
	}
}
