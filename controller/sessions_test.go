package controller

import (
	"net/http"
	"testing"
)

// Placing a one-off container takes room on a node. One that cannot fit shows whether that was tried.
func TestASessionsPlainGetPlacesNothing(t *testing.T) {
	p := newPlatform(t)
	p.push("shop", procfile("web: serve"))
	status, _ := p.ask("GET /v1/apps/shop/run?memory_mb=1000000", "Bearer "+p.pass(sessionsPattern, testToken))
	equal(t, status, http.StatusUpgradeRequired)
}
