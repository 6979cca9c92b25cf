package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

func TestABackupBringsThePlatformBackOnAnEmptyMachine(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.Dea("push", "shop", "-p", controllerShop(t, "one"), "-m", "64M")
		p.Dea("push", "shop", "-p", controllerShop(t, "two"))
		clientFile := filepath.Join(p.DataDir, "client.json")
		credentials := testbed.Shell(t, `cat "$1"`, clientFile)
		var client api.Config
		testbed.Must(t, json.Unmarshal([]byte(credentials), &client))
		testbed.Shell(t, `curl -sf -H 'Content-Type: application/xml' -d "$2" "${1%/}/apps/OUTSIDE"`, client.Registry, registryBody("OUTSIDE", "kept"))

		file := filepath.Join(t.TempDir(), "dea.backup")
		p.Dea("backup", file)
		wantEqual(t, "the backup's mode", testbed.Shell(t, `stat -c %a "$1"`, file), "600")
		piped := p.Dea("backup", "-")
		refused := func(want string, args ...string) {
			t.Helper()
			if outcome := p.Try(args...); outcome.Status != 1 || !strings.Contains(outcome.Stderr, want) {
				t.Errorf("dea %s gave %+v, want %q", args, outcome, want)
			}
		}
		refused("another dea is using", "restore", file)
		refused("not a regular file", "backup", t.TempDir())
		p.End(syscall.SIGTERM)
		refused("holds a platform", "restore", file)
		refused("no controller is running", "backup", file)

		p.Dea("clean", "--delete-data")
		cut := filepath.Join(t.TempDir(), "cut")
		testbed.Must(t, os.WriteFile(cut, []byte(piped[:len(piped)-1]), 0o600))
		refused("not a whole backup", "restore", cut, "--data", p.DataDir)
		if _, err := os.Stat(p.DataDir); err == nil {
			t.Errorf("after dea clean and a refused restore, the folder has %s", testbed.Shell(t, `ls "$1"`, p.DataDir))
		}

		testbed.Shell(t, `cat "$2" | "$1" restore - --data "$3"`, testbed.Binary(t, "dea"), file, p.DataDir)
		p.Boot()
		wantEqual(t, "the credentials", testbed.Shell(t, `cat "$1"`, clientFile), credentials)
		controllerAwaitVersion(t, "two")
		p.Dea("rollback", "shop")
		controllerAwaitVersion(t, "one")
		testbed.Shell(t, `curl -sf "${1%/}/apps/OUTSIDE/kept"`, client.Registry)
		p.Dea("push", "shop", "-p", controllerShop(t, "three"))
		controllerAwaitVersion(t, "three")
	})
}
