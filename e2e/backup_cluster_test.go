package e2e

import (
	"context"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"

	"dea/internal/testbed"
)

func TestAWorkersRouterOutlastsItsAgentAndAClusterIsRestored(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.StartCluster(t, "", 1, 0)
		first, worker := c.Machines[0], c.Add()
		flags := []string{"--separate-router", "--join", first.JoinToken(false)}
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
		restored.Boot()
		worker.Boot("--join", restored.JoinToken(false))
		awaitServedBy(t, worker, awaitRunning(t, restored, "shop", 2))
	})
}
