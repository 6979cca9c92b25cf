package scheduler

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"dea/internal/protocol"
)

// Version is the protocol's version of an instance, in a form that a new leader can read back from a heartbeat.
type Version struct {
	Process string
	Release int
	Run     string // new at each rollout, so that a restart replaces instances of the same release
}

func (v Version) String() string { return fmt.Sprintf("%s.%d.%s", v.Process, v.Release, v.Run) }

// parseVersion is the inverse of String. Other text gives a version that no plan wants.
func parseVersion(text string) Version {
	process, rest, _ := strings.Cut(text, ".")
	number, run, _ := strings.Cut(rest, ".")
	release, _ := strconv.Atoi(number)
	return Version{Process: process, Release: release, Run: run}
}

// Plan is what is wanted of one app. It must not be changed once it is handed over.
type Plan struct {
	Groups []Group // one for each process type
	URIs   []string
	// Trial marks groups that may yet fail. Their crashes are not restarted, and the instances that they replace
	// stay until every group has a healthy instance.
	Trial bool
	// Serving is what a trial would replace. Those of its instances that crash or are lost meanwhile are restarted.
	Serving []Group
	// KeepCrashesOf names the releases whose crashed instances stay on their nodes, for their logs.
	KeepCrashesOf []int
	Grown         Grown
}

// Grown says that the instances which began under one release were resized into another. Their version stays.
type Grown struct{ From, To int }

// release is the one that instances of a version are shown under.
func (p Plan) release(version Version) int {
	if version.Release == p.Grown.From {
		return p.Grown.To
	}
	return version.Release
}

// Group is the instances of one process type.
type Group struct {
	Version Version
	Count   int
	Labels  protocol.Labels // that its nodes must have
	Once    bool            // started at most once, however it ends
	Start   protocol.Start  // without what the scheduler knows: app, version, index, partition and URIs
}

func (p Plan) group(process string) *Group {
	for i := range p.Groups {
		if p.Groups[i].Version.Process == process {
			return &p.Groups[i]
		}
	}
	return nil
}

func (p Plan) serves(version Version) bool {
	return slices.ContainsFunc(p.Serving, func(g Group) bool { return g.Version == version })
}

// wants says whether an instance is the very one that belongs at its index.
func (p Plan) wants(version Version, index int) bool {
	group := p.group(version.Process)
	return group != nil && group.Version == version && index < group.Count
}
