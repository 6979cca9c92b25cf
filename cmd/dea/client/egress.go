package client

import (
	"context"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
)

func egressCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "egress",
		Short:   "Choose which other apps and private addresses an app may call",
		Example: "  dea egress allow shop --app cart\n  dea egress allow shop --address 10.0.0.5:5432\n  dea egress list\n  dea egress deny shop --app cart",
		GroupID: cli.GroupOperator,
	}
	cmd.AddCommand(
		egressChange("allow", "Let an app call an address, or the addresses at which the registry lists another", "%s may call %s", (*api.Client).AllowEgress),
		egressChange("deny", "Take that back, and end the open connections", "%s may no longer call %s", (*api.Client).DenyEgress),
		reporting(&cobra.Command{
			Use:     "list",
			Short:   "List who may call whom",
			Example: "  dea egress list\n  dea egress list --json",
			Args:    takes(),
		}, func(ctx context.Context, s *session, _ []string) ([]api.Egress, error) {
			return s.Egress(ctx)
		}, func(p *page, all []api.Egress) {
			p.row("FROM", "MAY CALL")
			for _, egress := range all {
				p.row(egress.From, callee(egress))
			}
		}),
	)
	return cmd
}

func egressChange(verb, short, outcome string, change func(*api.Client, context.Context, api.Egress) error) *cobra.Command {
	var egress api.Egress
	cmd := &cobra.Command{
		Use:     verb + " APP (--app OTHER | --address ADDRESS)",
		Short:   short,
		Example: "  dea egress " + verb + " shop --app cart\n  dea egress " + verb + " shop --address localhost:6379\n  dea egress " + verb + " shop --address 10.0.0.0/24:8125 --protocol udp",
		Args: func(cmd *cobra.Command, args []string) error {
			if (egress.App == "") == (egress.Address == "") {
				return cli.Usagef("name what is called, with either --app or --address")
			}
			return takes("APP")(cmd, args)
		},
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			egress.From = args[0]
			if err := change(s.Client, ctx, egress); err != nil {
				return err
			}
			s.progress.sayf(outcome, args[0], callee(egress))
			return nil
		}),
	}
	cmd.Flags().StringVar(&egress.App, "app", "", "the `OTHER` app that is called")
	cmd.Flags().StringVar(&egress.Address, "address", "", "an IPv4 `ADDRESS`, block or range, or localhost for the node itself; then :PORTS, unless all are meant")
	cmd.Flags().StringVar(&egress.Protocol, "protocol", "", "`tcp` (the default), udp, icmp or all")
	cmd.MarkFlagsMutuallyExclusive("app", "protocol")
	return cmd
}

func callee(egress api.Egress) string {
	switch {
	case egress.Service != "":
		return egress.Address + " (service " + egress.Service + ")"
	case egress.Protocol != "" && egress.Protocol != "tcp":
		return egress.Address + " over " + egress.Protocol
	}
	return egress.App + egress.Address
}
