package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"dea/internal/api"
	"dea/internal/cluster"
	"dea/internal/testbed"
	"dea/registry/eureka"
)

func TestAWorkerJoins(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.NewCluster(t, "")
		first, worker, late := c.Add(), c.Add(), c.Add()
		first.Daemon = testbed.StartCommand(t, first.Command("up", "--data", first.DataDir, "--config", first.ConfigFile))
		wantRefusal(t, first.Try("token", "create", "--join"), 1, "--advertise")
		pushProbe(t, first, "shop")
		first.End(syscall.SIGTERM)

		first.Boot()
		token := first.JoinToken(false)
		refusedJoins(t, late, token)
		worker.Boot("--join", token)
		wantRefusal(t, testbed.Finish(t, late.Up("--join", token)), 1, "has been used")
		awaitReady(t, first, 2, 1)
		first.Dea("env", "set", "shop", "DEA_REGISTRY=true")
		first.Dea("scale", "shop", "-i", "2")
		shop := awaitRunning(t, first, "shop", 2)
		if shop.Instances[0].Node == shop.Instances[1].Node {
			t.Fatalf("both instances are on one node: %+v", shop.Instances)
		}
		awaitServedBy(t, first, shop)
		awaitServedBy(t, worker, shop)
		for _, in := range shop.Instances {
			if log := first.Dea("files", "shop", "logs/stdout.log", "-i", fmt.Sprint(in.Index)); !strings.Contains(log, "GET /") {
				t.Errorf("the log of instance %d is %q", in.Index, log)
			}
		}
		if logs := first.Dea("logs", "shop"); !strings.Contains(logs, "web.0") || !strings.Contains(logs, "web.1") {
			t.Errorf("dea logs lacks an instance:\n%s", logs)
		}
		portsNeedTLS(t, first)
		machinesAreClosed(t, first, worker, readDataFile[api.Config](t, first, "client.json").Registry)

		for _, flags := range [][]string{{"--join", token}, nil} {
			worker.End(syscall.SIGUSR1)
			worker.Boot(flags...)
			awaitServedBy(t, worker, shop)
		}

		own := readDataFile[credential](t, worker, "cluster.json")
		connect := func(user string, options ...nats.Option) (*nats.Conn, error) {
			dialer := tlsDialer{trustOf(t, first)}
			return nats.Connect(first.IP, append(options, nats.SetCustomDialer(dialer), nats.UserInfo(user, own.Secret), nats.NoReconnect())...)
		}
		if _, err := connect("store-" + own.ID); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("a worker asking for the store's account got %v", err)
		}
		held, err := connect(own.ID)
		testbed.Must(t, err)
		wantRefusal(t, first.Try("revoke", first.IP), 1, "only copy of the store")
		first.Dea("revoke", worker.Name)
		if err := held.Flush(); err == nil {
			t.Error("a connection outlived its credential")
		}
		if _, err := connect(own.ID); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("a revoked worker got %v", err)
		}
		wantRefusal(t, testbed.Outcome{Status: worker.Wait(), Stderr: worker.Log()}, 1, "was revoked")
		wantRefusal(t, testbed.Finish(t, worker.Up("--join", token)), 1, "was revoked")
		worker.Boot("--join", first.JoinToken(false))
		awaitReady(t, first, 2, 2)
		awaitServedBy(t, worker, awaitRunning(t, first, "shop", 2))
		if logs := first.Log() + worker.Log(); strings.Contains(logs, "Permissions Violation") || strings.Contains(logs, own.Secret) {
			t.Error("a worker lacks a subject that it uses, or its secret was logged")
		}
	})
}

func trustOf(t *testing.T, controller *testbed.Machine) *tls.Config {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readDataFile[api.Config](t, controller, "client.json").CA))
	return &tls.Config{RootCAs: roots}
}

type tlsDialer struct{ config *tls.Config }

func (d tlsDialer) Dial(network, address string) (net.Conn, error) {
	return (&tls.Dialer{Config: d.config}).Dial(network, address)
}

// refusedJoins leaves the token unused.
func refusedJoins(t *testing.T, m *testbed.Machine, token string) {
	t.Helper()
	forged, err := cluster.ParseToken(token)
	testbed.Must(t, err)
	forged.Pin = strings.Repeat("0", len(forged.Pin))
	wantRefusal(t, testbed.Finish(t, m.Up("--join", forged.Text())), 1, "not the cluster that made the token")
	wantRefusal(t, testbed.Finish(t, m.Up("--join", token[:len(token)/2])), 2, "the whole line")
	wantRefusal(t, testbed.Finish(t, m.Up("--join", token, "--advertise", testbed.Outside)), 1, "not an address of this machine")
	wantRefusal(t, testbed.Finish(t, m.Up("--join", token, "--https", ":8443", "--acme-email", "a@example.com")), 2, "--tls-cert")
	wantRefusal(t, m.Try("up", "--data", m.DataDir, "--join", token), 2, "--advertise")
}

