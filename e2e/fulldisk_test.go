package e2e

import (
	"errors"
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
		wantRefusal(t, p.Try("route", "add", "shop", "full"), 1, "disk is nearly full")
		wantRefusal(t, p.Try("push", "shop", "-p", controllerShop(t, "2")), 1, "disk is nearly full")
		controllerExpectVersion(t, "1")

		empty()
		p.Dea("route", "add", "shop", "after")
		wantEqual(t, "instances", controllerInstanceIDs(t, p), instances)
		testbed.Eventually(t, func() error { // the node takes work again after its next check
			if outcome := p.Try("push", "shop", "-p", controllerShop(t, "2")); outcome.Status != 0 {
				return errors.New(outcome.Stderr)
			}
			return nil
		})
		wantEqual(t, "the version at the first route", testbed.Page(t, "http://before.localhost:8080", "cat version"), "2")
	})
}
