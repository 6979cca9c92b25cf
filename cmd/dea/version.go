package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"dea/internal/version"
)

func addVersion(root *cobra.Command) {
	build := version.ThisBuild()
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version and commit",
		Example: "  dea version\n  dea version --json",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(build)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "dea", build)
		return err
	}
	root.AddCommand(cmd)
	root.Version = build.String()
	root.SetVersionTemplate("dea {{.Version}}\n")
}
