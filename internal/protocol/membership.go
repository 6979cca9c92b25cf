package protocol

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"dea/internal/form"
)

// The node protocol is ours. Every subject names the node, so that its NATS credential can be held to its own.

// SubjectNodeRegister is where a node sends its NodeRegistration.
func SubjectNodeRegister(agent string) string { return "node." + agent + ".register" }

// SubjectNodeHeartbeat is where a node sends each NodeHeartbeat.
func SubjectNodeHeartbeat(agent string) string { return "node." + agent + ".heartbeat" }

// SubjectNodeAnswer is where a node takes each NodeAnswer. A reply subject would let it aim the controller anywhere.
func SubjectNodeAnswer(agent string) string { return "dea." + agent + ".answer" }

// SubjectNodeStop is SubjectStop for one node.
func SubjectNodeStop(agent string) string { return "dea." + agent + ".stop" }

// SubjectNodeUpdate is SubjectUpdate for one node.
func SubjectNodeUpdate(agent string) string { return "dea." + agent + ".update" }

// SubjectResize is where a node takes a Resize. It replies with an Outcome.
func SubjectResize(agent string) string { return "dea." + agent + ".resize" }

// SubjectNodeCommand is where a node takes a NodeCommand. It replies with an Outcome.
func SubjectNodeCommand(agent string) string { return "dea." + agent + ".command" }

// HeaderRegistered marks the adverts and heartbeats of a registered node, which tell its controller nothing new.
const HeaderRegistered = "Dea-Registered"

// Room is an amount of a node's capacity.
type Room struct {
	MemoryMB int `json:"memory_mb"`
	DiskMB   int `json:"disk_mb"`
}

// NodeFacts is what does not change while an agent runs.
type NodeFacts struct {
	Name    string `json:"name"`
	IP      string `json:"ip"`
	Version string `json:"version"`
	Zone    string `json:"zone"`
	Labels  Labels `json:"labels,omitempty"`
	Stages  bool   `json:"stages"`
}

// NodeStatus is what every heartbeat repeats.
type NodeStatus struct {
	Total     Room       `json:"total"`
	Free      Room       `json:"free"`
	Stacks    []string   `json:"stacks"`
	Stopping  int        `json:"stopping,omitempty"` // instances that are no longer listed, and still hold room
	Leaving   bool       `json:"leaving,omitempty"`
	Unhealthy string     `json:"unhealthy,omitempty"` // why
	Usage     *NodeUsage `json:"usage,omitempty"`
}

// NodeUsage is what the whole machine has and really uses. The disk is the data folder's.
type NodeUsage struct {
	MemoryMB     int     `json:"memory_mb"`
	UsedMemoryMB int     `json:"used_memory_mb"`
	DiskMB       int     `json:"disk_mb"`
	UsedDiskMB   int     `json:"used_disk_mb"`
	Cores        int     `json:"cores"`
	UsedCores    float64 `json:"used_cores"`
}

// NodeRegistration begins a session. Its heartbeat is a whole one.
type NodeRegistration struct {
	NodeFacts
	NodeHeartbeat
}

// Validate bounds what the controller keeps and shows.
func (r NodeRegistration) Validate() error {
	if max(len(r.Name), len(r.IP), len(r.Version)) > maxNameBytes {
		return fmt.Errorf("name, ip and version may have up to %d bytes each", maxNameBytes)
	}
	return r.Labels.Validate()
}

// NodeHeartbeat has every change since the heartbeat numbered Base, so losing one, or its answer, loses nothing.
type NodeHeartbeat struct {
	Boot   string     `json:"boot"` // new at each start of the agent, which then counts from 1
	Number uint64     `json:"number"`
	Base   uint64     `json:"base"`            // 0 from a node that has no session
	Limits NodeLimits `json:"limits,omitzero"` // those that the node has adopted
	NodeStatus
	Whole     bool             `json:"whole,omitempty"` // Instances lists them all
	Instances []InstanceStatus `json:"instances,omitempty"`
	Gone      []string         `json:"gone,omitempty"`
	Exits     []NodeExit       `json:"exits,omitempty"`
}

