// Package controller holds apps and their releases, has agents build and run them, and serves the HTTP API. It uses
// only the agents' public subjects. What is wanted is in the store before it is acknowledged; what runs is learnt
// from heartbeats. A push or a rollout that is under way does not survive a crash: the release that served before it
// goes on serving. Of several controllers on one store, one leads and the others stand by.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"dea/controller/store"
	"dea/internal/bus"
	"dea/internal/cluster"
	"dea/internal/listen"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	campaignInterval = 250 * time.Millisecond
	retryInterval    = 2 * time.Second
	shutdownLimit    = 2 * time.Second
)

// Config needs Addr, Token and Domain.
type Config struct {
	Addr   string // where the API listens
	Token  string
	Domain string // apps answer at NAME.<Domain>

	// RouterScheme and RouterPort go into the URLs that users are shown. The defaults are http and the scheme's port.
	RouterScheme string
	RouterPort   int
	// RouterAddr is the host:port at which a router takes plain HTTP. Logs are read through it, so that they need
	// neither DNS nor a certificate. If it is empty, their URLs are fetched as they are.
	RouterAddr string
	// Advertise is the host at which agents and routers reach Addr. It is needed if Addr names no one address.
	Advertise string
	// RouteAPI also serves the API through the routers, at api.<Domain>.
	RouteAPI bool
	// Registries are the service URLs, without credentials, that an app which asks for the registry is given.
	Registries []string
	// Closed are the platform's other listeners, for which an egress rule is refused rather than left without effect.
	Closed []netip.AddrPort
	// StoreDir is the store's folder, if it is on this machine. Writes are refused before they fill its disk.
	StoreDir string
	// Cluster is this machine's place in one that dea up made, or nil.
	Cluster *cluster.Machine
}

// Controller is one candidate for leadership, with its API.
type Controller struct {
	cfg       Config
	bus       *bus.Bus
	storeConn *bus.Bus
	log       *slog.Logger
	listener  net.Listener
	host      string
	port      uint16
	files     *fileClient
	forwarder *forwarder
	downloads *semaphore.Weighted
	metrics   controllerMetrics

	leading atomic.Pointer[leader]
	standby atomic.Pointer[string] // while none leads: why, for a user
}

// New opens the API's port. The store's connection should be to a NATS account that no agent can reach.
func New(cfg Config, busConn, storeConn *bus.Bus, log *slog.Logger) (*Controller, error) {
	cfg.Domain, cfg.RouterScheme = strings.ToLower(cfg.Domain), cmp.Or(cfg.RouterScheme, "http")
	switch {
	case cfg.Token == "":
		return nil, errors.New("the API needs a token")
	case !hostForm.MatchString(cfg.Domain):
		return nil, fmt.Errorf("the domain %q is not a host name such as apps.example.com", cfg.Domain)
	case defaultPorts[cfg.RouterScheme] == 0:
		return nil, fmt.Errorf("the router's scheme %q is not http or https", cfg.RouterScheme)
	}
	if err := (protocol.Discovery{Registries: cfg.Registries}).Validate(); err != nil {
		return nil, err
	}
	listener, err := listen.TCP(cfg.Addr, "--api")
	if err != nil {
		return nil, err
	}
	addr := listener.Addr().(*net.TCPAddr).AddrPort()
	host := addr.Addr().Unmap()
	if host.IsUnspecified() {
		host = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	c := &Controller{
		cfg: cfg, bus: busConn, storeConn: storeConn, log: log, listener: listener,
		host: cmp.Or(cfg.Advertise, host.String()), port: addr.Port(), files: newFileClient(cfg.RouterAddr),
		forwarder: newForwarder(cfg.Cluster), downloads: semaphore.NewWeighted(downloadBytes),
	}
	c.metrics = newMetrics(c)
	c.standby.Store(new("the controller is starting; try again in a moment"))
	return c, nil
}

// URL is where the API is.
func (c *Controller) URL() string {
	return "http://" + net.JoinHostPort(c.host, strconv.Itoa(int(c.port)))
}

var errStopping = &refusal{status: http.StatusServiceUnavailable, message: "the controller is stopping; once it is back, dea app shows how things stand"}

// Run calls ready once the controller leads, or has found that another does. Apps go on running when it returns.
func (c *Controller) Run(parent context.Context, ready func()) error {
	ctx, stop := context.WithCancelCause(context.WithoutCancel(parent))
	defer stop(nil)
	defer context.AfterFunc(parent, func() { stop(errStopping) })()

	server := &http.Server{
		Handler: c.handler(), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelWarn),
	}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(c.listener)
		stop(errStopping)
	}()
	err := c.takeTurns(ctx, ready)
	c.standby.Store(&errStopping.message)
	c.forwarder.stop()

	graceful, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownLimit)
	defer cancel()
	if server.Shutdown(graceful) != nil {
		server.Close()
	}
	c.files.http.CloseIdleConnections()
	c.forwarder.transport.CloseIdleConnections()
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return fmt.Errorf("serve the API: %w", serveErr)
	}
	return err
}

// takeTurns leads whenever it can. Trouble before it was ever ready is returned, unless it is one of a cluster, whose
// other machines may be yet to start; later trouble is waited out.
func (c *Controller) takeTurns(ctx context.Context, ready func()) error {
	var opened *store.Store
	for wasReady := false; ; {
		var l *leader
		var err error
		if opened == nil {
			opened, err = store.Open(ctx, c.storeConn.Conn)
		}
		if err == nil {
			opened.Dir = c.cfg.StoreDir
			l, err = c.campaign(ctx, opened)
		}
		pause := campaignInterval
		switch {
		case ctx.Err() != nil && l == nil:
			return nil
		case err != nil && (!wasReady && c.cfg.Cluster == nil || errors.Is(err, bus.ErrNewer)):
			return err
		case err != nil:
			c.log.Error("cannot lead", "error", err)
			c.standby.Store(new("the controller cannot reach its store; see its log"))
			c.forwarder.follow("")
			pause = retryInterval
		case !wasReady:
			wasReady = true
			ready()
		}
		if l != nil {
			var announcing sync.WaitGroup
			announcing.Go(l.announceRoster)
			l.run()
			announcing.Wait()
			c.standby.Store(new("the controller has lost its store; try again in a moment"))
			c.leading.Store(nil)
		}
		if !wait.Sleep(ctx, pause) {
			return nil
		}
	}
}

// campaign returns nil if another controller leads.
func (c *Controller) campaign(ctx context.Context, opened *store.Store) (*leader, error) {
	// Checked first, so that a controller which could not read the store deposes nobody.
	if _, err := readInstall(ctx, opened); err != nil {
		return nil, err
	}
	term, sitting, err := opened.Campaign(ctx, c.peerURL())
	if err != nil {
		return nil, err
	}
	if term == nil {
		c.standby.Store(new("the leader, at " + sitting.URL + ", does not answer, and no other has been chosen; a cluster needs two of its three controllers"))
		c.forwarder.follow(sitting.URL)
		return nil, nil
	}
	c.forwarder.follow("")
	if err := c.resumeRoster(term); err != nil {
		term.Resign()
		return nil, err
	}
	l, err := newLeader(c, term)
	if err != nil {
		term.Resign()
		return nil, err
	}
	c.leading.Store(l)
	return l, nil
}
