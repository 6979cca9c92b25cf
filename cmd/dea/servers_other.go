//go:build !linux

package main

import "github.com/spf13/cobra"

func addServerCommands(root *cobra.Command) {
	root.Long = root.Short + ".\n\nThis is the client alone. The servers, such as dea up, run on Linux."
}
