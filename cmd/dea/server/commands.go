// Package server is the commands that need Linux: the servers, and those that work on this machine's install.
// It is flags, signals and wiring.
package server

import "github.com/spf13/cobra"

// Commands are this package's commands, for the root command to add.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		upCommand(),
		agentCommand(),
		routerCommand(),
		controllerCommand(),
		registryCommand(),

		stackCommand(),
		doctorCommand(),
		backupCommand(),
		restoreCommand(),
		cleanCommand(),
	}
}
