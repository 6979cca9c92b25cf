// Package client is the commands that developers run against a platform, through its API and signed URLs alone.
// It builds for Linux, macOS and Windows, and keeps nothing on disk. Results go to standard output and progress to
// standard error. docs/cli.md is the reference.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/textfile"
	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/plain"
)

// Commands are to be added to the root command.
func Commands() []*cobra.Command {
	commands := []*cobra.Command{
		pushCommand(), appsCommand(), appCommand(), logsCommand(), filesCommand(), envCommand(), scaleCommand(),
		startCommand(), stopCommand(), restartCommand(), deleteCommand(), releasesCommand(), rollbackCommand(),
		eventsCommand(), routesCommand(), routeCommand(), cacheCommand(),
	}
	for _, command := range commands {
		command.GroupID = cli.GroupApps
	}
	nodes := nodesCommand()
	nodes.GroupID = cli.GroupOperator
	return append(commands, nodes, egressCommand())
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

func connect() (*api.Client, error) {
	path := os.Getenv("DEA_CONFIG")
	if path == "" {
		folder, err := os.UserConfigDir()
		if err != nil {
			return nil, fmt.Errorf("%w; set DEA_CONFIG to the platform's client.json", err)
		}
		path = filepath.Join(folder, "dea", "client.json")
	}
	text, err := textfile.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist; start a platform with dea up, or set DEA_CONFIG to its client.json", path)
	}
	var config api.Config
	if err == nil {
		err = json.Unmarshal([]byte(text), &config)
	}
	var client *api.Client
	if err == nil {
		client, err = api.NewClient(config)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; use your own copy of client.json from the platform's data folder", path, err)
	}
	return client, nil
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
