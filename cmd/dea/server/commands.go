// Package server is the commands that need Linux: the servers, and those that work on this machine's install.
// It is flags, signals and wiring.
package server

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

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

// addDataFlag is for commands that work on an install's files. Its default follows DEA_CONFIG where that is the
// client.json in a data folder, as the client's commands do.
func addDataFlag(flags *pflag.FlagSet) *string {
	dir := "/var/lib/dea"
	if file := os.Getenv("DEA_CONFIG"); file != "" {
		if _, err := os.Stat(filepath.Join(filepath.Dir(file), "stacks", "trees")); err == nil {
			dir = filepath.Dir(file)
		}
	}
	return flags.String("data", dir, "the data `folder` of dea up, or the base_dir of dea agent")
}