func portsNeedTLS(t *testing.T, controller *testbed.Machine) {
	t.Helper()
	for _, port := range []string{"4222", "8070", "8761"} {
		address := net.JoinHostPort(controller.IP, port)
		conn, err := tls.Dial("tcp", address, trustOf(t, controller))
		testbed.Must(t, err)
		conn.Close()
		if status, _, err := testbed.Fetch("http://"+address, ""); err == nil {
			t.Errorf("port %s answers plain HTTP with %d", port, status)
		}
	}
}

// machinesAreClosed holds the firewall's rules, on addresses that are public. The app shop runs on both machines.
func machinesAreClosed(t *testing.T, first, worker *testbed.Machine, registry string) {
	t.Helper()
	curl := func(m *testbed.Machine, args ...string) string {
		return testbed.Finish(t, m.Program("curl", append([]string{"-sS", "-m", "30"}, args...)...)).Stdout
	}
	listing, err := eureka.ReadListing(eureka.XML, []byte(curl(worker, registry+"apps")))
	testbed.Must(t, err)
	instances := listing.Applications[0].Instances
	on := func(m *testbed.Machine) string {
		return registryAddress(instances[slices.IndexFunc(instances, func(in eureka.Instance) bool { return in.HostName == m.IP })])
	}
	for _, m := range []*testbed.Machine{first, worker} {
		if _, _, err := testbed.Fetch("http://"+on(m), ""); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a stranger calling the instance on %s got %v", m.Name, err)
		}
	}
	site, err := net.Listen("tcp", testbed.Outside+":0")
	testbed.Must(t, err)
	defer site.Close()
	go http.Serve(site, http.NotFoundHandler()) //nolint:errcheck // it ends when the listener is closed
	service := first.Program("perl", "-e", testbed.ProbeApp)
	service.Env = append(service.Env, "PORT=27017")
	testbed.LaunchCommand(t, service)
	testbed.Eventually(t, func() error { _, _, err := testbed.Fetch("http://"+first.IP+":27017", ""); return err })

	reaches := func(target string) string {
		return curl(first, on(worker), "-d", `curl -s -m 30 -o /dev/null -w '%{http_code}' `+target)
	}
	for target, want := range map[string]string{
		site.Addr().String(): "404", `"${EUREKA_CLIENT_SERVICEURL_DEFAULTZONE}apps"`: "200", "-H 'Host: shop.localhost' " + first.IP + ":8080": "200",
		on(first): "000", first.IP + ":27017": "000", "-k https://" + first.IP + ":8070": "000", "host.dea.internal:8070": "000",
	} {
		if got := reaches(target); got != want {
			t.Errorf("the app on the worker got %q from %s, want %s", got, target, want)
		}
	}
	first.Dea("egress", "allow", "shop", "--address", first.IP)
	wantEqual(t, "a server on the other machine, and its API", reaches(first.IP+":27017")+reaches("-k https://"+first.IP+":8070"), "200000")
	// The instance is also published on a spare port, as it would be with the usual ones taken.
	spare := first.IP + ":27018"
	testbed.Must(t, first.Program("sh", "-ec", `table=$(nft list tables | grep -o 'ip dea-.*')
		nft add element $table ports "{ 27018 : $(nft list map $table ports | grep -oP " ${0#*:} : \K[0-9.]+") }"`, on(first)).Run())
	wantEqual(t, "a member's call to a spare port", curl(worker, "-o", "/dev/null", "-w", "%{http_code}", spare), "200")
	wantEqual(t, "the instance, under a rule for its machine", reaches(on(first))+reaches(spare), "000000")
	first.Dea("egress", "allow", "shop", "--app", "shop")
	wantEqual(t, "an allowed call to the other machine's instance", reaches(on(first)), "200")

	var ranOn []string
	for _, index := range []string{"0", "1"} {
		ranOn = append(ranOn, strings.TrimSpace(first.Dea("exec", "shop", "-i", index, "--", "printenv", "CF_INSTANCE_IP")))
	}
	if !slices.Contains(ranOn, first.IP) || !slices.Contains(ranOn, worker.IP) {
		t.Errorf("commands ran on %v, not on both machines", ranOn)
	}
	first.Dea("signal", "shop", "CONT")
}
