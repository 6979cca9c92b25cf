package client

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"dea/internal/cli"
)

func dashboardCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "dashboard",
		Short:   "Print a link that signs a browser in to the dashboard",
		Example: "  dea dashboard",
		GroupID: cli.GroupApps,
		Args:    takes(),
		RunE: connected(func(ctx context.Context, s *session, _ []string) error {
			link, err := s.DashboardLink(ctx)
			if err != nil {
				return err
			}
			s.progress.sayf("Open this link within five minutes. It works once, and signs you in for twelve hours:")
			_, err = fmt.Fprintln(s.out, link)
			return err
		}),
	}
}
