// Package router routes HTTP to the endpoints that register over NATS, as Cloud Foundry's gorouter does. net/http
// faces the clients; internal/socket lies beneath it, internal/backend talks to the apps, internal/table holds the
// routes, and internal/certs the certificates. docs/router.md is the manual.
//
// A Router's methods are safe for concurrent use. Routes live in memory, and registrants send them again when a
// router starts. Only certificates from ACME survive a crash, in JetStream.
package router

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"dea/internal/listen"
	"dea/internal/protocol"
	"dea/router/internal/backend"
	"dea/router/internal/certs"
	"dea/router/internal/socket"
	"dea/router/internal/table"
)

// stopGrace is what requests under way get when the router is stopped without a drain.
const stopGrace = 5 * time.Second

// Router is one router.
type Router struct {
	cfg       Config
	log       *slog.Logger
	table     *table.Table
	metrics   *metrics
	waker     *waker
	accessLog *accessLog   // nil if off
	certs     *certs.Store // nil without HTTPS

	plain, secure, status net.Listener // nil if off

	failureLog rate.Sometimes // a dead app under load must not flood the log
	warmUntil  time.Time
	busyAbove  int64 // requests in flight
	inFlight   atomic.Int64
	draining   atomic.Bool
	drain      chan struct{}
}

// New binds the ports and reads the certificates. Run releases them.
func New(cfg Config) (_ *Router, err error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	rt := &Router{cfg: cfg, log: cfg.Log, table: table.New(cfg.StaleAfter), drain: make(chan struct{})}
	rt.busyAbove = 4 * int64(runtime.GOMAXPROCS(0))
	rt.metrics = newMetrics(rt)
	rt.failureLog.Interval = 100 * time.Millisecond
	defer func() {
		if err != nil {
			rt.release()
		}
	}()
	if cfg.HTTP != "" {
		if rt.plain, err = listenForClients(cfg.HTTP, "--http", cfg.ClientTimeout); err != nil {
			return nil, err
		}
	}
	if cfg.HTTPS != "" {
		if rt.secure, err = listenForClients(cfg.HTTPS, "--https", cfg.ClientTimeout); err != nil {
			return nil, err
		}
		if rt.certs, err = certs.Open(rt.certsConfig()); err != nil {
			return nil, err
		}
	}
	if cfg.Status != "" {
		if rt.status, err = listen.TCP(cfg.Status, "--status"); err != nil {
			return nil, err
		}
	}
	if cfg.AccessLog != "" {
		if rt.accessLog, err = openAccessLog(cfg.AccessLog, rt.log); err != nil {
			return nil, err
		}
	}
	return rt, nil
}

func (rt *Router) certsConfig() certs.Config {
	cfg := rt.cfg
	config := certs.Config{CertFiles: cfg.CertFiles, KeyFiles: cfg.KeyFiles, Domain: cfg.Domain, Log: rt.log}
	if cfg.ACMEEmail != "" {
		config.ACME = &certs.ACME{
			Email: cfg.ACMEEmail, Directory: cfg.ACMEDirectory, RootsFile: cfg.ACMERoots,
			Store: cmp.Or(cfg.Store, cfg.Bus).Conn, IsRegistered: rt.table.HasHost,
			HTTP: rt.HTTPAddr(), HTTPS: rt.HTTPSAddr(), HandshakeTimeout: cfg.HeaderTimeout,
		}
	}
	return config
}

// HTTPAddr is the bound address, or nil.
func (rt *Router) HTTPAddr() *net.TCPAddr { return addrOf(rt.plain) }

// HTTPSAddr is the bound address, or nil.
func (rt *Router) HTTPSAddr() *net.TCPAddr { return addrOf(rt.secure) }

// StatusAddr is the bound address, or nil.
func (rt *Router) StatusAddr() *net.TCPAddr { return addrOf(rt.status) }

