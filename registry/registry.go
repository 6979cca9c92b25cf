// Package registry is a service registry that Eureka's clients can use, and that lists the platform's own instances.
// Registrations are kept in JetStream and survive a crash; renewals do not, so a restart begins every lease anew.
// docs/registry.md is its manual.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/bus"
	"dea/internal/endpoints"
	"dea/internal/listen"
	"dea/internal/protocol"
	"dea/registry/client"
	"dea/registry/internal/replica"
	"dea/registry/internal/table"
)

const (
	// User goes with Config.Password.
	User = "eureka"
	// DefaultPreserveFor is the usual Config.PreserveFor.
	DefaultPreserveFor = 15 * time.Minute

	// warmUpLimit is the time in which every live client has registered again, even if the store is lost.
	warmUpLimit   = 5 * time.Minute
	shutdownLimit = 2 * time.Second
)

// Config needs Addr, Store, Log, and a Password or NoAuth.
type Config struct {
	Addr        string
	AddrSetting string // the flag that chose Addr, for errors
	Certificate *tls.Certificate

	Password string
	NoAuth   bool // callers without credentials may do what User may

	PreserveFor time.Duration       // the longest that self-preservation lasts; 0 turns it off
	Regions     map[string][]string // remote regions' service URLs, by name

	Store *bus.Bus // an account with JetStream, which registries that are to agree share
	Bus   *bus.Bus // the agents'; with nil, no platform's instances are listed
	Log   *slog.Logger
}

// Registry is one server.
type Registry struct {
	cfg      Config
	listener net.Listener
	table    *table.Table
	replica  *replica.Replica
	regions  map[string]*region
	gate     *gate
	metrics  registryMetrics
	began    time.Time
	warm     atomic.Bool
}

// New opens the port.
func New(cfg Config) (*Registry, error) {
	if cfg.Password == "" && !cfg.NoAuth {
		return nil, errors.New("the registry needs a password")
	}
	r := &Registry{cfg: cfg, began: time.Now(), regions: map[string]*region{}}
	var err error
	if r.replica, r.table, err = replica.New(cfg.Store, cfg.PreserveFor, cfg.Log); err != nil {
		return nil, err
	}
	r.gate, r.metrics = newGate(cfg, r.table), newMetrics(r)
	for name, urls := range cfg.Regions {
		if err := r.addRegion(name, urls); err != nil {
			return nil, fmt.Errorf("region %s: %w", name, err)
		}
	}
	if r.listener, err = listen.TCP(cfg.Addr, cfg.AddrSetting); err != nil {
		return nil, err
	}
	if cfg.Certificate != nil {
		r.listener = tls.NewListener(r.listener, &tls.Config{Certificates: []tls.Certificate{*cfg.Certificate}})
	}
	return r, nil
}

// Addr is where it listens.
func (r *Registry) Addr() *net.TCPAddr { return r.listener.Addr().(*net.TCPAddr) }

// URL is the service URL on this host, without credentials.
func (r *Registry) URL() string {
	addr, scheme := *r.Addr(), "http"
	if addr.IP.IsUnspecified() {
		addr.IP = net.IPv4(127, 0, 0, 1)
	}
	if r.cfg.Certificate != nil {
		scheme = "https"
	}
	return scheme + "://" + addr.String() + "/eureka/"
}

// Run takes writes at once, and calls ready when it also serves listings: once it has what the store and the agents know.
func (r *Registry) Run(ctx context.Context, ready func()) error {
	server := &http.Server{
		Handler: http.HandlerFunc(r.serve), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(r.cfg.Log.Handler(), slog.LevelWarn),
	}
	// The work outlasts the last request, so that what was acknowledged gets stored.
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	group, working := errgroup.WithContext(working)
	group.Go(func() error {
		if err := server.Serve(r.listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve the registry: %w", err)
		}
		return nil
	})

	var cold atomic.Int32
	warmed := func() {
		if cold.Add(-1) == 0 {
			r.warm.Store(true)
			ready()
		}
	}
	cold.Store(1)
	if r.cfg.Bus != nil {
		cold.Add(1)
		group.Go(func() error { return endpoints.Follow(working, r.cfg.Bus, r.setEndpoint, warmed) })
	}
	group.Go(func() error { return r.replica.Run(working, warmed) })
	group.Go(func() error { return r.answerViews(working) })
	group.Go(func() error { r.sweep(working); return nil })
	for _, remote := range r.regions {
		group.Go(func() error { return remote.Run(working) })
	}

	select {
	case <-ctx.Done():
	case <-working.Done():
	}
	graceful, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownLimit)
	defer cancel()
	if server.Shutdown(graceful) != nil {
		server.Close()
	}
	r.replica.Flush()
	stop()
	return group.Wait()
}

func (r *Registry) setEndpoint(before, after *protocol.Endpoint) {
	r.table.SetEndpoint(before, after)
	r.gate.announce()
}

func (r *Registry) sweep(ctx context.Context) {
	ticks := time.NewTicker(table.SweepInterval)
	defer ticks.Stop()
	for wasPreserving := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		evicted, preserving := r.table.Sweep(r.replica.CutOff())
		if evicted > 0 {
			r.metrics.evicted.Add(float64(evicted))
			r.cfg.Log.Info("expired leases evicted", "count", evicted)
		}
		if preserving && !wasPreserving {
			r.cfg.Log.Warn("self-preservation is on: too many instances fell silent together, so expired leases stay", "for_up_to", r.cfg.PreserveFor)
		} else if wasPreserving && !preserving {
			r.cfg.Log.Info("self-preservation is over")
		}
		wasPreserving = preserving
		if !r.warm.Load() && time.Since(r.began) > warmUpLimit && r.table.Summary().Instances > 0 {
			r.warm.Store(true)
		}
	}
}

// region is a remote one, copied as a client would.
type region struct {
	*client.Client
	copied atomic.Bool
}

func (r *Registry) addRegion(name string, urls []string) (err error) {
	remote := &region{}
	r.regions[name] = remote
	remote.Client, err = client.New(client.Config{URLs: urls, Log: r.cfg.Log.With("region", name), OnFetch: func() {
		r.table.SetRegion(name, remote.All())
		remote.copied.Store(true)
	}})
	return err
}
