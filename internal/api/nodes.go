package api

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"dea/internal/protocol"
)

// NodeState sums up a node. Only a ready one gets new work.
type NodeState string

// The instances of a node that is draining, refused or leaving are moved to others. An unhealthy one keeps its own.
const (
	NodeReady     NodeState = "ready"
	NodeUnhealthy NodeState = "unhealthy"
	NodeDraining  NodeState = "draining"
	NodeDrained   NodeState = "drained"
	NodeRefused   NodeState = "refused"
	NodeLeaving   NodeState = "leaving"
	NodeSilent    NodeState = "silent"
)

// Node is an agent that the controller hears from, or misses. What an agent of the original protocol does not say is empty or null.
type Node struct {
	ID      string          `json:"id"`
	Name    string          `json:"name"`
	State   NodeState       `json:"state"`
	Reason  string          `json:"reason,omitempty"` // why it is unhealthy or refused, or why a drain cannot go on
	Version string          `json:"version"`
	IP      string          `json:"ip"`
	Zone    string          `json:"zone"`
	Labels  protocol.Labels `json:"labels"`
	Stacks  []string        `json:"stacks"`
	Stages  bool            `json:"stages"`

	MemoryMB     *int                `json:"memory_mb"`
	DiskMB       *int                `json:"disk_mb"`
	FreeMemoryMB int                 `json:"free_memory_mb"`
	FreeDiskMB   *int                `json:"free_disk_mb"`
	Usage        *protocol.NodeUsage `json:"usage"`

	Instances int          `json:"instances"`
	Starting  int          `json:"starting"`
	Stopping  int          `json:"stopping"`
	Builds    int          `json:"builds"`
	Runs      int          `json:"runs"` // commands of dea run
	Settings  NodeSettings `json:"settings"`
	LastSeen  time.Time    `json:"last_seen,omitzero"` // absent if this leader has never heard it
}

// NodeSettings is what operators have set for a node. It outlasts the node's restarts.
type NodeSettings struct {
	Drained bool `json:"drained,omitempty"`
	Denied  bool `json:"denied,omitempty"`
	protocol.NodeLimits
}

// NodeChange changes NodeSettings. Nil keeps a value, and a limit of zero goes back to the node's own.
type NodeChange struct {
	Drained   *bool `json:"drained,omitempty"`
	Denied    *bool `json:"denied,omitempty"`
	MemoryMB  *int  `json:"memory_mb,omitempty"`
	DiskMB    *int  `json:"disk_mb,omitempty"`
	MaxStarts *int  `json:"max_starts,omitempty"`
}

// Placement is how instances are shared out.
type Placement string

// Spread goes over zones and then nodes; Pack fills each node before the next.
const (
	Spread Placement = "spread"
	Pack   Placement = "pack"
)

// NodePolicy holds for all nodes.
type NodePolicy struct {
	Placement   Placement `json:"placement"`
	MinVersion  string    `json:"min_version"` // empty takes any
	MinMemoryMB int       `json:"min_memory_mb"`
}

// NodePolicyChange changes the NodePolicy. Nil keeps a value.
type NodePolicyChange struct {
	Placement   *Placement `json:"placement,omitempty"`
	MinVersion  *string    `json:"min_version,omitempty"`
	MinMemoryMB *int       `json:"min_memory_mb,omitempty"`
}

func nodePath(node string) string { return "/v1/nodes/" + url.PathEscape(node) }

// Node finds one by its name, its id or the start of its id.
func (c *Client) Node(ctx context.Context, node string) (Node, error) {
	return call[Node](ctx, c, http.MethodGet, nodePath(node), nil)
}

// ChangeNode returns once the change is stored. A drain goes on after that.
func (c *Client) ChangeNode(ctx context.Context, node string, change NodeChange) (Node, error) {
	return call[Node](ctx, c, http.MethodPatch, nodePath(node), change)
}

// CommandNode returns once the node has done it, or for a shutdown has begun to.
func (c *Client) CommandNode(ctx context.Context, node string, action protocol.NodeAction) (Node, error) {
	return call[Node](ctx, c, http.MethodPost, nodePath(node)+"/commands", protocol.NodeCommand{Action: action})
}

// NodePolicy gives the policy.
func (c *Client) NodePolicy(ctx context.Context) (NodePolicy, error) {
	return call[NodePolicy](ctx, c, http.MethodGet, "/v1/node-policy", nil)
}

// ChangeNodePolicy gives the policy as it now is.
func (c *Client) ChangeNodePolicy(ctx context.Context, change NodePolicyChange) (NodePolicy, error) {
	return call[NodePolicy](ctx, c, http.MethodPatch, "/v1/node-policy", change)
}