func addrOf(listener net.Listener) *net.TCPAddr {
	if listener == nil {
		return nil
	}
	return listener.Addr().(*net.TCPAddr)
}

// Drain turns /health to 503, serves on for DrainWait, and then makes Run return once its requests are done.
func (rt *Router) Drain() {
	if !rt.draining.Swap(true) {
		close(rt.drain)
	}
}

// Run serves until ctx ends or a drain is over. It calls ready once a registration would be heard.
func (rt *Router) Run(ctx context.Context, ready func()) error {
	defer rt.release()
	// Routes, certificates and logs are kept up until the last request is done.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stopBackground()

	registry, err := subscribe(rt)
	if err != nil {
		return err
	}
	workers.Go(func() { registry.run(background) })
	if rt.certs != nil {
		workers.Go(func() { rt.certs.Run(background) })
	}
	if rt.accessLog != nil {
		workers.Go(func() { rt.accessLog.run(background) })
	}

	rt.warmUntil = time.Now().Add(warmUp)
	requests, cutRequests := context.WithCancel(background)
	rt.waker = &waker{Router: rt, ctx: requests, byApp: map[protocol.AppID]*waking{}}
	defer rt.waker.asking.Wait()
	defer cutRequests()
	traffic, status := rt.newServer(requests, http.HandlerFunc(rt.serve)), rt.newServer(background, rt.statusHandler())
	traffic.ConnContext = socket.WithClient
	defer status.Close()
	failed := make(chan error, 3)
	serve := func(server *http.Server, listener net.Listener) {
		workers.Go(func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				failed <- fmt.Errorf("serve %s: %w", listener.Addr(), err)
			}
		})
	}
	if rt.plain != nil {
		serve(traffic, clientListener{rt.plain, socket.Pauses{AfterAnswer: rt.yieldIfBusy}})
	}
	if rt.secure != nil {
		pauses := socket.Pauses{AfterAnswer: rt.yieldIfBusy, BeforeWrite: rt.yieldIfBusy}
		serve(traffic, tls.NewListener(clientListener{rt.secure, pauses}, rt.certs.TLSConfig()))
	}
	if rt.status != nil {
		serve(status, rt.status)
	}
	ready()

	select {
	case err = <-failed:
	case <-ctx.Done():
	case <-rt.drain:
		rt.log.Info("draining", "wait", rt.cfg.DrainWait)
		select {
		case <-time.After(rt.cfg.DrainWait):
			rt.finishRequests(ctx, traffic, rt.cfg.DrainTimeout)
		case <-ctx.Done():
		}
	}
	if !rt.draining.Swap(true) || ctx.Err() != nil {
		rt.finishRequests(background, traffic, stopGrace)
	}
	cutRequests()
	traffic.Close()
	rt.awaitIdle(background)
	return err
}

func (rt *Router) newServer(ctx context.Context, handler http.Handler) *http.Server {
	server := &http.Server{
		Handler:                      handler,
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout:            rt.cfg.HeaderTimeout,
		IdleTimeout:                  rt.cfg.IdleTimeout,
		MaxHeaderBytes:               backend.MaxHeadSize,
		DisableGeneralOptionsHandler: true,
		Protocols:                    new(http.Protocols),
		// These are failed handshakes and the like, which anyone on the internet can cause.
		ErrorLog: slog.NewLogLogger(rt.log.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server
}

// finishRequests closes the listeners and idle connections, and waits for the rest, WebSockets among them.
func (rt *Router) finishRequests(ctx context.Context, server *http.Server, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if server.Shutdown(ctx) == nil {
		rt.awaitIdle(ctx)
	}
}

func (rt *Router) awaitIdle(ctx context.Context) {
	for rt.inFlight.Load() > 0 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

func (rt *Router) release() {
	for _, listener := range []net.Listener{rt.plain, rt.secure, rt.status} {
		if listener != nil {
			listener.Close()
		}
	}
	if rt.certs != nil {
		rt.certs.Close()
	}
	rt.table.Close()
}
