package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// ACME says how to get certificates, each at the first handshake that needs it.
type ACME struct {
	Email, Directory string
	RootsFile        string // empty for the system's
	Store            *nats.Conn
	IsRegistered     func(host string) bool
	HTTP, HTTPS      *net.TCPAddr // the router's listeners, where challenges arrive; HTTP may be nil
	HandshakeTimeout time.Duration
}

type authority struct {
	ACME
	cache  *certmagic.Cache
	magic  *certmagic.Config
	issuer *certmagic.ACMEIssuer
	orders *orders
	keptUp sync.Map // the hosts whose certificate is being looked at, or just was
	// strangers limits the reads of the store for names without a route, which anyone can send.
	strangers *rate.Limiter
}

var errNotRegistered = errors.New("no route names this host")

func newAuthority(cfg ACME, log *slog.Logger) (*authority, error) {
	roots, err := readRoots(cfg.RootsFile)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(cfg.Store)
	if err != nil {
		return nil, err
	}
	a, logger := &authority{ACME: cfg, strangers: rate.NewLimiter(50, 500)}, warningsTo(log)
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return a.magic, nil },
		Logger:           logger,
	})
	a.magic = certmagic.New(a.cache, certmagic.Config{
		Storage:             &storage{js: js, lease: lockLease},
		DisableStorageCheck: true, // taking the lock proves as much, and leaves no key behind for each attempt
		OnDemand:            &certmagic.OnDemandConfig{DecisionFunc: a.decide},
		Logger:              logger,
		OnEvent: func(_ context.Context, event string, data map[string]any) error {
			if event == "cert_obtained" {
				log.Info("certificate obtained", "host", data["identifier"], "renewal", data["renewal"])
			}
			return nil
		},
	})
	// certmagic opens a challenge's port itself unless it finds it taken, so it is told of the router's own. It knows
	// one host for both, and an HTTP port on another address, such as loopback, is unlikely to be the public one.
	template := certmagic.ACMEIssuer{
		CA: cfg.Directory, Email: cfg.Email, Agreed: true, TrustedRoots: roots, Logger: logger,
		ListenHost: cfg.HTTPS.IP.String(), AltTLSALPNPort: cfg.HTTPS.Port, DisableHTTPChallenge: true,
	}
	if cfg.HTTP != nil && (cfg.HTTP.IP.IsUnspecified() || cfg.HTTP.IP.Equal(cfg.HTTPS.IP)) {
		template.AltHTTPPort, template.DisableHTTPChallenge = cfg.HTTP.Port, false
	}
	a.issuer = certmagic.NewACMEIssuer(a.magic, template)
	a.magic.Issuers = []certmagic.Issuer{a.issuer}
	a.orders = newOrders(a.obtain, log)
	return a, nil
}

func readRoots(file string) (*x509.CertPool, error) {
	if file == "" {
		return nil, nil
	}
	text, err := readPEM(file)
	if err != nil {
		return nil, fmt.Errorf("%w: check --acme-roots", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate: check --acme-roots", file)
	}
	return roots, nil
}

// warningsTo passes certmagic's warnings and errors on, ten of a kind a minute, since any client can cause some.
func warningsTo(log *slog.Logger) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", ConsoleSeparator: " "})
	writer := slog.NewLogLogger(log.With("part", "acme").Handler(), slog.LevelWarn).Writer()
	core := zapcore.NewCore(encoder, zapcore.AddSync(writer), zapcore.WarnLevel)
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Minute, 10, 0))
}

// decide keeps strangers from spending the account's rate limits on names of their choice.
func (a *authority) decide(ctx context.Context, host string) error {
	if !a.IsRegistered(host) {
		return errNotRegistered
	}
	return a.issuer.PreCheck(ctx, []string{host}, false)
}

// ServeChallenge answers a request if it is an ACME challenge that any router is waiting for.
func (s *Store) ServeChallenge(w http.ResponseWriter, r *http.Request, host string) (served bool) {
	a := s.authority
	return a != nil && certmagic.LooksLikeHTTPChallenge(r) && a.IsRegistered(host) && a.issuer.HandleHTTPChallenge(w, r)
}
