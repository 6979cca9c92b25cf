package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/netip"
	"time"
)

const (
	authorityYears = 30
	// clockError is how far behind the first machine's clock another's may be.
	clockError = 365 * 24 * time.Hour
)

// Authority vouches for a cluster's controllers. Only they have its key, and only they have certificates.
type Authority struct {
	Certificate []byte `json:"certificate"`   // DER
	Key         []byte `json:"key,omitempty"` // SEC 1
}

func newAuthority() (Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "dea cluster"}, NotBefore: time.Now().Add(-clockError), NotAfter: time.Now().AddDate(authorityYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	var a Authority
	if a.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err == nil {
		a.Key, err = x509.MarshalECPrivateKey(key)
	}
	return a, err
}

func (a Authority) pin() string { return digest(string(a.Certificate)) }

// PEM is the certificate as clients take it.
func (a Authority) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Certificate}))
}

// trust is for a connection to a controller.
func (a Authority) trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(a.PEM()))
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}
}

// issue makes a controller's certificate. Its key is new at each start, and never leaves memory.
func (a Authority) issue(address netip.Addr) (*tls.Config, error) {
	parent, err := x509.ParseCertificate(a.Certificate)
	if err != nil {
		return nil, err
	}
	signer, err := x509.ParseECPrivateKey(a.Key)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	own, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "dea controller"}, IPAddresses: []net.IP{address.AsSlice()}, NotBefore: parent.NotBefore, NotAfter: parent.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, parent, key.Public(), signer)
	config := a.trust()
	// The authority's certificate goes along, for a machine that so far has only its pin.
	config.Certificates = []tls.Certificate{{Certificate: [][]byte{own, a.Certificate}, PrivateKey: key}}
	return config, err
}
