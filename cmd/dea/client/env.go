package client

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/protocol"
)

func envCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "env",
		Short:   "List, set and unset an app's environment variables",
		Example: "  dea env list shop\n  dea env set shop LOG_LEVEL=debug\n  dea env unset shop LOG_LEVEL",
	}
	cmd.AddCommand(envListCommand(), envSetCommand(), envUnsetCommand())
	return cmd
}

func envListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list APP",
		Short:   "List the variables that were set for an app",
		Example: "  dea env list shop\n  dea env list shop --json   # every byte as it is",
		Args:    takes("APP"),
	}, func(ctx context.Context, s *session, args []string) (map[string]string, error) {
		return s.Env(ctx, args[0])
	}, func(p *page, env map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(env)) {
			p.row(name + "=" + env[name])
		}
	})
}

func envSetCommand() *cobra.Command {
	var fromStdin bool
	cmd := &cobra.Command{
		Use:   "set APP NAME=VALUE...",
		Short: "Set variables, and roll out the release that has them",
		Example: `  dea env set shop LOG_LEVEL=debug 'GREETING=good day'
  dea env set shop TLS_KEY --stdin < key.pem`,
		Args: takes("APP", "NAME=VALUE..."),
		RunE: connected(func(ctx context.Context, s *session, args []string) (err error) {
			pairs := args[1:]
			if fromStdin {
				if pairs, err = readPair(s.in, pairs); err != nil {
					return err
				}
			}
			set, err := parsePairs(pairs)
			if err != nil {
				return err
			}
			if err := protocol.ValidateEnv(pairs); err != nil {
				return err
			}
			return s.changed(s.ChangeEnv(ctx, args[0], api.EnvChange{Set: set}, s.progress.watch))
		}),
	}
	cmd.Flags().BoolVar(&fromStdin, "stdin", false, "read the value of one NAME from standard input, less a final line end")
	return cmd
}

// readPair keeps a secret out of the process list and the shell's history.
func readPair(in io.Reader, names []string) ([]string, error) {
	if len(names) > 1 || strings.Contains(names[0], "=") {
		return nil, cli.Usagef("--stdin takes one NAME, with no value")
	}
	data, err := io.ReadAll(io.LimitReader(in, 2*protocol.MaxVariableBytes))
	value, ended := strings.CutSuffix(string(data), "\n")
	if ended {
		value = strings.TrimSuffix(value, "\r")
	}
	return []string{names[0] + "=" + value}, err
}

// parsePairs does not repeat an argument that is wrong, since it may be a secret.
func parsePairs(pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for i, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, cli.Usagef("variable %d is not NAME=VALUE; put no space around =, and quote a value that has spaces", i+1)
		}
		values[name] = value
	}
	return values, nil
}

func envUnsetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "unset APP NAME...",
		Short:   "Remove variables, and roll out the release that lacks them",
		Example: "  dea env unset shop LOG_LEVEL GREETING",
		Args:    takes("APP", "NAME..."),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			if slices.ContainsFunc(args[1:], func(name string) bool { return strings.Contains(name, "=") }) {
				return cli.Usagef("unset takes names, with no =VALUE")
			}
			return s.changed(s.ChangeEnv(ctx, args[0], api.EnvChange{Unset: args[1:]}, s.progress.watch))
		}),
	}
}
