package api

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"

	"dea/internal/failover"
)

// spare sends what is meant for the API to another controller, over TLS, when the API's own address does not answer.
// Only a connection is tried again, never a request.
type spare struct {
	host       string
	api, other http.RoundTripper
}

func withSpares(transport *http.Transport, base *url.URL, controllers []string) http.RoundTripper {
	if len(controllers) == 0 {
		return transport
	}
	api, dialer := transport.Clone(), &failover.Dialer{TLS: transport.TLSClientConfig.Clone()}
	api.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := transport.DialContext(ctx, network, address)
		if err != nil && address == base.Host { // and not a proxy's
			if other, otherErr := dialer.Dial(ctx, controllers); otherErr == nil {
				return other, nil
			}
		}
		return conn, err
	}
	api.DialTLSContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		addrs := []string{address}
		if address == net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), "443")) {
			addrs = append(addrs, controllers...)
		}
		return dialer.Dial(ctx, addrs)
	}
	return spare{base.Host, api, transport}
}

func (s spare) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Host == s.host {
		return s.api.RoundTrip(request)
	}
	return s.other.RoundTrip(request)
}
