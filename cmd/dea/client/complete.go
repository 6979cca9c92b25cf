package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/plain"
)

// completionLimit keeps a platform that is down from holding up the shell.
const completionLimit = 3 * time.Second

// AddCompletions has the shell complete every argument that a command's Use calls APP or NODE, and the flag --app.
func AddCompletions(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		AddCompletions(child)
	}
	if flag := cmd.Flags().Lookup("app"); flag != nil {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, fromPlatform(knownApps)) // fails only if it has one
	}
	if cmd.HasSubCommands() || cmd.ValidArgsFunction != nil || cmd.ValidArgs != nil {
		return
	}
	names := strings.Fields(cmd.Use)[1:]
	if flags := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(strings.TrimLeft(name, "[{"), "-") }); flags >= 0 {
		names = names[:flags]
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) < len(names) {
			switch strings.Trim(names[len(args)], "[]{}.") {
			case "APP", "FROM":
				return fromPlatform(knownApps)(cmd, args, typed)
			case "NODE":
				return fromPlatform(knownNodes)(cmd, args, typed)
			case "FILE", "SOURCE":
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// fromPlatform offers nothing when the platform cannot be asked: the command itself will say why.
func fromPlatform(list func(context.Context, *api.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (found []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionLimit)
		defer cancel()
		if client, err := connect(); err == nil {
			for _, name := range list(ctx, client) {
				if strings.HasPrefix(name, typed) {
					found = append(found, plain.Text(name))
				}
			}
		}
		return found, cobra.ShellCompDirectiveNoFileComp
	}
}

func knownApps(ctx context.Context, client *api.Client) (names []string) {
	apps, _ := client.Apps(ctx)
	for _, app := range apps {
		names = append(names, app.Name)
	}
	return names
}

func knownNodes(ctx context.Context, client *api.Client) (names []string) {
	nodes, _ := client.Nodes(ctx)
	for _, node := range nodes {
		names = append(names, node.ID)
	}
	return names
}
