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
		Short:   "Choose which apps may call each other directly",
		Example: "  dea egress allow shop --app cart\n  dea egress list\n  dea egress deny shop --app cart",
		GroupID: cli.GroupOperator,
	}
	cmd.AddCommand(
		egressChange("allow", "Let FROM call the addresses at which the registry lists TO", "%s may call %s", (*api.Client).AllowEgress),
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
				p.row(egress.From, egress.App)
			}
		}),
	)
	return cmd
}

func egressChange(verb, short, outcome string, change func(*api.Client, context.Context, api.Egress) error) *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:     verb + " FROM --app TO",
		Short:   short,
		Example: "  dea egress " + verb + " shop --app cart",
		Args: func(cmd *cobra.Command, args []string) error {
			if to == "" {
				return cli.Usagef("name the app that is called, with --app")
			}
			return takes("FROM")(cmd, args)
		},
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if err := change(s.Client, ctx, api.Egress{From: args[0], App: to}); err != nil {
				return err
			}
			s.progress.sayf(outcome, args[0], to)
			return nil
		}),
	}
	cmd.Flags().StringVar(&to, "app", "", "the app that is called, `TO`")
	return cmd
}
