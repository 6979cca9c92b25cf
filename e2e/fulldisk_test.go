package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"dea/internal/testbed"
)

func TestAPlatformMendsItselfAfterAFullDisk(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "pool_size: 0\nresources: {disk_mb: 8192}")
		p.End(syscall.SIGTERM)
		testbed.OwnDisk(t, p.DataDir)
		p.Boot()
		defer p.End(syscall.SIGTERM)
		p.Dea("push", "shop", "-p", controllerShop(t, "1"), "-m", "64M")
		p.Dea("route", "add", "shop", "before")
		instances := controllerInstanceIDs(t, p)

		empty := testbed.FillDisk(t, p.DataDir)
		refusal := testbed.Outcome{}
		for i := 0; refusal.Status == 0; i++ { // the store's last block has some room
			refusal = p.Try("route", "add", "shop", fmt.Sprint("full", i))
		}
		if !strings.Contains(refusal.Stderr, "disk") {
			t.Errorf("the refusal does not name the disk: %s", refusal.Stderr)
		}
		controllerExpectVersion(t, "1")

		empty()
		testbed.Eventually(t, func() error {
			if outcome := p.Try("route", "add", "shop", "after"); outcome.Status != 0 {
				return fmt.Errorf("%s", outcome.Stderr)
			}
			return nil
		})
		wantEqual(t, "instances", controllerInstanceIDs(t, p), instances)
		p.Dea("push", "shop", "-p", controllerShop(t, "2"))
		wantEqual(t, "the version at the first route", testbed.Page(t, "http://before.localhost:8080", "cat version"), "2")
	})
}
