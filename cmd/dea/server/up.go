package server

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"

	"github.com/spf13/cobra"

	"dea/controller"
	"dea/dea"
	"dea/dea/config"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/cli"
	"dea/internal/natsd"
	"dea/registry"
	"dea/router"
)

type upFlags struct {
	data, domain, api, nats, config string
	separateRouter                  bool
	router                          *routerFlags
	registry                        *registryFlags
}

func upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "up",
		Short:   "Run the whole platform on this machine",
		Long:    "Run the whole platform on this machine: NATS, the controller, the router, the registry and the agent.\n\n" + agentSignals,
		Example: "  sudo dea up\n  sudo dea up --domain apps.example.com --http :80 --https :443 --acme-email you@example.com",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	f := upFlags{router: addRouterFlags(flags), registry: addRegistryFlags(flags, "registry", "registry-")}
	flags.StringVar(&f.data, "data", "/var/lib/dea", "keep everything in this `folder`")
	flags.StringVar(&f.domain, "domain", "localhost", "apps answer at NAME.`DOMAIN`")
	flags.StringVar(&f.api, "api", "127.0.0.1:8070", "serve the API on this `address`")
	flags.StringVar(&f.nats, "nats", "127.0.0.1:4222", "serve NATS on this `address`")
	flags.StringVar(&f.config, "config", "", "a dea.yml `file` with the agent's settings")
	flags.BoolVar(&f.separateRouter, "separate-router", false, "leave the router to dea router --data, which serves on while this restarts")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		signals := catchAgentSignals(cmd.Context())
		defer signals.stop()
		routing, err := f.router.config()
		if err != nil {
			return err
		}
		settings, warnings := config.Default(), []config.Note(nil)
		if f.config != "" {
			if settings, warnings, err = config.Load(f.config); err != nil {
				return err
			}
		}
		if settings.BaseDir == "" || flags.Changed("data") {
			settings.BaseDir = f.data
		}
		if settings.Domain == "" || flags.Changed("domain") {
			settings.Domain = f.domain
		}
		node, closeNode, err := openNode(settings, warnings)
		if err != nil {
			return err
		}
		defer closeNode()
		if len(settings.NATSServers) > 0 {
			node.Log.Warn("dea up has its own NATS, and does not use the one that dea.yml names")
		}
		return up(signals, f, node, routing)
	}
	return cmd
}

// up opens every port before it touches the host, so that a busy one leaves nothing to undo.
func up(signals agentControl, f upFlags, node dea.Config, routing router.Config) error {
	log := node.Log
	listing, err := f.registry.config()
	if err != nil {
		return err
	}
	secrets, err := loadSecrets(node.Install.Dir)
	if err != nil {
		return err
	}
	storeDir := filepath.Join(node.Install.Dir, "nats")
	nats, err := natsd.Start(natsd.Config{
		Addr: f.nats, Dir: storeDir, BusPassword: secrets.BusPassword, StorePassword: secrets.StorePassword,
	}, log.With("part", "nats"))
	if err != nil {
		return err
	}
	defer nats.Close()
	var controllerBus, store *bus.Bus
	for _, c := range []struct {
		conn    **bus.Bus
		account natsd.Account
		name    string
	}{
		{&node.Bus, natsd.Bus, "agent"}, {&routing.Bus, natsd.Bus, "router"}, {&controllerBus, natsd.Bus, "controller"}, {&store, natsd.Store, "store"},
		{&listing.Bus, natsd.Bus, "registry"}, {&listing.Store, natsd.Store, "registry store"},
	} {
		if *c.conn, err = nats.Connect(c.account, c.name, log.With("part", c.name)); err != nil {
			return err
		}
		defer (*c.conn).Close()
	}

	routing.Log, routing.Domain, routing.Store = log.With("part", "router"), node.Domain, store
	routing.StatusPassword = cmp.Or(routing.StatusPassword, secrets.Token)
	rt, err := openRouter(signals.ctx, f.separateRouter, node.Install, routing,
		natsAccess{URL: nats.URL(natsd.Bus)}, &natsAccess{URL: nats.URL(natsd.Store)})
	if err != nil {
		return err
	}
	scheme, front, usualPort := "http", rt.HTTPAddr(), 80
	if rt.HTTPSAddr() != nil {
		scheme, front, usualPort = "https", rt.HTTPSAddr(), 443
	}
	listing.Log, listing.Password = log.With("part", "registry"), secrets.registryPassword()
	reg, err := registry.New(listing)
	if err != nil {
		return err
	}
	control := controller.Config{
		Addr: f.api, Token: secrets.Token, Domain: node.Domain, RouterScheme: scheme, RouterPort: front.Port, RouteAPI: scheme == "https",
	}
	control.StoreDir = storeDir
	control.Registries = []string{registryForApps(reg, node.LocalIP)}
	if plain := rt.HTTPAddr(); plain != nil {
		control.RouterAddr = reachable(plain.String())
	}
	control.Advertise, _, _ = net.SplitHostPort(reachable(f.api))
	ctl, err := controller.New(control, controllerBus, store, log.With("part", "controller"))
	if err != nil {
		return err
	}

	node.Log = log.With("part", "agent")
	node.DirectoryServer.Protocol, node.DirectoryServer.RouterPort = scheme, front.Port
	if front.Port == usualPort {
		node.DirectoryServer.RouterPort = 0
	}
	node.Closed = []netip.AddrPort{anyAddress(ctl.URL()), anyAddress(nats.URL(natsd.Bus))}
	if status := rt.StatusAddr(); status != nil {
		node.Closed = append(node.Closed, status.AddrPort())
	}
	node.Guarded = []netip.AddrPort{anyAddress(reg.URL())}
	if err := writeClientConfig(node.Install.Dir, api.Config{
		API: ctl.URL(), Token: secrets.Token, NATS: nats.URL(natsd.Bus), Registry: withCredentials(reg.URL(), listing.Password),
	}, log); err != nil {
		return err
	}
	agent, err := dea.New(node)
	if err != nil {
		return err
	}
	signals.forwardTo(agent)
	return runInOrder(signals.ctx, func() { printReady("apps=%s://*.%s:%d api=%s", scheme, node.Domain, front.Port, ctl.URL()) },
		rt.Run, agent.Run, reg.Run, ctl.Run)
}

// reachable is where this host reaches a listener that may be on all its addresses.
func reachable(addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// anyAddress is the port of one of our own URLs, on every address of the host.
func anyAddress(own string) netip.AddrPort {
	parsed, _ := url.Parse(own)
	port, _ := net.LookupPort("tcp", parsed.Port())
	return netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port))
}

// runInOrder starts each part once the one before is ready. When the context or any part ends, it stops them in
// reverse, so that each has the others for its last words. A part's failure is no reason to stop the apps.
func runInOrder(ctx context.Context, ready func(), parts ...func(context.Context, func()) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var stops []func() error
	for _, run := range parts {
		own, stop := context.WithCancelCause(context.WithoutCancel(ctx))
		started, result := make(chan struct{}), make(chan error, 1)
		go func() {
			err := run(own, func() { close(started) })
			if result <- err; err != nil {
				end(dea.ErrLeave)
			}
			end(nil)
		}()
		stops = append(stops, func() error {
			stop(context.Cause(ctx))
			return <-result
		})
		select {
		case <-started:
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		ready()
	}
	<-ctx.Done()
	var err error
	for i := len(stops) - 1; i >= 0; i-- {
		err = errors.Join(err, stops[i]())
	}
	return err
}
