// Command dea is the platform's client and, on Linux, its servers.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client"
	"dea/internal/cli"
)

func main() { os.Exit(cli.Execute(rootCommand())) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "dea",
		Short:   "Push an app's source, and it runs in a container behind a router",
		Example: "  sudo dea up      # on Linux; or use another machine's platform with dea login\n  dea push shop\n  dea logs shop -f",
	}
	root.AddGroup(
		&cobra.Group{ID: cli.GroupApps, Title: "Apps:"},
		&cobra.Group{ID: cli.GroupOperator, Title: "Operating:"},
	)
	addServerCommands(root)
	root.AddCommand(client.Commands()...)
	addVersion(root)
	client.AddCompletions(root)
	return root
}
