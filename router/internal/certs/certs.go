// Package certs chooses the certificate for a TLS handshake: the operator's, reloaded when their files change, or
// one from an ACME authority.
//
// A Store is safe for concurrent use. ACME's account and certificates live in JetStream, shared by all routers, and
// survive a crash. A self-signed certificate is made anew at each start.
package certs

import (
	"context"
	"crypto/tls"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
)

const (
	reloadInterval    = time.Second
	challengeProtocol = "acme-tls/1"
)

// Config says where certificates come from.
type Config struct {
	CertFiles, KeyFiles []string
	Domain              string // of the self-signed certificate that stands in when there are no files
	ACME                *ACME  // nil if off
	Log                 *slog.Logger
}

// Store holds the certificates.
type Store struct {
	log       *slog.Logger
	pairs     []*pair
	authority *authority // nil without ACME
	byName    atomic.Pointer[map[string][]*tls.Certificate]
	fallback  atomic.Pointer[tls.Certificate] // for a name that nothing covers
}

// Open reads the operator's certificates.
func Open(cfg Config) (*Store, error) {
	s := &Store{log: cfg.Log}
	for i, certFile := range cfg.CertFiles {
		p := &pair{certFile: certFile, keyFile: cfg.KeyFiles[i]}
		if _, err := p.load(); err != nil {
			return nil, err
		}
		s.pairs = append(s.pairs, p)
	}
	s.index()
	if len(s.pairs) == 0 {
		cert, err := selfSigned(cfg.Domain)
		if err != nil {
			return nil, err
		}
		s.fallback.Store(cert)
	}
	if cfg.ACME != nil {
		var err error
		if s.authority, err = newAuthority(*cfg.ACME, cfg.Log); err != nil {
			return nil, err
		}
	} else if len(s.pairs) == 0 {
		s.log.Warn("HTTPS has only a self-signed certificate, which clients will not trust; give --tls-cert and --tls-key, or --acme-email")
	}
	return s, nil
}

// Close stops the work on ACME's certificates.
func (s *Store) Close() {
	if s.authority != nil {
		s.authority.orders.stop()
		s.authority.cache.Stop()
	}
}

// TLSConfig is for the listener.
func (s *Store) TLSConfig() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}, GetCertificate: s.choose}
	if s.authority != nil {
		config.NextProtos = append(config.NextProtos, challengeProtocol)
	}
	return config
}

// Run reloads certificates until ctx ends. A pair of files that does not load leaves the former one in use.
func (s *Store) Run(ctx context.Context) {
	tick := time.NewTicker(reloadInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for _, p := range s.pairs {
			changed, err := p.load()
			switch {
			case changed && err != nil:
				s.log.Warn("certificate not reloaded; the former one stays in use", "error", err)
			case changed:
				s.index()
				s.log.Info("certificate reloaded", "file", p.certFile, "expires", p.cert.Leaf.NotAfter)
			}
		}
	}
}

func (s *Store) index() {
	byName := map[string][]*tls.Certificate{}
	for _, p := range s.pairs {
		for _, name := range p.cert.Leaf.DNSNames {
			name = strings.ToLower(name)
			byName[name] = append(byName[name], p.cert)
		}
	}
	s.byName.Store(&byName)
	if len(s.pairs) > 0 {
		s.fallback.Store(s.pairs[0].cert)
	}
}

func (s *Store) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name, byName := strings.ToLower(hello.ServerName), *s.byName.Load()
	_, parent, _ := strings.Cut(name, ".")
	for _, candidates := range [][]*tls.Certificate{byName[name], byName["*."+parent]} {
		for _, cert := range candidates {
			if hello.SupportsCertificate(cert) == nil {
				return cert, nil
			}
		}
	}
	if s.authority != nil && name != "" {
		if cert := s.authority.certificate(hello, name); cert != nil {
			return cert, nil
		}
	}
	return s.fallback.Load(), nil
}
