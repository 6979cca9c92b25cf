package server

import (
	"cmp"

	"github.com/spf13/cobra"

	"dea/controller"
	"dea/internal/bus"
	"dea/internal/cli"
)

func controllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Run the controller and its API alone, on any NATS with JetStream",
		Long: "Run the controller and its API alone, on any NATS with JetStream.\n" +
			"Of several on one store, one leads and the others stand by.",
		Example: "  dea controller --nats-file bus.url --store-file store.url --token-file token --domain apps.example.com",
		GroupID: cli.GroupServer,
		Args:    cobra.NoArgs,
	}
	var cfg controller.Config
	flags := cmd.Flags()
	natsURL := flags.String("nats", "", "the agents' NATS `URLs`, with commas between them (or set DEA_NATS_URL)")
	natsFile := flags.String("nats-file", "", "a `file` with those URLs, which keeps a password out of the arguments")
	storeFile := flags.String("store-file", "", "a `file` with the NATS URLs of an account that has JetStream and no agents (or set DEA_STORE_URL)")
	tokenFile := flags.String("token-file", "", "a `file` with the token that the API asks for (or set DEA_API_TOKEN)")
	flags.StringVar(&cfg.Addr, "api", "127.0.0.1:8070", "serve the API, and blobs for the agents, on this `address`")
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `host` at which agents and routers reach the API, if --api does not say")
	flags.StringVar(&cfg.Domain, "domain", "localhost", "apps answer at NAME.`DOMAIN`")
	flags.StringVar(&cfg.RouterScheme, "router-scheme", "http", "the `scheme` of the apps' URLs")
	flags.IntVar(&cfg.RouterPort, "router-port", 8080, "the `port` of the apps' URLs")
	flags.StringVar(&cfg.RouterAddr, "router-http", "", "read logs through the router's plain HTTP `address`, not by their URLs' hosts")
	flags.BoolVar(&cfg.RouteAPI, "route-api", false, "also serve the API through the routers, at api.DOMAIN")
	flags.StringSliceVar(&cfg.Registries, "registry", nil, "give apps that ask for the registry these service `URLs`, without credentials")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		busURL, busErr := readSecret(*natsFile, "DEA_NATS_URL")
		storeURL, storeErr := readSecret(*storeFile, "DEA_STORE_URL")
		token, tokenErr := readSecret(*tokenFile, "DEA_API_TOKEN")
		busURL, cfg.Token = cmp.Or(*natsURL, busURL), token
		switch err := cmp.Or(busErr, storeErr, tokenErr); {
		case err != nil:
			return err
		case busURL == "":
			return cli.Usagef("say where NATS is, with --nats, --nats-file or DEA_NATS_URL")
		case storeURL == "":
			return cli.Usagef("say which NATS account holds the store, with --store-file or DEA_STORE_URL; whoever can use it can read every app's secrets")
		case token == "":
			return cli.Usagef("give the API a token, with --token-file or DEA_API_TOKEN")
		}
		return runController(cmd, cfg, busURL, storeURL)
	}
	return cmd
}

func runController(cmd *cobra.Command, cfg controller.Config, busURL, storeURL string) error {
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	log := newLogger()
	busConn, err := bus.Connect([]string{busURL}, "controller", log)
	if err != nil {
		return err
	}
	defer busConn.Close()
	storeConn, err := bus.Connect([]string{storeURL}, "controller store", log)
	if err != nil {
		return err
	}
	defer storeConn.Close()
	c, err := controller.New(cfg, busConn, storeConn, log)
	if err != nil {
		return err
	}
	return c.Run(ctx, func() { printReady("%s", c.URL()) })
}
