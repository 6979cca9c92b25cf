package e2e

import (
	"fmt"
	"net/http"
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
