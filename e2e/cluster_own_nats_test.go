package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/testbed"
)

// ownNATSConfig is the one that docs/cluster.md gives, for server number %[1]d with its store in %[2]s.
const ownNATSConfig = `
server_name: nats%[1]d
listen: 127.0.0.1:422%[1]d
max_pending: 256MB
jetstream: {store_dir: %[2]q, sync_interval: always}
accounts: {
  bus: {users: [{user: bus, password: secret}]}
  store: {users: [{user: store, password: secret}], jetstream: enabled}
}
cluster: {name: own, listen: 127.0.0.1:622%[1]d, routes: ["nats://127.0.0.1:6221", "nats://127.0.0.1:6222", "nats://127.0.0.1:6223"]}
`

func startOwnNATS(t *testing.T, number int, dir string) (stop func()) {
	t.Helper()
	options := &server.Options{}
	testbed.Must(t, options.ProcessConfigString(fmt.Sprintf(ownNATSConfig, number, dir)))
	options.NoLog, options.NoSigs = true, true
	natsd, err := server.NewServer(options)
	testbed.Must(t, err)
	natsd.Start()
	stop = func() {
		natsd.Shutdown()
		natsd.WaitForShutdown()
	}
	t.Cleanup(stop)
	if !natsd.ReadyForConnections(testbed.Patience) {
		t.Fatal("NATS did not start")
	}
	return stop
}

func TestThePartsRunOnAnOperatorsNATSCluster(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
		var stops []func()
		for i, dir := range dirs {
			stops = append(stops, startOwnNATS(t, i+1, dir))
		}
		urls := func(user string) string {
			return fmt.Sprintf("nats://%[1]s:secret@127.0.0.1:4221,nats://%[1]s:secret@127.0.0.1:4222,nats://%[1]s:secret@127.0.0.1:4223", user)
		}
		dir := testbed.Folder(t, map[string]string{
			"bus": urls("bus"), "store": urls("store"), "token": "secret",
			"dea.yml":     fmt.Sprintf("base_dir: %s\nnats_servers: [%s]\ndomain: localhost\npool_size: 1\n", t.TempDir(), `"`+strings.ReplaceAll(urls("bus"), ",", `", "`)+`"`),
			"client.json": `{"api": "http://127.0.0.1:8072", "token": "secret"}`,
		})
		file := func(name string) string { return filepath.Join(dir, name) }
		dea := func(args ...string) {
			t.Helper()
			cmd := exec.Command(testbed.Binary(t, "dea"), args...)
			cmd.Env = append(os.Environ(), "DEA_CONFIG="+file("client.json"))
			if outcome := testbed.Finish(t, cmd); outcome.Status != 0 {
				t.Fatalf("dea %v: %s", args, outcome.Stderr)
			}
		}
		controller := func(api string) *testbed.Daemon {
			return testbed.StartDaemon(t, "controller", "--api", api, "--nats-file", file("bus"), "--store-file", file("store"),
				"--token-file", file("token"), "--router-http", "127.0.0.1:8080")
		}
		leader := controller("127.0.0.1:8071")
		controller("127.0.0.1:8072")
		testbed.StartDaemon(t, "router", "--nats-file", file("bus"))
		testbed.StartDaemon(t, "registry", "--nats-file", file("bus"), "--store-file", file("store"), "--password-file", file("token"))
		testbed.StartDaemon(t, "agent", "--config", file("dea.yml"))
		dea("push", "hello", "-p", helloExample, "-m", "64M")
		js, err := jetstream.New(testbed.Connect(t, urls("store")).Conn)
		testbed.Must(t, err)
		wantReplicated(t, js, "KV_dea OBJ_dea REGISTRY")

		t.Log("each server restarts in turn, and no request fails")
		for i := range stops {
			stops[i]()
			dea("route", "add", "hello", fmt.Sprintf("while%d.localhost", i))
			testbed.Page(t, "http://hello.localhost:8080", "")
			stops[i] = startOwnNATS(t, i+1, dirs[i])
			wantReplicated(t, js, "KV_dea OBJ_dea REGISTRY")
		}
		leader.End(syscall.SIGKILL)
		dea("scale", "hello", "-i", "2")
		testbed.Eventually(t, func() error {
			for i := range stops {
				if status, page, err := testbed.Fetch(fmt.Sprintf("http://while%d.localhost:8080", i), ""); status != http.StatusOK {
					return fmt.Errorf("route %d answers %d %q (%w)", i, status, page, err)
				}
			}
			if _, listed, err := testbed.Fetch("http://eureka:secret@127.0.0.1:8761/eureka/apps/HELLO", ""); strings.Count(listed, "<instance>") != 2 {
				return fmt.Errorf("the registry lists %q (%w)", listed, err)
			}
			return nil
		})
	})
}