// NodeExit is a crash that no controller has acknowledged. The instance may be gone.
type NodeExit struct {
	InstanceStatus
	First uint64 `json:"first"` // the first heartbeat to have it
}

// NodeAnswer acknowledges a heartbeat or a registration, unless it asks for a resync. Each has all the settings.
type NodeAnswer struct {
	Number   uint64  `json:"number"`
	Resync   bool    `json:"resync,omitempty"` // register again, and keep the work
	Interval float64 `json:"interval"`         // seconds until the next heartbeat, if nothing changes
	Refused  string  `json:"refused,omitempty"`
	NodeLimits
}

// NodeLimits is what an operator has set for a node. Zero leaves it to the node.
type NodeLimits struct {
	MemoryMB  int `json:"memory_mb,omitempty"`
	DiskMB    int `json:"disk_mb,omitempty"`
	MaxStarts int `json:"max_starts,omitempty"` // instances that may be STARTING at once
}

// Validate checks the ranges.
func (l NodeLimits) Validate() error {
	if min(l.MemoryMB, l.DiskMB, l.MaxStarts) < 0 || max(l.MemoryMB, l.DiskMB, l.MaxStarts) > maxSizeMB {
		return fmt.Errorf("a node's memory, disk and starts must each be from 0 to %d", maxSizeMB)
	}
	return nil
}

// Pause is the interval, within reason.
func (a NodeAnswer) Pause() time.Duration {
	return time.Duration(min(max(a.Interval, 0.05), 60) * float64(time.Second))
}

// Resize changes the memory limit of the live instances that match, without a restart.
type Resize struct {
	Filter
	MemoryMB int `json:"mem"`
}

// Validate wants an app and a size.
func (r Resize) Validate() error {
	if r.MemoryMB < 1 || r.MemoryMB > maxSizeMB {
		return fmt.Errorf("mem must be from 1 to %d", maxSizeMB)
	}
	return r.Filter.Validate()
}

// NodeAction is something that a node does once.
type NodeAction string

// The actions of a NodeCommand.
const (
	NodeClean     NodeAction = "clean"      // discard crashes, and the droplets and stacks that nothing uses
	NodeRotateKey NodeAction = "rotate-key" // sign URLs with a new key
	NodeShutdown  NodeAction = "shutdown"   // stop every instance, and exit
)

// NodeActions lists them all.
var NodeActions = []NodeAction{NodeClean, NodeRotateKey, NodeShutdown}

// NodeCommand is an operator's.
type NodeCommand struct {
	Action NodeAction `json:"action"`
}

// Validate wants a known action.
func (c NodeCommand) Validate() error {
	if !slices.Contains(NodeActions, c.Action) {
		return fmt.Errorf("the action %.32q is not one of %v", c.Action, NodeActions)
	}
	return nil
}

// Outcome is the reply to a command. It is empty if that was done.
type Outcome struct {
	Error string `json:"error,omitempty"`
}

// OutcomeOf reports an error, or its absence.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	return Outcome{Error: err.Error()}
}

// Labels describe a node, or the nodes that an app may run on.
type Labels map[string]string

// LabelZone is a label that every node has.
const LabelZone = "zone"

const maxLabels = 64

var labelForm = form.Of(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)

// Validate checks the number of labels, and their form.
func (l Labels) Validate() error {
	if len(l) > maxLabels {
		return errors.New("over the limit of 64 labels")
	}
	for _, name := range slices.Sorted(maps.Keys(l)) {
		if !labelForm.MatchString(name) || !labelForm.MatchString(l[name]) {
			return fmt.Errorf("%.130q is not a label: its name and its value each have 1 to 63 letters, digits and . _ / -", name+"="+l[name])
		}
	}
	return nil
}

// String is NAME=VALUE pairs in order, with commas between them.
func (l Labels) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, name+"="+l[name])
	}
	return strings.Join(pairs, ",")
}
