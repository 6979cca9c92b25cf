// Package client is the commands that developers run against a platform, through its API and signed URLs alone.
// It builds for Linux, macOS and Windows, and keeps nothing on disk but its login. Results go to standard output and progress to
// standard error. docs/cli.md is the reference.
package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/plain"
)

// Commands are to be added to the root command.
func Commands() []*cobra.Command {
	commands := []*cobra.Command{
		pushCommand(), appsCommand(), appCommand(), logsCommand(), filesCommand(), envCommand(), scaleCommand(),
		startCommand(), stopCommand(), restartCommand(), deleteCommand(), releasesCommand(), rollbackCommand(),
		eventsCommand(), routesCommand(), routeCommand(), cacheCommand(), runCommand(), execCommand(), signalCommand(),
	}
	for _, command := range commands {
		command.GroupID = cli.GroupApps
	}
	nodes := nodesCommand()
	nodes.GroupID = cli.GroupOperator
	return append(commands, nodes, drainCommand(), nodeCommand(), egressCommand(), serviceCommand(), tokenCommand(), membersCommand(), revokeCommand(), dashboardCommand(), loginCommand(), logoutCommand())
}

// session is one command's platform and streams.
type session struct {
	*api.Client
	in       io.Reader
	out      io.Writer
	progress *progress
}

// connected makes a cobra RunE of a command's body.
func connected(body func(ctx context.Context, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := connect()
		if err != nil {
			return err
		}
		s := &session{client, cmd.InOrStdin(), cmd.OutOrStdout(), newProgress(cmd.ErrOrStderr())}
		err = body(cmd.Context(), s, args)
		s.progress.settle()
		if err != nil {
			return shownError{err}
		}
		return nil
	}
}

// shownError adds the last lines of an instance that failed. Its text is safe, for it may quote an app.
type shownError struct{ error }

func (e shownError) Unwrap() error { return e.error }

func (e shownError) Error() string {
	text := plain.Text(e.error.Error())
	if failure, ok := errors.AsType[*api.Error](e.error); ok && strings.TrimSpace(failure.Log) != "" {
		text += "\nIts last log lines:\n  " + strings.ReplaceAll(plain.Text(strings.TrimRight(failure.Log, "\n")), "\n", "\n  ")
	}
	return text
}

// takes checks a command's arguments by their names: "[X]" is optional, and "X..." is one or more.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		for i, name := range names {
			switch {
			case strings.Contains(name, "APP") && i < len(args) && looksLikePath(args[i]):
				return fmt.Errorf("%q is a path, where an app's name is needed; push takes its path from -p", args[i])
			case strings.HasPrefix(name, "["):
			case i >= len(args) || args[i] == "":
				return fmt.Errorf("%s is missing: %s", strings.TrimSuffix(name, "..."), cmd.UseLine())
			case strings.HasSuffix(name, "..."):
				return nil
			}
		}
		if len(args) > len(names) {
			return fmt.Errorf("too many arguments: %s", cmd.UseLine())
		}
		return nil
	}
}

func looksLikePath(name string) bool {
	return strings.HasPrefix(name, ".") || strings.ContainsAny(name, `/\`)
}
