package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/protocol"
)

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Resize, limit, clean, deny or shut down a node",
		Long:    "Resize, limit, clean, deny or shut down a node. NODE is a name, an id or the start of an id, as dea nodes shows them.",
		Example: "  dea node resize node-2 -m 16G\n  dea node clean node-2\n  dea node policy --placement pack",
		GroupID: cli.GroupOperator,
	}
	cmd.AddCommand(
		nodeResizeCommand(), nodeLimitCommand(), nodeShutdownCommand(), nodePolicyCommand(),
		nodeChangeCommand("deny", "Refuse a node, and move its instances to others", &api.NodeChange{Denied: new(true)}),
		nodeChangeCommand("allow", "Let a denied node in again", &api.NodeChange{Denied: new(false)}),
		nodeActionCommand(protocol.NodeClean, "Remove a node's crashed instances, and the droplets and stacks that it does not use", "%s is cleaned"),
		nodeActionCommand(protocol.NodeRotateKey, "Have a node sign its URLs with a new key", "%s has a new key; the URLs that it has signed last out their hour"),
	)
	return cmd
}

func nodeChangeCommand(name, summary string, change *api.NodeChange) *cobra.Command {
	return &cobra.Command{
		Use:     name + " NODE",
		Short:   summary,
		Example: "  dea node " + name + " node-2",
		Args:    takes("NODE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			return s.nodeChanged(s.ChangeNode(ctx, args[0], *change))
		}),
	}
}

func nodeResizeCommand() *cobra.Command {
	var change api.NodeChange
	cmd := nodeChangeCommand("resize", "Change the memory and disk that a node offers, with no restart", &change)
	cmd.Long = cmd.Short + ".\nWhat it already runs stays, even if that is more."
	cmd.Example = "  dea node resize node-2 -m 16G -k 200G\n  dea node resize node-2 --reset"
	cmd.Flags().VarP(sizeFlag(&change.MemoryMB), "memory", "m", "memory for all its instances, such as 16G")
	cmd.Flags().VarP(sizeFlag(&change.DiskMB), "disk", "k", "disk for all its instances, such as 200G")
	reset := cmd.Flags().Bool("reset", false, "go back to the node's own figures")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *reset == (change != api.NodeChange{}) {
			return cli.Usagef("give a size with -m or -k, or else --reset")
		}
		if *reset {
			change = api.NodeChange{MemoryMB: new(0), DiskMB: new(0)}
		}
		return nil
	}
	return cmd
}

func nodeLimitCommand() *cobra.Command {
	var change api.NodeChange
	cmd := nodeChangeCommand("limit", "Cap how many instances a node starts at a time", &change)
	cmd.Example = "  dea node limit node-2 --starts 4\n  dea node limit node-2 --starts 0"
	cmd.Flags().Var(numberFlag(&change.MaxStarts, 0), "starts", "how many may be starting at once; 0 is no limit")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if change.MaxStarts == nil {
			return cli.Usagef("give the limit with --starts")
		}
		return nil
	}
	return cmd
}

func nodeActionCommand(action protocol.NodeAction, summary, done string) *cobra.Command {
	return &cobra.Command{
		Use:     string(action) + " NODE",
		Short:   summary,
		Example: "  dea node " + string(action) + " node-2",
		Args:    takes("NODE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			node, err := s.CommandNode(ctx, args[0], action)
			if err == nil {
				s.progress.sayf(done, node.Name)
			}
			return err
		}),
	}
}

func nodeShutdownCommand() *cobra.Command {
	cmd := nodeActionCommand(protocol.NodeShutdown, "Have a node stop its instances and exit, as on SIGTERM", "%s is shutting down")
	force := cmd.Flags().BoolP("force", "f", false, "even if it runs instances, whose requests may then fail")
	checkEmpty := connected(func(ctx context.Context, s *session, args []string) error {
		node, err := s.Node(ctx, args[0])
		if err == nil && node.Instances+node.Runs > 0 && !*force {
			return fmt.Errorf("%s runs %s; move them first with dea drain %s, or add -f", node.Name, count(node.Instances+node.Runs, "instance"), args[0])
		}
		return err
	})
	shutDown := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkEmpty(cmd, args); err != nil {
			return err
		}
		return shutDown(cmd, args)
	}
	return cmd
}

func nodePolicyCommand() *cobra.Command {
	var change api.NodePolicyChange
	cmd := reporting(&cobra.Command{
		Use:     "policy",
		Short:   "Show or change how instances are placed, and which nodes are refused",
		Example: "  dea node policy\n  dea node policy --placement pack\n  dea node policy --min-version 0.2.0 --min-memory 2G",
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) (api.NodePolicy, error) {
		if change == (api.NodePolicyChange{}) {
			return s.NodePolicy(ctx)
		}
		return s.ChangeNodePolicy(ctx, change)
	}, func(p *page, policy api.NodePolicy) {
		p.row("Placement:", policy.Placement)
		p.row("Oldest version:", cmp.Or(policy.MinVersion, "any"))
		p.row("Least memory:", megabytesSize(policy.MinMemoryMB))
	})
	cmd.Flags().Var(wordFlag(&change.Placement, "HOW"), "placement", "spread over zones and nodes, or pack each node before the next")
	cmd.Flags().Var(wordFlag(&change.MinVersion, "VERSION"), "min-version", "refuse older nodes; '' takes any")
	cmd.Flags().Var(sizeFlag(&change.MinMemoryMB), "min-memory", "refuse nodes that offer less")
	return cmd
}

func wordFlag[T ~string](to **T, kind string) pflag.Value {
	return optional[T]{to, kind, func(text string) (*T, error) { return new(T(text)), nil }}
}
