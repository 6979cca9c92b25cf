package client

import (
	"bufio"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
)

// changed takes the result of a change, and reports how that left the app.
func (s *session) changed(app api.App, err error) error {
	if err != nil {
		return err
	}
	if counts := processCounts(app); app.State != api.AppStopped && counts != "" {
		s.progress.sayf("%s is %s: release %d, %s", app.Name, app.State, app.Release, counts)
	} else {
		s.progress.sayf("%s is %s", app.Name, app.State)
	}
	return nil
}

func stateCommand(name, summary string, change func(*api.Client, context.Context, string, api.Watcher) (api.App, error)) *cobra.Command {
	return &cobra.Command{
		Use:     name + " APP",
		Short:   summary,
		Example: "  dea " + name + " shop",
		Args:    takes("APP"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			return s.changed(change(s.Client, ctx, args[0], s.progress.watch))
		}),
	}
}

func startCommand() *cobra.Command {
	return stateCommand("start", "Start a stopped app, or wake a sleeping one", (*api.Client).Start)
}

func stopCommand() *cobra.Command {
	return stateCommand("stop", "Stop an app, and keep its routes and releases", (*api.Client).Stop)
}

func restartCommand() *cobra.Command {
	return stateCommand("restart", "Replace an app's instances, with no failed request", (*api.Client).Restart)
}

func scaleCommand() *cobra.Command {
	var scale api.Scale
	cmd := &cobra.Command{
		Use:   "scale APP",
		Short: "Change how many instances run, or their size",
		Long: "Change how many instances run, or their size. With no change, show the processes.\n" +
			"A new size makes a release. More memory alone is given to the running instances, with no restart.",
		Example: `  dea scale shop -i 3
  dea scale shop --process worker -i 2 -m 512M
  dea scale shop --sleep-after 15m    # stop web while nobody asks for it
  dea scale shop --sleep-after off`,
		Args: takes("APP"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if scale == (api.Scale{Process: scale.Process}) {
				app, err := s.App(ctx, args[0])
				if err != nil {
					return err
				}
				return s.print(func(p *page) { showProcesses(p, app) })
			}
			return s.changed(s.Scale(ctx, args[0], scale, s.progress.watch))
		}),
	}
	addScaleFlags(cmd.Flags(), &scale.Instances, &scale.MemoryMB, &scale.DiskMB)
	cmd.Flags().Var(sleepFlag(&scale.SleepAfterSeconds), "sleep-after", "stop web after this long without a request, such as 15m, until the next; or off")
	cmd.Flags().StringVar(&scale.Process, "process", api.ProcessWeb, "the process `TYPE`")
	return cmd
}

func rollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback APP [RELEASE]",
		Short: "Roll out an earlier release again, with no build",
		Example: `  dea rollback shop      # the release that served before this one
  dea rollback shop 3`,
		Args: takes("APP", "[RELEASE]"),
		RunE: connected(func(ctx context.Context, s *session, args []string) (err error) {
			var to api.Rollback
			if len(args) > 1 {
				if to.Release, err = strconv.Atoi(strings.TrimPrefix(args[1], "v")); err != nil || to.Release < 1 {
					return cli.Usagef("%q is not a release's number; dea releases %s lists them", args[1], args[0])
				}
			}
			return s.changed(s.Rollback(ctx, args[0], to, s.progress.watch))
		}),
	}
}

func deleteCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:     "delete APP",
		Short:   "Delete an app with its routes, releases and logs",
		Example: "  dea delete shop\n  dea delete shop -f",
		Args:    takes("APP"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if !force {
				if err := s.confirmDelete(ctx, args[0]); err != nil {
					return err
				}
			}
			if err := s.Delete(ctx, args[0]); err != nil {
				return err
			}
			s.progress.sayf("Deleted %s", args[0])
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "do not ask first")
	return cmd
}

func (s *session) confirmDelete(ctx context.Context, name string) error {
	app, err := s.App(ctx, name)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.progress.to, "Delete %s with its routes, releases and logs? [y/N] ", app.Name)
	answer, err := bufio.NewReader(s.in).ReadString('\n')
	if err != nil || !isTerminal(s.in) {
		fmt.Fprintln(s.progress.to)
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return fmt.Errorf("%s was not deleted; answer y, or add -f", app.Name)
	}
	return nil
}

func cacheCommand() *cobra.Command {
	const example = "  dea cache clear shop"
	cmd := &cobra.Command{Use: "cache", Short: "Clear an app's build cache", Example: example}
	cmd.AddCommand(&cobra.Command{
		Use:     "clear APP",
		Short:   "Make the app's next build start from an empty cache",
		Example: example,
		Args:    takes("APP"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if err := s.ClearCache(ctx, args[0]); err != nil {
				return err
			}
			s.progress.sayf("Cleared the build cache of %s", args[0])
			return nil
		}),
	})
	return cmd
}
