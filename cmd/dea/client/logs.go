package client

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/logs"
	"dea/internal/cli"
)

func logsCommand() *cobra.Command {
	var follow bool
	var lines int
	cmd := &cobra.Command{
		Use:   "logs APP",
		Short: "Show what an app's instances have printed",
		Long: `Show the end of the standard output and standard error of every instance, crashed ones too.
Each line begins with its process, index, instance and stream.`,
		Example: `  dea logs shop
  dea logs shop -f            # and go on, across restarts and rollouts
  dea logs shop -n 5000 | grep '^worker'`,
		Args: takes("APP"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if lines < 0 {
				return cli.Usagef("-n must be 0 or more")
			}
			reader := logs.Reader{Client: s.Client, App: args[0], Lines: lines, Out: s.out, Notef: s.progress.sayf}
			if !follow {
				return reader.Recent(ctx)
			}
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends a write that is blocked
			return reader.Follow(ctx)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until interrupted")
	cmd.Flags().IntVarP(&lines, "lines", "n", 200, "show the last `N` lines of each stream of each instance")
	return cmd
}
