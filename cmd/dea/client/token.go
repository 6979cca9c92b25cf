package client

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Make, list and revoke tokens",
		Example: "  dea token create shop-ci --app shop\n  dea token list\n  dea token revoke shop-ci",
		GroupID: cli.GroupOperator,
	}
	cmd.AddCommand(withJoin(tokenCreateCommand()), tokenListCommand(), tokenRevokeCommand())
	return cmd
}

func tokenCreateCommand() *cobra.Command {
	var asked api.NewToken
	cmd := &cobra.Command{
		Use:   "create NAME [--app APP]...",
		Short: "Make a token, and print it this once",
		Example: `  dea token create shop-ci --app shop --app cart   # for these apps alone
  dea token create on-call                         # an operator's`,
		Args: takes("NAME"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			asked.Name = args[0]
			return s.createToken(ctx, asked)
		}),
	}
	// Not a StringSlice, which takes an empty value for no apps, and so for an operator's token.
	cmd.Flags().StringArrayVar(&asked.Apps, "app", nil, "limit it to this `APP`, which need not exist yet; repeat it for several")
	return cmd
}

func (s *session) createToken(ctx context.Context, asked api.NewToken) error {
	apps, err := s.Apps(ctx)
	if err != nil {
		return err
	}
	made, err := s.CreateToken(ctx, asked)
	if err != nil {
		return err
	}
	for _, name := range made.Apps {
		if !slices.ContainsFunc(apps, func(app api.App) bool { return app.Name == name }) {
			s.progress.sayf("There is no app %s yet; the token can push it", name)
		}
	}
	s.progress.sayf("Made the token %s, for %s. It is shown only now; its holder gives it to dea login", made.Name, reach(made))
	_, err = fmt.Fprintln(s.out, made.Secret)
	return err
}

// reach is what a token is good for.
func reach(token api.Token) string {
	if len(token.Apps) == 0 {
		return "everything"
	}
	return strings.Join(token.Apps, ", ")
}

func tokenListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list",
		Short:   "List the tokens, and what each is for",
		Example: "  dea token list\n  dea token list --json",
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) ([]api.Token, error) {
		return s.Tokens(ctx)
	}, func(p *page, tokens []api.Token) {
		p.row("NAME", "FOR", "CREATED", "BY")
		for _, token := range tokens {
			p.row(token.Name, reach(token), localTime(token.Created), token.CreatedBy)
		}
	})
}

func tokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NAME",
		Short:   "End a token, with its open streams and dashboard sessions",
		Example: "  dea token revoke shop-ci",
		Args:    takes("NAME"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			revoked, err := s.RevokeToken(ctx, args[0])
			if err == nil {
				s.progress.sayf("Revoked the token %s", revoked.Name)
			}
			return err
		}),
	}
}
