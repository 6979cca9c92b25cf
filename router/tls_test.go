package router

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func (r *rig) certificateFor(name string) *x509.Certificate {
	r.t.Helper()
	c, err := tls.Dial("tcp", r.HTTPSAddr().String(), &tls.Config{ServerName: name, InsecureSkipVerify: true})
	testbed.Must(r.t, err)
	defer c.Close()
	return c.ConnectionState().PeerCertificates[0]
}

func TestOperatorsCertificates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certFiles := []string{filepath.Join(dir, "any.crt"), filepath.Join(dir, "shop.crt")}
	keyFiles := []string{filepath.Join(dir, "any.key"), filepath.Join(dir, "shop.key")}
	wildcard := testbed.WriteCertificate(t, certFiles[0], keyFiles[0], "*.apps.test")
	exact := testbed.WriteCertificate(t, certFiles[1], keyFiles[1], "shop.apps.test")
	text, err := os.ReadFile(certFiles[1])
	testbed.Must(t, err)
	testbed.Must(t, os.WriteFile(certFiles[1], append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...), 0o600))
	r := startRig(t, func(c *Config) { c.HTTPS, c.CertFiles, c.KeyFiles = "127.0.0.1:0", certFiles, keyFiles })
	want(t, r.certificateFor("SHOP.apps.test").Equal(exact), true)
	want(t, r.certificateFor("blog.apps.test").Equal(wildcard), true)
	want(t, r.certificateFor("").Equal(wildcard), true)

	large := strings.Repeat("x", 1<<20)
	r.register(startApp(t, func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(large)))
		w.Header().Set("Scheme", request.Header.Get("X-Forwarded-Proto"))
		fmt.Fprint(w, large)
	}), "shop.apps.test")
	roots := x509.NewCertPool()
	roots.AddCert(exact)
	for http2, proto := range map[bool]string{false: "HTTP/1.1", true: "HTTP/2.0"} {
		client := &http.Client{Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2, DisableKeepAlives: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				return net.Dial("tcp", r.HTTPSAddr().String())
			},
		}}
		a, err := fetch(client, http.MethodGet, "https://shop.apps.test", nil)
		testbed.Must(t, err)
		want(t, fmt.Sprint(a.Proto, " ", a.Header.Get("Scheme"), " ", a.body == large), proto+" https true")
	}

	testbed.Must(t, os.WriteFile(keyFiles[1], []byte("half written"), 0o600))
	testbed.Eventually(t, func() error { return differs(strings.Contains(r.logs.String(), "certificate not reloaded"), true) })
	want(t, r.certificateFor("shop.apps.test").Equal(exact), true)
	renewed := testbed.WriteCertificate(t, certFiles[1], keyFiles[1], "shop.apps.test")
	testbed.Eventually(t, func() error { return differs(r.certificateFor("shop.apps.test").Equal(renewed), true) })
}

func TestHTTPSWithoutCertificatesSignsItsOwn(t *testing.T) {
	t.Parallel()
	r := startRig(t, func(c *Config) { c.HTTPS, c.Domain = "127.0.0.1:0", "apps.test" })
	testbed.Must(t, r.certificateFor("shop.apps.test").VerifyHostname("shop.apps.test"))
	want(t, strings.Contains(r.logs.String(), "self-signed"), true)
}
