package certs

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"

	"dea/internal/testbed"
)

const shop = "shop.example.test"

// watchedStorage counts reads, and never says whether a key exists until it is closed.
type watchedStorage struct {
	certmagic.FileStorage
	loads  atomic.Int32
	asked  chan struct{}
	closed <-chan struct{}
}

func (s *watchedStorage) Load(ctx context.Context, key string) ([]byte, error) {
	s.loads.Add(1)
	return s.FileStorage.Load(ctx, key)
}

func (s *watchedStorage) Exists(context.Context, string) bool {
	s.asked <- struct{}{}
	<-s.closed
	return false
}

func (*watchedStorage) Lock(context.Context, string) error { return errors.New("the store is away") }

type lineCounter struct{ atomic.Int32 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(1)
	return len(p), nil
}

// openForShop has a route for shop alone, and an authority that is never asked.
func openForShop(t *testing.T) (*Store, *watchedStorage, *lineCounter) {
	logged := new(lineCounter)
	s, err := Open(Config{Domain: "localhost", Log: slog.New(slog.NewTextHandler(logged, nil)), ACME: &ACME{
		Email: "me@example.test", Directory: "https://127.0.0.1:1/directory", Store: testbed.Connect(t, testbed.NATS(t)).Conn,
		IsRegistered: func(host string) bool { return host == shop },
		HTTPS:        &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}, HandshakeTimeout: testbed.Patience,
	}})
	testbed.Must(t, err)
	t.Cleanup(s.Close)
	files := &watchedStorage{FileStorage: certmagic.FileStorage{Path: t.TempDir()}, asked: make(chan struct{}, 100), closed: t.Context().Done()}
	s.authority.magic.Storage = files
	return s, files, logged
}

// shake returns the first name of the certificate that a client gets.
func shake(t *testing.T, s *Store, host, protocol string) string {
	t.Helper()
	near, far := net.Pipe()
	defer near.Close()
	defer far.Close()
	go func() { _ = tls.Server(far, s.TLSConfig()).Handshake() }()
	// In TLS 1.2 the sides take turns, as a pipe without a buffer needs.
	client := tls.Client(near, &tls.Config{ServerName: host, NextProtos: []string{protocol}, InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
	testbed.Must(t, errors.Join(near.SetDeadline(time.Now().Add(testbed.Patience)), client.Handshake()))
	return client.ConnectionState().PeerCertificates[0].DNSNames[0]
}

func TestACertificateThatIsDueIsServedWhileTheStoreIsSilent(t *testing.T) {
	t.Parallel()
	s, files, _ := openForShop(t)
	pair, err := selfSigned(shop)
	testbed.Must(t, err)
	own, err := x509.ParseCertificate(pair.Certificate[0])
	testbed.Must(t, err)
	own.NotBefore, own.NotAfter = time.Now().AddDate(0, 0, -80), time.Now().AddDate(0, 0, 10)
	due, err := x509.CreateCertificate(rand.Reader, own, own, own.PublicKey, pair.PrivateKey)
	testbed.Must(t, err)
	key, err := certmagic.PEMEncodePrivateKey(pair.PrivateKey)
	testbed.Must(t, err)
	issuer, paths := s.authority.issuer.IssuerKey(), certmagic.StorageKeys
	testbed.Must(t, errors.Join(
		files.Store(t.Context(), paths.SiteCert(issuer, shop), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: due})),
		files.Store(t.Context(), paths.SitePrivateKey(issuer, shop), key),
		files.Store(t.Context(), paths.SiteMeta(issuer, shop), []byte("{}")),
	))

	for i := range 5 {
		if name := shake(t, s, shop, "h2"); name != shop {
			t.Fatalf("handshake %d got the certificate of %s", i, name)
		}
	}
	select {
	case <-files.asked:
	case <-time.After(testbed.Patience):
		t.Fatal("no renewal began")
	}
	if more := len(files.asked); more > 0 {
		t.Errorf("%d more renewals began", more)
	}
}

func TestMadeUpChallengesCostLittle(t *testing.T) {
	t.Parallel()
	s, files, logged := openForShop(t)
	shake(t, s, "stranger.example.test", challengeProtocol)
	if loads := files.loads.Load(); loads != 0 {
		t.Errorf("a name without a route cost %d reads of the store", loads)
	}
	const challenges = 50
	for range challenges {
		shake(t, s, shop, challengeProtocol)
	}
	if lines := logged.Load(); lines == 0 || lines >= challenges {
		t.Errorf("%d challenges logged %d lines", challenges, lines)
	}
}
