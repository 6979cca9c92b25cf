package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"dea/internal/api"
)

func routesCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "routes",
		Short:   "List the routes, and where they lead",
		Example: "  dea routes\n  dea routes --json",
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) ([]api.Route, error) {
		return s.Routes(ctx)
	}, func(p *page, routes []api.Route) {
		p.row("ROUTE", "LEADS TO", "URL")
		for _, route := range routes {
			p.row(route.Route, cmp.Or(route.App, route.Address), route.URL)
		}
	})
}

func routeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "route",
		Short:   "Add and remove routes",
		Example: "  dea route add shop www.example.com\n  dea route remove www.example.com",
	}
	cmd.AddCommand(routeAddCommand(), routeRemoveCommand())
	return cmd
}

func routeAddCommand() *cobra.Command {
	var route api.Route
	cmd := &cobra.Command{
		Use:   "add {APP | --address HOST:PORT} ROUTE",
		Short: "Lead HOST[/PATH] to an app, or to a server outside the platform",
		Example: `  dea route add shop www.example.com
  dea route add cart www.example.com/cart
  dea route add shop store                       # store.<the platform's domain>
  dea route add --address 127.0.0.1:3000 grafana`,
		Args: func(cmd *cobra.Command, args []string) error {
			if route.Address != "" {
				return takes("ROUTE")(cmd, args)
			}
			return takes("APP", "ROUTE")(cmd, args)
		},
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if route.Route = args[len(args)-1]; route.Address == "" {
				route.App = args[0]
			}
			added, err := s.AddRoute(ctx, route)
			if err != nil {
				return err
			}
			s.progress.sayf("%s leads to %s", added.Route, cmp.Or(added.App, added.Address))
			_, err = fmt.Fprintln(s.out, added.URL)
			return err
		}),
	}
	cmd.Flags().StringVar(&route.Address, "address", "", "lead to this `HOST:PORT`, not to an app")
	return cmd
}

func routeRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove ROUTE",
		Short:   "Take a route away",
		Example: "  dea route remove www.example.com/cart",
		Args:    takes("ROUTE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			removed, err := s.RemoveRoute(ctx, args[0])
			if err != nil {
				return err
			}
			s.progress.sayf("%s no longer leads to %s", removed.Route, cmp.Or(removed.App, removed.Address))
			return nil
		}),
	}
}
