package e2e

import (
	"context"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/natsd"
	"dea/internal/testbed"
)

func TestAWorkersRouterOutlastsItsAgentAndAClusterIsRestored(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.StartCluster(t, "", 1, 0)
		first, worker := c.Machines[0], c.Add()
		tokens := testbed.Folder(t, map[string]string{"join": first.JoinToken(false) + "\r\n"})
		flags := []string{"--separate-router", "--join-file", filepath.Join(tokens, "join")}
		router := testbed.LaunchCommand(t, worker.Command("router", "--data", worker.DataDir))
		worker.Boot(flags...)
		awaitReady(t, first, len(c.Machines), 0)
		pushProbe(t, first, "shop", "-i", "2")
		awaitServedBy(t, worker, awaitRunning(t, first, "shop", 2))

		loading, endLoad := context.WithCancel(t.Context())
		loaded := make(chan struct{})
		go func() {
			defer close(loaded)
			for loading.Err() == nil {
				if status, page, err := worker.Fetch(t.Context(), "shop", ""); status != http.StatusOK {
					t.Errorf("the worker's router answered %d %q (%v)", status, page, err)
					return
				}
			}
		}()
		defer func() { endLoad(); <-loaded }()
		worker.End(syscall.SIGUSR1)
		worker.Boot(flags...) // a unit's flags stay as they are, with the spent token
		awaitReady(t, first, len(c.Machines), 2)
		endLoad()
		<-loaded

		file := filepath.Join(t.TempDir(), "dea.backup")
		wantRefusal(t, worker.Try("backup", file), 1, "no controller is running")
		first.Dea("backup", file)
		router.End(syscall.SIGTERM)
		worker.End(syscall.SIGTERM)
		first.Crash()

		worker.Dea("clean", "--delete-data")
		restored := c.Add()
		restored.Dea("restore", file, "--data", restored.DataDir)
		wantEqual(t, "the nodes that a restored controller waits for", storedRecord(t, restored.DataDir, "nodes"), "[]")
		restored.Boot()
		worker.Boot("--join", restored.JoinToken(false))
		awaitServedBy(t, worker, awaitRunning(t, restored, "shop", 2))
	})
}

// storedRecord reads one from the store of a platform that is not running.
func storedRecord(t *testing.T, dataDir, key string) string {
	server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: filepath.Join(dataDir, "nats"), BusPassword: "bus", StorePassword: "store"}, testbed.Logger(t))
	testbed.Must(t, err)
	defer server.Close()
	conn, err := server.Connect(natsd.Store, "test", testbed.Logger(t))
	testbed.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn.Conn, jetstream.WithDefaultTimeout(testbed.Patience))
	testbed.Must(t, err)
	records, err := js.KeyValue(t.Context(), "dea")
	testbed.Must(t, err)
	record, err := records.Get(t.Context(), key)
	testbed.Must(t, err)
	return string(record.Value())
}
