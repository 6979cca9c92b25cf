package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"dea/internal/protocol"
)

// Mirror is a private HTTPS server on loopback. A build can use it only with its certificate and its egress rule.
type Mirror struct {
	*http.ServeMux
	URL         string // as a container reaches it
	Certificate []byte // PEM
	Egress      protocol.EgressRule
}

// NewMirror serves for the length of the test.
func NewMirror(t testing.TB) *Mirror {
	t.Helper()
	const host = "host.dea.internal"
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)

	mux := http.NewServeMux()
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections() // a killed container closes none of its own
		server.Close()
	})
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	Must(t, err)
	return &Mirror{
		ServeMux:    mux,
		URL:         "https://" + host + ":" + port,
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		Egress:      protocol.EgressRule{Protocol: "tcp", Destination: "127.0.0.1", Ports: port},
	}
}
