package main

import (
	"github.com/spf13/cobra"

	"dea/cmd/dea/server"
	"dea/internal/cli"
)

func addServerCommands(root *cobra.Command) {
	root.AddGroup(&cobra.Group{ID: cli.GroupServer, Title: "Servers:"})
	root.AddCommand(server.Commands()...)
}
