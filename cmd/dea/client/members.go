package client

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
)

// withJoin adds --join to dea token create.
func withJoin(create *cobra.Command) *cobra.Command {
	var join bool
	var asked api.NewJoinToken
	create.Flags().BoolVar(&join, "join", false, "make a token with which one more machine joins, in place of a named one")
	create.Flags().BoolVar(&asked.Controller, "controller", false, "with --join: the machine is to be one of three controllers")
	create.Example += "\n  dea token create --join                          # for dea up --join, on another machine"
	namedArgs, named := create.Args, create.RunE
	create.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case join && (len(args) > 0 || cmd.Flags().Changed("app")):
			return cli.Usagef("a token for --join has no name and no apps")
		case join:
			return nil
		case asked.Controller:
			return cli.Usagef("--controller goes with --join")
		}
		return namedArgs(cmd, args)
	}
	joining := connected(func(ctx context.Context, s *session, _ []string) error {
		made, err := s.CreateJoinToken(ctx, asked)
		if err != nil {
			return err
		}
		s.progress.sayf("It works once, until %s. On the new machine: sudo dea up --advertise ADDRESS --join TOKEN", localTime(made.Expires))
		_, err = fmt.Fprintln(s.out, made.Token)
		return err
	})
	create.RunE = func(cmd *cobra.Command, args []string) error {
		if join {
			return joining(cmd, args)
		}
		return named(cmd, args)
	}
	return create
}

func membersCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "members",
		Short:   "List the machines that have joined the cluster, and which one leads",
		Example: "  dea members\n  dea members --json",
		GroupID: cli.GroupOperator,
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) ([]api.Member, error) {
		return s.Members(ctx)
	}, func(p *page, members []api.Member) {
		p.row("ID", "ADDRESS", "ROLE")
		for _, member := range members {
			p.row(member.ID, member.Address, string(member.Role))
		}
	})
}

func revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NODE",
		Short:   "Put a machine out of the cluster, at once",
		Long:    "Put a machine out of the cluster, at once. NODE is its name, address or id.\nIts instances are stopped, and start elsewhere; dea drain moves them first.",
		Example: "  dea revoke 10.0.0.7",
		GroupID: cli.GroupOperator,
		Args:    takes("NODE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			member, err := s.RevokeMember(ctx, args[0])
			if err == nil {
				s.progress.sayf("Revoked the %s %s at %s", member.Role, member.ID, member.Address)
			}
			return err
		}),
	}
}
