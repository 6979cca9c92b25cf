package e2e

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/api"
	"dea/internal/streamcopy"
	"dea/internal/testbed"
)

// storeOf connects with a controller's own credential, by its cluster port.
func storeOf(t *testing.T, m *testbed.Machine) jetstream.JetStream {
	t.Helper()
	own := readDataFile[credential](t, m, "cluster.json")
	conn, err := nats.Connect(m.IP, nats.SetCustomDialer(tlsDialer{trustOf(t, m)}), nats.UserInfo("store-"+own.ID, own.Secret))
	testbed.Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	testbed.Must(t, err)
	return js
}

// wantReplicated returns once every stream is on three servers.
func wantReplicated(t *testing.T, js jetstream.JetStream, want string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		names, err := streamcopy.Names(ctx, js)
		if err != nil || strings.Join(names, " ") != want {
			return fmt.Errorf("the streams are %v, want %s (%w)", names, want, err)
		}
		for _, name := range names {
			stream, err := js.Stream(ctx, name)
			if err != nil {
				return err
			}
			if group := stream.CachedInfo().Cluster; group == nil || len(group.Replicas) != 2 || !group.Replicas[0].Current || !group.Replicas[1].Current {
				return fmt.Errorf("%s is not on three servers", name)
			}
		}
		return nil
	})
}

func awaitLog(t *testing.T, d *testbed.Daemon, words string) {
	t.Helper()
	for deadline := time.Now().Add(testbed.Patience); !strings.Contains(d.Log(), words); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the log never said %q", words)
		}
	}
}

func TestGrowthLosesNothingWhenKilled(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.StartCluster(t, "", 1, 0)
		first, second, third := c.Machines[0], c.Add(), c.Add()
		ballast := make([]byte, 6<<20) // several chunks, and a copy that takes a while
		_, _ = rand.Read(ballast)
		first.Dea("push", "shop", "-m", "64M", "-p", testbed.Folder(t, map[string]string{
			"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl\n", "ballast": string(ballast),
		}))
		registry := readDataFile[api.Config](t, first, "client.json").Registry
		inRegistry := func(m *testbed.Machine, args ...string) string {
			return testbed.Finish(t, m.Program("curl", append([]string{"-sS", registry + "apps/OUTSIDE"}, args...)...)).Stdout
		}
		inRegistry(first, "-H", "Content-Type: application/xml", "-d", strings.Replace(registryBody("OUTSIDE", "o1"), "</instance>",
			"<leaseInfo><durationInSecs>3600</durationInSecs></leaseInfo></instance>", 1))
		certificates, err := storeOf(t, first).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "certificates"})
		testbed.Must(t, err)
		_, err = certificates.PutString(t.Context(), "file.key", "an account's key")
		testbed.Must(t, err)
		second.Boot("--join", first.JoinToken(true))
		second.Dea("route", "add", "shop", "before.localhost")
		single, err := storeOf(t, first).Stream(t.Context(), "KV_dea")
		testbed.Must(t, err)
		third.Daemon = testbed.LaunchCommand(t, third.Up("--join", first.JoinToken(true)))

		t.Log("the first machine is killed as the copy begins, and all three once blobs have reached the replicas")
		awaitLog(t, first.Daemon, "the store is closed for the copy")
		first.End(syscall.SIGKILL)
		first.Daemon = testbed.LaunchCommand(t, first.Up())
		testbed.Eventually(t, func() error {
			blocks, _ := filepath.Glob(filepath.Join(second.DataDir, "nats-replica/jetstream/store/streams/OBJ_dea/msgs/*.blk"))
			if len(blocks) == 0 {
				return os.ErrNotExist
			}
			return nil
		})
		for _, m := range c.Machines {
			m.End(syscall.SIGKILL)
		}
		first.Boot()
		second.Boot()
		addRoute(t, first, "between.localhost")
		third.Boot()
		testbed.Eventually(t, func() error {
			if !readDataFile[struct{ Grown bool }](t, second, "cluster.json").Grown || !readDataFile[struct{ Grown bool }](t, third, "cluster.json").Grown {
				return fmt.Errorf("the cluster has not grown")
			}
			return nil
		})
		wantReplicated(t, storeOf(t, third), "KV_certificates KV_dea OBJ_dea REGISTRY")
		replicated, err := storeOf(t, third).Stream(t.Context(), "KV_dea")
		testbed.Must(t, err)
		if now, before := replicated.CachedInfo().State.FirstSeq, single.CachedInfo().State.LastSeq; now <= before {
			t.Errorf("revisions begin again at %d, after %d: a former leader's could be its successor's", now, before)
		}
		testbed.Eventually(t, func() error { // a leader is being chosen in the new store
			if said := third.Try("token", "create", "--join", "--controller").Stderr; !strings.Contains(said, "has its 3 controllers") {
				return fmt.Errorf("asked for a fourth controller, dea said %q", said)
			}
			return nil
		})

		t.Log("the first machine is lost for good, and another takes its seat")
		first.End(syscall.SIGTERM)
		shop := awaitRunning(t, second, "shop", 1, first)
		wantEqual(t, "routes", strings.Join(shop.Routes, " "), "shop.localhost before.localhost between.localhost")
		_, sum, err := third.Fetch(t.Context(), "shop", "sha256sum <ballast")
		testbed.Must(t, err)
		wantEqual(t, "the droplet's ballast", sum, fmt.Sprintf("%x  -\n", sha256.Sum256(ballast)))
		if listed := inRegistry(third); !strings.Contains(listed, "o1") {
			t.Errorf("the registry says %q", listed)
		}
		for _, m := range []*testbed.Machine{second, third} { // one leads, and without the other no majority is left
			wantRefusal(t, second.Try("revoke", m.IP), 1, "first")
		}
		second.Dea("revoke", first.IP)
		fourth := c.Add()
		fourth.Boot("--join", second.JoinToken(true))
		js := storeOf(t, fourth)
		wantReplicated(t, js, "KV_certificates KV_dea OBJ_dea REGISTRY")
		certificates, err = js.KeyValue(t.Context(), "certificates")
		testbed.Must(t, err)
		entry, err := certificates.Get(t.Context(), "file.key")
		testbed.Must(t, err)
		wantEqual(t, "ACME's bucket", string(entry.Value()), "an account's key")
		first.Daemon = testbed.LaunchCommand(t, first.Up())
		wantRefusal(t, testbed.Outcome{Status: first.Wait(), Stderr: first.Log()}, 1, "was revoked")
		second.End(syscall.SIGTERM)
		addRoute(t, fourth, "after.localhost")
	})
}
