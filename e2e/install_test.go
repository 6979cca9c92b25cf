package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func TestInstallAndUninstallBeneathAPrefix(t *testing.T) {
	t.Parallel()
	prefix := filepath.Join(t.TempDir(), "opt")
	run := func(action string) {
		testbed.Shell(t, `"$1/scripts/install" "$2" "$3" "$4"`, testbed.Repo(), action, filepath.Dir(testbed.Binary(t, "dea")), prefix)
	}
	run("install")
	wantEqual(t, "the programs", testbed.Shell(t, `cd "$1/bin"; echo *; ./dea version | cut -c-4`, prefix), "dea dea-init dea-static\ndea")
	testbed.Shell(t, `grep -q "^ExecStart=$1/bin/dea up" "$1/lib/systemd/system/dea.service"; bash -n "$1/share/bash-completion/completions/dea"`, prefix)
	run("uninstall")
	wantEqual(t, "files left", testbed.Shell(t, `find "$1" -type f`, prefix), "")
}

// go install links dea-static to the host's C library. A program that needs a library which the stack lacks stands in.
func TestAStaticServerThatCannotRunOnAStackSaysWhatToDo(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		bin := t.TempDir()
		testbed.Shell(t, `cp "$1" "$1-init" "$2"; cp "$(command -v curl)" "$2/dea-static"`, testbed.Binary(t, "dea"), bin)
		settings := testbed.Folder(t, map[string]string{"dea.yml": "pool_size: 1\nstacks: [{name: small, package_path: " + testbed.RootFS(t, "1") + "}]"})
		dea := func(args ...string) *exec.Cmd {
			cmd := exec.Command(filepath.Join(bin, "dea"), args...)
			cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+settings, "SUDO_UID=", "DEA_CONFIG=")
			return cmd
		}
		testbed.StartCommand(t, dea("up", "--data", t.TempDir(), "--config", filepath.Join(settings, "dea.yml")))
		outcome := testbed.Finish(t, dea("push", "site", "-s", "small", "-p", stagerExample("static")))
		if outcome.Status != 1 || !strings.Contains(outcome.Stderr, "build dea-static with CGO_ENABLED=0") {
			t.Errorf("the push gave %+v", outcome)
		}
	})
}
