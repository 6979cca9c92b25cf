package server

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"dea/controller"
	"dea/dea"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/cluster"
	"dea/internal/natsd"
	"dea/registry"
	"dea/router"
)

// part is the Run of a daemon.
type part = func(ctx context.Context, ready func()) error

// platform is dea up while its parts are put together.
type platform struct {
	flags   upFlags
	node    dea.Config
	routing router.Config
	listing registry.Config
	secrets secrets
	log     *slog.Logger

	nats    upNATS
	natsURL string           // for clients on this machine
	machine *cluster.Machine // nil unless it is one of a cluster
	conns   []*bus.Bus
	site    cluster.Site
	apiURL  string
}

// run opens every port before it touches the host, so that a busy one leaves nothing to undo.
func (p *platform) run(signals agentControl, joining cluster.Config) (err error) {
	if p.secrets, err = loadSecrets(p.node.Install.Dir); err != nil {
		return err
	}
	if err := p.openNATS(signals.ctx, joining); err != nil {
		if signals.ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer func() {
		for _, conn := range p.conns {
			conn.Close()
		}
		p.nats.Close()
	}()
	rt, err := p.openRouter(signals.ctx)
	if err != nil {
		return err
	}
	var control []part
	if p.controls() {
		if control, err = p.openControl(rt); err != nil {
			return err
		}
	}
	agent, err := p.openAgent(rt)
	if err != nil {
		return err
	}
	signals.forwardTo(agent)
	parts := slices.Concat([]part{rt.Run, agent.Run}, control)
	stopFirst := len(parts) - 1
	if p.machine != nil {
		// A leader outlasts its own agent, so that it hears the goodbye and starts the instances elsewhere.
		parts, stopFirst = append(parts, p.machine.Run), 1
	}
	return runInOrder(signals.ctx, func() { printReady("apps=%s://*.%s:%d api=%s", p.site.Scheme, p.site.Domain, p.site.Port, p.apiURL) }, parts, stopFirst)
}

// controls is false on a worker, which has only an agent and a router.
func (p *platform) controls() bool { return p.machine == nil || p.machine.IsController() }

// connect makes no connection once there is an error.
func (p *platform) connect(account natsd.Account, name string, err *error) (conn *bus.Bus) {
	if *err == nil {
		if conn, *err = p.nats.Connect(account, name, p.log.With("part", name)); *err == nil {
			p.conns = append(p.conns, conn)
		}
	}
	return conn
}

func (p *platform) openRouter(ctx context.Context) (rt frontRouter, err error) {
	cfg := p.routing
	cfg.Log, cfg.Domain, cfg.Bus = p.log.With("part", "router"), p.node.Domain, p.connect(natsd.Bus, "router", &err)
	cfg.StatusPassword = cmp.Or(cfg.StatusPassword, p.secrets.Token)
	var store *bus.Access
	if p.controls() {
		cfg.Store, store = p.connect(natsd.Store, "router certificates", &err), new(p.nats.Access(natsd.Store))
	}
	if err != nil {
		return nil, err
	}
	if rt, err = openRouter(ctx, p.flags.separateRouter, p.node.Install, cfg, p.nats.Access(natsd.Bus), store); err != nil {
		return nil, err
	}
	if secure := rt.HTTPSAddr(); secure != nil {
		p.site = cluster.Site{Domain: cfg.Domain, Scheme: "https", Port: secure.Port}
	} else {
		p.site = cluster.Site{Domain: cfg.Domain, Scheme: "http", Port: rt.HTTPAddr().Port}
	}
	if p.machine == nil {
		return rt, nil
	}
	if site, given := p.machine.GivenSite(); given {
		p.site = site
		return rt, nil
	}
	return rt, p.machine.ChooseSite(p.site)
}

// openControl makes the registry and the controller.
func (p *platform) openControl(rt frontRouter) (_ []part, err error) {
	listing := p.listing
	listing.Bus, listing.Store = p.connect(natsd.Bus, "registry", &err), p.connect(natsd.Store, "registry store", &err)
	listing.Log, listing.Password = p.log.With("part", "registry"), p.secrets.registryPassword()
	controllerBus, store := p.connect(natsd.Bus, "controller", &err), p.connect(natsd.Store, "store", &err)
	if err != nil {
		return nil, err
	}
	reg, err := registry.New(listing)
	if err != nil {
		return nil, err
	}
	control := controller.Config{
		Addr: p.flags.api, Token: p.secrets.Token, StoreDir: p.node.Install.Dir, Cluster: p.machine,
		Domain: p.site.Domain, RouterScheme: p.site.Scheme, RouterPort: p.site.Port, RouteAPI: p.site.Scheme == "https",
		Registries: []string{registryForApps(reg, p.node.LocalIP)}, Closed: []netip.AddrPort{anyAddress(p.natsURL), anyAddress(reg.URL())},
	}
	if plain := rt.HTTPAddr(); plain != nil {
		control.RouterAddr = reachable(plain.String())
	}
	control.Advertise, _, _ = net.SplitHostPort(reachable(p.flags.api))
	ctl, err := controller.New(control, controllerBus, store, p.log.With("part", "controller"))
	if err != nil {
		return nil, err
	}
	p.apiURL = ctl.URL()
	p.node.Closed, p.node.Guarded = []netip.AddrPort{anyAddress(ctl.URL()), anyAddress(p.natsURL)}, []netip.AddrPort{anyAddress(reg.URL())}

	client := api.Config{API: ctl.URL(), Token: p.secrets.Token, NATS: p.natsURL, Registry: withCredentials(reg.URL(), listing.Password)}
	if p.machine == nil {
		return []part{reg.Run, ctl.Run}, writeClientConfig(p.node.Install.Dir, client, p.log)
	}
	client.CA = p.machine.Authority().PEM()
	p.machine.Watch(func(roster cluster.Roster) {
		if controllers := roster.Controllers(roster.Ports.API); !slices.Equal(controllers, client.Controllers) {
			client.Controllers = controllers
			if err := writeClientConfig(p.node.Install.Dir, client, p.log); err != nil {
				p.log.Error("client.json not written", "error", err)
			}
		}
	})
	return []part{p.machine.Patiently(reg.Run), p.machine.Patiently(ctl.Run)}, nil
}

func (p *platform) openAgent(rt frontRouter) (_ *dea.Agent, err error) {
	node := p.node
	if node.Log, node.Bus = p.log.With("part", "agent"), p.connect(natsd.Bus, "agent", &err); err != nil {
		return nil, err
	}
	node.DirectoryServer.Protocol, node.DirectoryServer.RouterPort = p.site.Scheme, p.site.Port
	if usual, _ := net.LookupPort("tcp", p.site.Scheme); p.site.Port == usual {
		node.DirectoryServer.RouterPort = 0
	}
	if p.machine != nil {
		ports := p.machine.Roster().Ports
		p.apiURL = "http://" + cluster.Loopback(ports.API)
		node.Closed, node.Guarded = []netip.AddrPort{anyHost(ports.API), anyHost(ports.NATS), anyHost(ports.Routes())}, []netip.AddrPort{anyHost(ports.Registry)}
	}
	if status := rt.StatusAddr(); status != nil {
		node.Closed = append(node.Closed, status.AddrPort())
	}
	agent, err := dea.New(node)
	if err != nil || p.machine == nil {
		return agent, err
	}
	p.machine.Watch(func(roster cluster.Roster) {
		if err := agent.SetMembers(roster.Addresses()); err != nil {
			p.log.Error("the firewall does not know the cluster's members", "error", err)
		}
	})
	return agent, nil
}

func anyHost(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv4Unspecified(), port) }
