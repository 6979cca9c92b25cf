// Command dea is the platform's servers and its client. This package is flags, signals and wiring.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client"
	"dea/internal/cli"
)

func main() {
	root := &cobra.Command{
		Use:   "dea",
		Short: "Push an app's source, and it runs in a container behind a router",
	}
	root.AddGroup(
		&cobra.Group{ID: cli.GroupApps, Title: "Apps:"},
		&cobra.Group{ID: cli.GroupOperator, Title: "Operating:"},
		&cobra.Group{ID: cli.GroupServer, Title: "Servers:"},
	)

	// Server commands.
	root.AddCommand(upCommand())
	root.AddCommand(agentCommand())
	root.AddCommand(routerCommand())
	root.AddCommand(controllerCommand())
	root.AddCommand(registryCommand())

	// Operators' commands.
	root.AddCommand(stackCommand())

	// Client commands.
	root.AddCommand(client.Commands()...)

	os.Exit(cli.Execute(root))
}
