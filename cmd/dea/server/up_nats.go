package server

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"

	"github.com/spf13/pflag"

	"dea/dea"
	"dea/internal/bus"
	"dea/internal/cli"
	"dea/internal/cluster"
	"dea/internal/natsd"
)

// upNATS is how the parts of dea up reach NATS: in a server of their own, or through the machine's cluster.
type upNATS interface {
	Connect(account natsd.Account, name string, log *slog.Logger) (*bus.Bus, error)
	Access(account natsd.Account) bus.Access
	Close()
}

// clusterFlags are those of dea up that make the machine one of several.
type clusterFlags struct {
	set                       *pflag.FlagSet
	advertise, join, joinFile string
}

func addClusterFlags(flags *pflag.FlagSet) *clusterFlags {
	f := &clusterFlags{set: flags}
	flags.StringVar(&f.advertise, "advertise", "", "let other machines reach this one at this IPv4 `address`, over TLS")
	flags.StringVar(&f.join, "join", "", "join a cluster with a `token` from dea token create --join")
	flags.StringVar(&f.joinFile, "join-file", "", "a `file` with that token, which keeps it out of the arguments")
	return f
}

// config lacks what the data folder and the ports' flags give.
func (f *clusterFlags) config() (cfg cluster.Config, err error) {
	if f.set.Changed("advertise") {
		if cfg.Advertise, err = cluster.ParseAddress(f.advertise); err != nil {
			return cfg, cli.Usagef("%w", err)
		}
	}
	if f.set.Changed("join-file") {
		if f.set.Changed("join") {
			return cfg, cli.Usagef("give the token with --join or with --join-file, not both")
		}
		if f.join, err = readSecret(f.joinFile, ""); err != nil {
			return cfg, fmt.Errorf("read the join token: %w", err)
		}
	}
	if f.set.Changed("join") || f.set.Changed("join-file") {
		token, err := cluster.ParseToken(f.join)
		if err != nil {
			return cfg, cli.Usagef("%w", err)
		}
		if cfg.Token = &token; f.advertise == "" {
			return cfg, cli.Usagef("--join also needs --advertise, with the address at which the other machines reach this one")
		}
	}
	return cfg, nil
}

// ports are those that the operator chose. In a cluster each is on loopback, and with TLS on a controller's address.
func (f *clusterFlags) ports(advertise netip.Addr) (ports cluster.Ports, err error) {
	for name, port := range map[string]*uint16{"api": &ports.API, "nats": &ports.NATS, "registry": &ports.Registry} {
		if !f.set.Changed(name) {
			continue
		}
		host, digits, _ := net.SplitHostPort(reachable(f.set.Lookup(name).Value.String()))
		number, _ := strconv.ParseUint(digits, 10, 16)
		if *port = uint16(number); digits != strconv.Itoa(int(*port)) || *port == 0 || host != "127.0.0.1" && host != "localhost" && host != advertise.String() {
			return ports, cli.Usagef("in a cluster, --%s only chooses a port, as in 127.0.0.1:9000; other machines reach it at --advertise", name)
		}
	}
	return ports, nil
}

// openNATS starts a server of this machine's own, unless the machine is, or is to be, one of a cluster.
func (p *platform) openNATS(ctx context.Context, cfg cluster.Config) (err error) {
	dir := p.node.Install.Dir
	belongs, err := cluster.Belongs(dir)
	if err != nil {
		return err
	}
	if !belongs && !cfg.Advertise.IsValid() {
		server, err := natsd.Start(natsd.Config{
			Addr: p.flags.nats, Dir: filepath.Join(dir, cluster.SingleDir), BusPassword: p.secrets.BusPassword, StorePassword: p.secrets.StorePassword,
		}, p.log.With("part", "nats"))
		if err == nil {
			p.nats, p.natsURL = server, server.URL(natsd.Bus)
		}
		return err
	}

	if p.routing.ACMEEmail != "" && cluster.IsWorker(dir, cfg.Token) {
		return cli.Usagef("a worker is not given the keys that --acme-email gets, which are in the store: serve HTTPS on the controllers, or give this machine --tls-cert and --tls-key")
	}
	if own := p.node.LocalIP; own.IsValid() && own != cfg.Advertise {
		return fmt.Errorf("dea.yml has local_ip %s: take it out, or give --advertise the same address", own)
	}
	if cfg.Ports, err = p.flags.cluster.ports(cfg.Advertise); err != nil {
		return err
	}
	if cfg.ID, err = dea.Identify(p.node.Install, p.log); err != nil {
		return err
	}
	cfg.Dir, cfg.BusPassword, cfg.StorePassword, cfg.Log = dir, p.secrets.BusPassword, p.secrets.StorePassword, p.log.With("part", "cluster")
	if p.machine, err = cluster.Open(ctx, cfg); err != nil {
		return err
	}
	ports := p.machine.Roster().Ports
	p.nats, p.natsURL = p.machine, natsd.Bus.URL(cluster.Loopback(ports.NATS), p.secrets.BusPassword)
	p.flags.api, p.listing.Addr = cluster.Loopback(ports.API), cluster.Loopback(ports.Registry)
	p.node.LocalIP, p.routing.Host = p.machine.Address(), p.machine.Address()
	p.secrets.Token = cmp.Or(p.machine.APIToken(), p.secrets.Token)
	if site, given := p.machine.GivenSite(); given {
		if p.node.Domain != site.Domain && p.node.Domain != defaultDomain {
			p.log.Warn("the domain is the first machine's to choose", "domain", site.Domain)
		}
		p.node.Domain = site.Domain
	}
	return nil
}
