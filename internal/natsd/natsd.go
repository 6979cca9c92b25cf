// Package natsd is the NATS server inside dea up. The bus and the store are separate accounts, so that nothing on the
// bus can reach the store, not even by naming a key as its reply address. Every write to the store is synced before
// it is acknowledged. In a cluster, clients come through a Door, which outlasts the Server behind it.
// Everything is safe for concurrent use.
package natsd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/listen"
)

// Account is one of the server's two, and the name of its user.
type Account string

// The names are part of the store's path on disk.
const (
	Bus   Account = "bus"   // the DEA's protocol
	Store Account = "store" // JetStream, for controllers
)

// Options has no field that turns JetStream on for one account.
const accounts = `accounts: {bus: {}, store: {jetstream: enabled}}`

const (
	// maxPending holds the heartbeats of a large cluster that all answer at once; past it, the server cuts a client off.
	maxPending = 256 << 20
	// maxStore is no limit: the controller keeps the disk from filling. The default is 3/4 of what the store has and could
	// take at the start. After a start on a full disk it would be over that for good, and refuse even a delete.
	maxStore = 1 << 60
	// compactInterval is how soon removed blobs give back their disk: the periodic sync is also what compacts.
	compactInterval = 10 * time.Second
	startLimit      = time.Minute
)

// Config needs all but Admit and Routes.
type Config struct {
	Addr          string // host:port; port 0 takes a free one
	Dir           string
	BusPassword   string
	StorePassword string

	Admit  Admit   // lets in users other than the two accounts' own
	Routes *Routes // makes it one server of a cluster. A store made without them would be deleted
}

// Routes is how the servers of a cluster reach each other.
type Routes struct {
	Name   string // of this server: the name under which the others count its replicas
	Listen netip.AddrPort
	All    []netip.AddrPort // Listen among them
	TLS    *tls.Config      // for both ends of a route
}

// A peer that leaves this many pings unanswered is gone. Until then, requests are still sent its way.
const routePing, routePingsLost = time.Second, 3

func (r *Routes) configure(options *server.Options) {
	options.ServerName = r.Name
	options.ReconnectErrorReports = server.DEFAULT_CONNECT_ERROR_REPORTS // a peer that is down is logged hourly, not at each try
	options.Cluster = server.ClusterOpts{
		Name: "dea", Host: r.Listen.Addr().String(), Port: int(r.Listen.Port()), TLSConfig: r.TLS, TLSTimeout: handshakeLimit.Seconds(),
		NoAdvertise: true, PingInterval: routePing, MaxPingsOut: routePingsLost,
	}
	for _, peer := range r.All {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: peer.String()})
	}
}

// Server runs from Start until Close, so that it outlasts the goodbyes of the parts that use it.
type Server struct {
	nats      atomic.Pointer[server.Server]
	addr      net.TCPAddr
	passwords map[Account]string
	admit     Admit

	stop     context.CancelFunc
	reviving sync.WaitGroup
}

// Start returns once the store is recovered and the port is open.
func Start(cfg Config, log *slog.Logger) (*Server, error) {
	if cfg.Dir == "" || cfg.BusPassword == "" || cfg.StorePassword == "" {
		return nil, errors.New("NATS needs a folder and both passwords")
	}
	// The server takes no listener. Trying the port first gives the usual message when it is busy.
	probe, err := listen.TCP(cfg.Addr, "--nats")
	if err != nil {
		return nil, err
	}
	addr := probe.Addr().(*net.TCPAddr)
	probe.Close()

	s := &Server{passwords: map[Account]string{Bus: cfg.BusPassword, Store: cfg.StorePassword}, admit: cfg.Admit, addr: *addr}
	wedged, err := s.boot(cfg, log)
	if err != nil {
		return nil, err
	}
	s.addr = *s.nats.Load().Addr().(*net.TCPAddr)
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.reviving.Go(func() { s.revive(ctx, cfg, wedged, log) })
	return s, nil
}

// boot starts a server in place of the last. The channel closes if its store stops taking writes.
func (s *Server) boot(cfg Config, log *slog.Logger) (wedged <-chan struct{}, _ error) {
	options := &server.Options{}
	if err := options.ProcessConfigString(accounts); err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	options.CustomClientAuthentication = authenticator{s}
	if cfg.Routes != nil {
		cfg.Routes.configure(options)
	}
	options.Host, options.Port = s.addr.IP.String(), s.addr.Port
	options.JetStream, options.StoreDir, options.SyncAlways = true, cfg.Dir, true
	options.SyncInterval, options.JetStreamMaxStore = compactInterval, maxStore
	options.MaxPending = maxPending
	options.NoSigs = true
	started, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	s.nats.Store(started)
	failed := make(chan struct{})
	logger := &logger{
		log: log, secrets: strings.NewReplacer(cfg.BusPassword, "***", cfg.StorePassword, "***"), wedge: sync.OnceFunc(func() { close(failed) }),
	}
	started.SetLogger(logger, false, false)
	started.Start()
	if logger.fatal.Load() == nil && started.ReadyForConnections(startLimit) {
		return failed, nil
	}
	s.shutDown()
	if cause := logger.fatal.Load(); cause != nil {
		return nil, fmt.Errorf("start NATS: %s", *cause)
	}
	return nil, fmt.Errorf("NATS did not start within %s", startLimit)
}

// Connect opens a connection that needs no socket.
func (s *Server) Connect(account Account, name string, log *slog.Logger) (*bus.Bus, error) {
	return bus.Connect(nil, name, log, nats.InProcessServer(s), nats.UserInfo(string(account), s.passwords[account]))
}

// InProcessConn is a connection with no socket, to the server that runs now.
func (s *Server) InProcessConn() (net.Conn, error) { return s.nats.Load().InProcessConn() }

// Access is for another process on this machine.
func (s *Server) Access(account Account) bus.Access { return bus.Access{URL: s.URL(account)} }

// URL holds the account's credentials.
func (s *Server) URL(account Account) string {
	addr := s.addr
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	return account.URL(addr.String(), s.passwords[account])
}

// URL is how the account's own user reaches a server.
func (a Account) URL(addr, password string) string {
	return (&url.URL{Scheme: "nats", User: url.UserPassword(string(a), password), Host: addr}).String()
}

// Close returns when the store is closed.
func (s *Server) Close() {
	s.stop()
	s.reviving.Wait()
	s.shutDown()
}

func (s *Server) shutDown() {
	s.nats.Load().Shutdown()
	s.nats.Load().WaitForShutdown()
}

// logger passes on what an operator must see.
type logger struct {
	log     *slog.Logger
	secrets *strings.Replacer
	fatal   atomic.Pointer[string]
	wedge   func()
}

func (l *logger) text(format string, args []any) string {
	// A parser error quotes what the client sent, which may be part of a password.
	text, _, _ := strings.Cut(fmt.Sprintf(format, args...), "proto=")
	return l.secrets.Replace(text)
}

func (l *logger) Fatalf(format string, args ...any) {
	text := l.text(format, args)
	l.fatal.CompareAndSwap(nil, &text)
	l.log.Error("NATS server failed", "error", text)
}

func (l *logger) Errorf(format string, args ...any) {
	l.log.Error("NATS server", "error", l.text(format, args))
	if lastingFailure.MatchString(format) {
		l.wedge()
	}
}

func (l *logger) Warnf(format string, args ...any) {
	l.log.Warn("NATS server", "warning", l.text(format, args))
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}
