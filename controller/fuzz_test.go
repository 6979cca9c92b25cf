package controller

import (
	"net/url"
	"strings"
	"testing"

	"dea/internal/protocol"
)

// Ownership is decided by a route's text, so two spellings of one route must not both be taken.
func FuzzRoute(f *testing.F) {
	for _, seed := range []string{"Shop", "https://*.shop.test.:8080/a/b/", "API.apps.test", "*.test", "a.test/%2f//x"} {
		f.Add(seed)
	}
	c := &Controller{cfg: Config{Domain: "apps.test", RouterScheme: "http", RouterPort: 8080}}
	f.Fuzz(func(t *testing.T, text string) {
		route, err := c.parseRoute(text)
		if err != nil {
			return
		}
		if again, err := c.parseRoute(c.routeURL(route)); again != route || route != strings.ToLower(route) {
			t.Fatalf("%q is %q, whose URL is %q, %v", text, route, again, err)
		}
		address, err := url.Parse(c.routeURL(route))
		if err != nil || address.Hostname() == "api.apps.test" || address.RawQuery+address.Fragment != "" {
			t.Fatalf("%q has the URL %v, %v", text, address, err)
		}
		if err := (&protocol.Expectation{URIs: []string{route}}).Validate(); err != nil {
			t.Fatalf("a router would refuse %q: %v", route, err)
		}
	})
}
