package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"dea/internal/cli"
	"dea/internal/stack"
)

// catalogAction is a stack command, given the stacks of the folder that --data names.
type catalogAction func(cmd *cobra.Command, catalog *stack.Catalog, args []string) error

func stackCommand() *cobra.Command {
	group := &cobra.Command{
		Use:     "stack",
		Short:   "Add, list and remove the root filesystems that this machine's apps run on",
		Example: "  sudo dea stack add node node:22\n  sudo dea stack list",
		GroupID: cli.GroupOperator,
	}
	data := addDataFlag(group.PersistentFlags())
	add := func(cmd *cobra.Command, action catalogAction) {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			catalog, err := stack.NewCatalog(*data)
			if err == nil {
				err = action(cmd, catalog, args)
			}
			if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
				return fmt.Errorf("only root can use the stacks in %s: run this with sudo", *data)
			}
			return err
		}
		group.AddCommand(cmd)
	}
	add(stackAddCommand(data))
	add(stackListCommand())
	add(&cobra.Command{
		Use: "remove NAME", Short: "Remove a stack; instances that run on it keep running",
		Example: "  sudo dea stack remove node", Args: cobra.ExactArgs(1),
	}, removeStack)
	return group
}

func stackAddCommand(data *string) (*cobra.Command, catalogAction) {
	cmd := &cobra.Command{
		Use:   "add NAME SOURCE",
		Short: "Add or update a stack, from an image or a root filesystem",
		Example: `  dea stack add node node:22                    an image in a registry
  dea stack add node ./node.tar                 what docker save wrote, or an OCI layout
  dea stack add cflinuxfs4 ./cflinuxfs4.tar.gz  a root filesystem, as a tarball or a folder`,
		Args: cobra.ExactArgs(2),
	}
	var spec stack.Spec
	cmd.Flags().StringVar(&spec.HerokuStack, "heroku-stack", "", "the STACK that buildpacks see (default: what suits the distribution)")
	cmd.Flags().StringVar(&spec.CFStack, "cf-stack", "", "the CF_STACK that buildpacks see (default: what suits the distribution)")
	return cmd, func(cmd *cobra.Command, catalog *stack.Catalog, args []string) error {
		spec.Name, spec.PackagePath = args[0], args[1]
		if err := stack.CheckName(spec.Name); err != nil {
			return cli.Usagef("%w", err)
		}
		if _, err := os.Stat(*data); errors.Is(err, fs.ErrNotExist) {
			cmd.PrintErrf("Making the data folder %s. If your server uses another, name that with --data.\n", *data)
		}
		ctx, stop := untilStopped(cmd.Context())
		defer stop()
		added, err := catalog.Add(ctx, spec, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Added %s (%s). Use it with: dea push -s %[1]s\n", added.Name, added.Platform)
		return nil
	}
}

func stackListCommand() (*cobra.Command, catalogAction) {
	cmd := &cobra.Command{Use: "list", Short: "List this machine's stacks", Example: "  sudo dea stack list", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return cmd, func(cmd *cobra.Command, catalog *stack.Catalog, _ []string) error {
		stacks, err := catalog.List()
		if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(stacks)
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "NAME\tPLATFORM\tSTACK\tCF_STACK\tSOURCE")
		for _, s := range stacks {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", s.Name, s.Platform, s.HerokuStack, s.CFStack, s.Source)
		}
		return table.Flush()
	}
}

func removeStack(cmd *cobra.Command, catalog *stack.Catalog, args []string) error {
	deleted, err := catalog.Remove(args[0])
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Removed %s.\n", args[0])
	if !deleted {
		fmt.Fprintln(cmd.OutOrStdout(), "Its files stay while they are in use. An app that runs on it cannot start again until it is pushed with another stack.")
	}
	return nil
}
