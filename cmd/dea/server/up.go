package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"dea/dea"
	"dea/dea/config"
	"dea/internal/cli"
	"dea/internal/cluster"
)

const defaultDomain = "localhost"

type upFlags struct {
	data, domain, api, nats, config string
	separateRouter                  bool
	router                          *routerFlags
	registry                        *registryFlags
	cluster                         *clusterFlags
}

func upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the whole platform on this machine",
		Long: "Run the whole platform on this machine: NATS, the controller, the router, the registry and the agent.\n" +
			"With --advertise, other machines can join it; with --join too, this one joins another's cluster.\n\n" + agentSignals,
		Example: "  sudo dea up\n  sudo dea up --domain apps.example.com --http :80 --https :443 --acme-email you@example.com\n" +
			"  sudo dea up --advertise 10.0.0.5\n  sudo dea up --advertise 10.0.0.6 --join TOKEN",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	f := upFlags{router: addRouterFlags(flags), registry: addRegistryFlags(flags, "registry", "registry-"), cluster: addClusterFlags(flags)}
	flags.StringVar(&f.data, "data", defaultDataDir(), "keep everything in this `folder`")
	flags.StringVar(&f.domain, "domain", defaultDomain, "apps answer at NAME.`DOMAIN`")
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
		listing, err := f.registry.config()
		if err != nil {
			return err
		}
		joining, err := f.cluster.config()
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
		return (&platform{flags: f, node: node, routing: routing, listing: listing, log: node.Log}).run(signals, joining)
	}
	return cmd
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
	return anyHost(uint16(port))
}

// runInOrder starts each part once the one before is ready. When the context or any part ends, it stops the one at
// stopFirst, and then the others in reverse, so that each has the others for its last words. A part's failure is no
// reason to stop the apps, but a machine that was revoked stops them.
func runInOrder(ctx context.Context, ready func(), parts []part, stopFirst int) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var stops []func() error
	for _, run := range parts {
		own, stop := context.WithCancelCause(context.WithoutCancel(ctx))
		started, result := make(chan struct{}), make(chan error, 1)
		go func() {
			err := run(own, func() { close(started) })
			if result <- err; err != nil && !errors.Is(err, cluster.ErrRevoked) {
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
	err := stops[stopFirst]()
	for _, stop := range slices.Backward(slices.Delete(stops, stopFirst, stopFirst+1)) {
		err = errors.Join(err, stop())
	}
	return err
}
