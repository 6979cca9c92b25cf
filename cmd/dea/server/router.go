package server

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"dea/internal/bus"
	"dea/internal/cli"
	"dea/router"
)

// routerFlags are the settings that dea router and dea up share.
type routerFlags struct {
	cfg          router.Config
	proxies      []string
	passwordFile string
}

func addRouterFlags(flags *pflag.FlagSet) *routerFlags {
	f := &routerFlags{cfg: router.Defaults()}
	cfg := &f.cfg
	flags.StringVar(&cfg.HTTP, "http", "127.0.0.1:8080", "serve apps over HTTP on this `address`")
	flags.StringVar(&cfg.HTTPS, "https", "", "serve apps over HTTPS on this `address`")
	flags.StringArrayVar(&cfg.CertFiles, "tls-cert", nil, "a PEM `file` with a certificate chain, reloaded when it changes (repeatable)")
	flags.StringArrayVar(&cfg.KeyFiles, "tls-key", nil, "a PEM `file` with the key of each --tls-cert, in the same order")
	flags.StringVar(&cfg.ACMEEmail, "acme-email", "", "get certificates by ACME, with this contact `address`, and agree to the authority's terms")
	flags.StringVar(&cfg.ACMEDirectory, "acme-directory", cfg.ACMEDirectory, "the ACME authority's `URL`")
	flags.StringVar(&cfg.ACMERoots, "acme-roots", "", "a PEM `file` with the roots that vouch for a private ACME authority")
	flags.StringVar(&cfg.Status, "status", "", "serve the router's /health, /routes and /metrics on this `address`")
	flags.StringVar(&cfg.StatusUser, "status-user", cfg.StatusUser, "the `name` that /routes and /metrics ask for")
	flags.StringVar(&f.passwordFile, "status-password-file", "", "a `file` with their password (or set DEA_STATUS_PASSWORD)")
	flags.StringVar(&cfg.AccessLog, "access-log", "", "log each request to this `file`, or - for standard error")
	flags.StringSliceVar(&f.proxies, "trusted-proxy", nil, "believe the forwarded headers from these addresses or `CIDRs`")
	flags.StringSliceVar(&cfg.SessionCookies, "session-cookie", cfg.SessionCookies, "`names` of the cookies that make a session sticky")
	flags.DurationVar(&cfg.Timeout, "timeout", cfg.Timeout, "end a request in which nothing has moved for this long")
	flags.DurationVar(&cfg.ClientTimeout, "client-timeout", cfg.ClientTimeout, "drop a client that stalls a body for this long")
	flags.DurationVar(&cfg.HeaderTimeout, "header-timeout", cfg.HeaderTimeout, "time for a TLS handshake, and for a request's headers")
	flags.DurationVar(&cfg.IdleTimeout, "idle-timeout", cfg.IdleTimeout, "close a client's connection that is unused for this long")
	return f
}

// config lacks only Bus and Log. StatusPassword is empty unless the operator gave one.
func (f *routerFlags) config() (cfg router.Config, err error) {
	cfg = f.cfg
	for _, proxy := range f.proxies {
		proxy = strings.TrimSpace(proxy)
		prefix, err := netip.ParsePrefix(proxy)
		if addr, addrErr := netip.ParseAddr(proxy); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return cfg, cli.Usagef("--trusted-proxy %q is neither an IP address nor a range such as 10.0.0.0/8", proxy)
		}
		cfg.TrustedProxies = append(cfg.TrustedProxies, prefix)
	}
	if err := cfg.Validate(); err != nil {
		return cfg, cli.Usagef("%w", err)
	}
	cfg.StatusPassword, err = readSecret(f.passwordFile, "DEA_STATUS_PASSWORD")
	return cfg, err
}

// readSecret takes a value from a file if one is named, else from the environment.
func readSecret(file, variable string) (string, error) {
	if file == "" {
		return os.Getenv(variable), nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	if secret == "" {
		return "", fmt.Errorf("%s is empty", file)
	}
	return secret, nil
}

func routerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "router",
		Short:   "Run the HTTP router alone, on any NATS",
		Long:    "Run the HTTP router alone, on any NATS. SIGUSR1 drains it; SIGTERM stops it.",
		Example: "  dea router --nats-file bus.url --http :80\n  sudo dea router --data /var/lib/dea    # for dea up --separate-router",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	flags := cmd.Flags()
	shared := addRouterFlags(flags)
	data := flags.String("data", "", "be the router of the dea up --separate-router that has this data `folder`, with its settings")
	natsURL := flags.String("nats", "", "NATS `URLs`, with commas between them (or set DEA_NATS_URL)")
	natsFile := flags.String("nats-file", "", "a `file` with the NATS URLs, which keeps a password out of the arguments")
	storeFile := flags.String("acme-nats-file", "", "a `file` with the NATS URLs of the account that keeps ACME's certificates (or set DEA_ACME_NATS_URL; default: as --nats)")
	flags.DurationVar(&shared.cfg.DrainWait, "drain-wait", shared.cfg.DrainWait, "after SIGUSR1, serve on for this long with /health failing")
	flags.DurationVar(&shared.cfg.DrainTimeout, "drain-timeout", shared.cfg.DrainTimeout, "then give open requests this long")
	flags.DurationVar(&shared.cfg.StaleAfter, "stale-after", shared.cfg.StaleAfter, "drop an endpoint that has not registered for this long")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *data != "" && flags.NFlag() > 1 {
			return cli.Usagef("--data takes no other flag: give the router's flags to dea up")
		} else if *data != "" {
			return followUp(cmd.Context(), *data)
		}
		cfg, err := shared.config()
		if err != nil {
			return err
		}
		busURL, busErr := readSecret(*natsFile, "DEA_NATS_URL")
		storeURL, storeErr := readSecret(*storeFile, "DEA_ACME_NATS_URL")
		if err := cmp.Or(busErr, storeErr); err != nil {
			return err
		}
		if busURL = cmp.Or(*natsURL, busURL); busURL == "" {
			return cli.Usagef("say where NATS is, with --nats, --nats-file or DEA_NATS_URL")
		}
		cfg.Log = newLogger()
		if cfg.Bus, err = bus.Connect([]string{busURL}, "router", cfg.Log); err != nil {
			return err
		}
		defer cfg.Bus.Close()
		if storeURL != "" {
			if cfg.Store, err = bus.Connect([]string{storeURL}, "router certificates", cfg.Log); err != nil {
				return err
			}
			defer cfg.Store.Close()
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		router.PaceCollector()
		return serveRouter(ctx, cfg, announceRouter)
	}
	return cmd
}

func serveRouter(ctx context.Context, cfg router.Config, ready func(*router.Router)) error {
	rt, err := router.New(cfg)
	if err != nil {
		return err
	}
	drain := make(chan os.Signal, 1)
	signal.Notify(drain, syscall.SIGUSR1)
	go func() {
		select {
		case <-drain:
			rt.Drain()
		case <-ctx.Done():
		}
	}()
	return rt.Run(ctx, func() { ready(rt) })
}

func announceRouter(rt *router.Router) {
	var urls []string
	if addr := rt.HTTPAddr(); addr != nil {
		urls = append(urls, "http://"+addr.String())
	}
	if addr := rt.HTTPSAddr(); addr != nil {
		urls = append(urls, "https://"+addr.String())
	}
	if addr := rt.StatusAddr(); addr != nil {
		urls = append(urls, "status=http://"+addr.String())
	}
	printReady("%s", strings.Join(urls, " "))
}
