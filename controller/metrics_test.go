package controller

import "testing"

func TestAStandbyServesItsOwnMetrics(t *testing.T) {
	p := newPlatform(t)
	_, body := p.ask("GET /metrics", "Bearer "+testToken)
	contains(t, body, "\ndea_controller_leading 1\n")
	p.startController()
	_, body = p.ask("GET /metrics", "Bearer "+testToken)
	contains(t, body, "\ndea_controller_leading 0\n")
	status, _ := p.ask("GET /metrics", "Bearer wrong")
	equal(t, status, 401)
}
