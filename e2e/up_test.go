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

	"dea/internal/testbed"
)

var helloExample = filepath.Join(testbed.Repo(), "examples", "hello")

func TestUpLeavesNothingAndBringsTheAppsBack(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		p.End(syscall.SIGINT)
		before := testbed.Footprint(t, p.DataDir)
		for _, line := range before {
			if strings.Contains(line, "dea") && !strings.HasPrefix(line, "/") || strings.Contains(line, "/dea-") || line == "forwarding 1" {
				t.Errorf("after a run with no apps the machine has %q", line)
			}
		}
		p.Boot()
		url := strings.TrimSpace(p.Dea("push", "hello", "-p", helloExample, "-i", "2"))
		if page := testbed.Page(t, url, ""); url != "http://hello.localhost:8080" || !strings.Contains(page, "Hello from instance") {
			t.Errorf("%s says %q", url, page)
		}
		if status := p.End(syscall.SIGINT); status != 0 {
			t.Errorf("Ctrl-C gave status %d", status)
		}
		testbed.AwaitFootprint(t, p.DataDir, before)

		p.Boot()
		testbed.Eventually(t, func() error {
			if status, page, err := testbed.Fetch(url, ""); status != http.StatusOK {
				return fmt.Errorf("%d %q (%w)", status, page, err)
			}
			return nil
		})
	})
}

// sudo is stood in for by the variables that it sets, and the user by one in a passwd file of the test's.
func TestRunScriptUnderSudoAndNohup(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Shell(t, `mkdir -p /run/home/dev /run/root /run/repo/{bin,scripts}; chown 4321:4321 /run/home/dev
			{ cat /etc/passwd; echo dev:x:4321:4321::/run/home/dev:/bin/sh; } >/run/passwd; mount --bind /run/passwd /etc/passwd
			cp "$1/scripts/run" /run/repo/scripts; ln -s "$1/examples" /run/repo; ln -s "$2" /run/repo/bin`, testbed.Repo(), testbed.Binary(t, "dea"))
		settings := filepath.Join(testbed.Folder(t, map[string]string{"dea.yml": "pool_size: 1"}), "dea.yml")
		cmd := exec.Command("nohup", "/run/repo/scripts/run", "--data", t.TempDir(), "--config", settings)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=/run/root", "SUDO_UID=4321"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		run := testbed.StartCommand(t, cmd)
		testbed.Must(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP))
		testbed.Eventually(t, func() error {
			if _, page, err := testbed.Fetch("http://hello.localhost:8080", ""); !strings.Contains(page, "Hello") {
				return fmt.Errorf("%q (%w)", page, err)
			}
			return nil
		})
		wantEqual(t, "the user's home", testbed.Shell(t, `cd /run/home/dev; find . -printf '%p %U:%G %m\n' | tail -n +2`),
			"./.config 4321:4321 700\n./.config/dea 4321:4321 700\n./.config/dea/client.json 4321:4321 600")
		testbed.Must(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
		wantEqual(t, "status after Ctrl-C", run.Wait(), 0)
		wantEqual(t, "rules left", testbed.Shell(t, "nft list ruleset"), "")
	})
}
