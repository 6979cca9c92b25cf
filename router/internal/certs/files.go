package certs

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"slices"
	"time"
)

// pair is a certificate's two files.
type pair struct {
	certFile, keyFile string
	seen              [sha256.Size]byte
	cert              *tls.Certificate
}

// load compares contents, since a swapped symlink or a restored copy need not change a file's time.
func (p *pair) load() (changed bool, err error) {
	certPEM, certErr := readPEM(p.certFile)
	keyPEM, keyErr := readPEM(p.keyFile)
	seen := sha256.Sum256(slices.Concat(certPEM, keyPEM))
	if seen == p.seen {
		return false, nil
	}
	p.seen = seen
	if err := cmp.Or(certErr, keyErr); err != nil {
		return true, fmt.Errorf("%w: check --tls-cert and --tls-key", err)
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return true, fmt.Errorf("load %s and %s: %w; they must be a PEM certificate chain and its unencrypted key", p.certFile, p.keyFile, err)
	}
	p.cert = &cert
	return true, nil
}

// readPEM drops a byte order mark, behind which encoding/pem would skip the first block.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\uFEFF")), err
}

func selfSigned(domain string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "dea router, self-signed"},
		DNSNames:    []string{domain, "*." + domain},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(2, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", domain, err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}
