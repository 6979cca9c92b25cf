package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/cli"
)

func nodesCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "nodes",
		Short:   "List the machines that run apps, their health and the room that they have",
		Example: "  dea nodes\n  dea nodes --json",
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) ([]api.Node, error) {
		return s.Nodes(ctx)
	}, func(p *page, nodes []api.Node) {
		slices.SortStableFunc(nodes, func(a, b api.Node) int { return cmp.Compare(a.Name, b.Name) })
		p.row("NODE", "ID", "STATE", "VERSION", "ADDRESS", "ZONE", "INSTANCES", "FREE MEMORY", "FREE DISK", "STACKS", "LABELS", "DETAILS")
		for _, node := range nodes {
			p.row(node.Name, short(node.ID), node.State, node.Version, node.IP, node.Zone, node.Instances,
				freeOf(&node.FreeMemoryMB, node.MemoryMB), freeOf(node.FreeDiskMB, node.DiskMB),
				strings.Join(node.Stacks, " "), node.Labels, nodeDetails(node))
		}
	})
}

func freeOf(free, total *int) string {
	switch {
	case free == nil:
		return ""
	case total == nil:
		return megabytesSize(*free)
	}
	return megabytesSize(*free) + " of " + megabytesSize(*total)
}

func nodeDetails(node api.Node) string {
	var parts []string
	if node.Reason != "" {
		parts = append(parts, node.Reason)
	}
	if node.Settings.MemoryMB != 0 || node.Settings.DiskMB != 0 {
		parts = append(parts, "resized")
	}
	if limit := node.Settings.MaxStarts; limit != 0 {
		parts = append(parts, count(limit, "start")+" at a time")
	}
	if node.State == api.NodeSilent && !node.LastSeen.IsZero() {
		parts = append(parts, "last heard "+time.Since(node.LastSeen).Round(time.Second).String()+" ago")
	}
	if !node.Stages && node.State != api.NodeSilent {
		parts = append(parts, "builds nothing")
	}
	return strings.Join(parts, "; ")
}

func drainCommand() *cobra.Command {
	var undo bool
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move a node's instances to other nodes, with no failed request",
		Long: `Move a node's instances to other nodes, and return when it is empty. Each serves until its replacement is healthy.
The node gets no work until --undo, even after a restart. NODE is a name, an id or the start of an id.`,
		Example: "  dea drain node-2\n  dea drain node-2 --undo",
		GroupID: cli.GroupOperator,
		Args:    takes("NODE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			node, err := s.ChangeNode(ctx, args[0], api.NodeChange{Drained: new(!undo)})
			if err == nil && !undo {
				node, err = s.awaitEmpty(ctx, node)
			}
			return s.nodeChanged(node, err)
		}),
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "let the node take work again")
	return cmd
}

func (s *session) awaitEmpty(ctx context.Context, node api.Node) (api.Node, error) {
	name, said := node.Name, ""
	for node.Instances+node.Starting+node.Stopping+node.Builds+node.Runs > 0 || node.State == api.NodeSilent {
		switch {
		case node.State == api.NodeSilent:
			return node, fmt.Errorf("the drain of %s is stored, but the node is silent, so what it runs is not known; see dea nodes", name)
		case !node.Settings.Drained:
			return node, fmt.Errorf("the drain of %s was undone meanwhile", name)
		case node.State == api.NodeDraining && node.Reason != "":
			return node, fmt.Errorf("%s still runs %s: %s. It moves as soon as it can; dea drain %[1]s --undo ends the drain",
				name, count(node.Instances, "instance"), node.Reason)
		}
		left := fmt.Sprintf("%s to move, %d stopping, %s", count(node.Instances, "instance"), node.Stopping, count(node.Builds, "build"))
		if node.Runs > 0 {
			left += ", " + count(node.Runs, "command") + " of dea run"
		}
		if left != said {
			s.progress.sayf("Draining %s: %s", name, left)
			said = left
		}
		time.Sleep(100 * time.Millisecond)
		var err error
		if node, err = s.Node(ctx, node.ID); err != nil {
			return node, fmt.Errorf("the drain of %s is stored, but could not be followed: %w", name, err)
		}
	}
	return node, nil
}

func (s *session) nodeChanged(node api.Node, err error) error {
	if err != nil {
		return err
	}
	text := fmt.Sprintf("%s is %s, with %s of memory free", node.Name, node.State, freeOf(&node.FreeMemoryMB, node.MemoryMB))
	if details := nodeDetails(node); details != "" {
		text += ": " + details
	}
	s.progress.sayf("%s", text)
	return nil
}
