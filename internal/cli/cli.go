// Package cli is what all of dea's commands share: the exit status and the difference between failure and misuse.
package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// Groups of the root command's help.
const (
	GroupApps     = "apps"
	GroupOperator = "operator"
	GroupServer   = "server"
)

type usageError struct{ error }

// Usagef is the error of a command that was called wrongly.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// ExitStatus is the error of a command that ends with another program's status, and has nothing to add.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Execute runs the command line and returns the exit status: 0 done, 1 failed, 2 wrong usage.
func Execute(root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	// Whatever cobra refuses before a command runs (its name, flags or arguments) is wrong usage.
	ran := false
	var watch func(*cobra.Command)
	watch = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				ran = true
				return run(cmd, args)
			}
		} else if cmd.HasParent() && cmd.HasSubCommands() {
			// Left alone, cobra answers a mistyped subcommand with help and status 0.
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(*cobra.Command, []string) error { return Usagef("a subcommand is needed") }
		}
		for _, child := range cmd.Commands() {
			watch(child)
		}
	}
	watch(root)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	root.PrintErrln("dea:", err)
	if _, misuse := errors.AsType[usageError](err); ran && !misuse {
		return 1
	}
	root.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
	return 2
}
