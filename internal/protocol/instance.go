package protocol

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// State is where an instance is in its life.
type State string

// Stopped and Crashed are final.
const (
	Born       State = "BORN"
	Starting   State = "STARTING"
	Running    State = "RUNNING"
	Stopping   State = "STOPPING"
	Stopped    State = "STOPPED"
	Crashed    State = "CRASHED"
	Resuming   State = "RESUMING"
	Evacuating State = "EVACUATING"
)

// States lists every state.
var States = []State{Born, Starting, Running, Stopping, Stopped, Crashed, Resuming, Evacuating}

// UnmarshalText takes any letter case. DELETED is a name of the 2013 protocol that no instance ever has.
func (s *State) UnmarshalText(text []byte) error {
	*s = State(strings.ToUpper(string(text)))
	if !slices.Contains(States, *s) && *s != "DELETED" {
		return fmt.Errorf("unknown state %.32q", text)
	}
	return nil
}

// Instance names an instance in heartbeats, exits and replies.
type Instance struct {
	Partition string `json:"cc_partition"`
	App       AppID  `json:"droplet"`
	Version   string `json:"version"`
	ID        string `json:"instance"`
	Index     int    `json:"index"`
}

// Filter picks among an app's instances. A nil list is no filter; an empty one matches nothing.
type Filter struct {
	App         AppID    `json:"droplet"`
	Version     string   `json:"version,omitempty"`
	Instances   []string `json:"instances,omitzero"`
	InstanceIDs []string `json:"instance_ids,omitzero"` // another name for Instances; both together are a union
	Indices     []int    `json:"indices,omitzero"`
	States      []State  `json:"states,omitzero"`
}

var errNoApp = errors.New("droplet is required")

// Validate wants an app.
func (f Filter) Validate() error {
	if f.App == "" {
		return errNoApp
	}
	return nil
}

// Matches says whether an instance passes every filter.
func (f Filter) Matches(in Instance, state State) bool {
	anyID := f.Instances == nil && f.InstanceIDs == nil
	return f.App == in.App &&
		(f.Version == "" || f.Version == in.Version) &&
		(anyID || slices.Contains(f.Instances, in.ID) || slices.Contains(f.InstanceIDs, in.ID)) &&
		(f.Indices == nil || slices.Contains(f.Indices, in.Index)) &&
		(f.States == nil || slices.Contains(f.States, state))
}

// WholeApp says whether nothing but the app is named.
func (f Filter) WholeApp() bool {
	return f.Version == "" && f.Instances == nil && f.InstanceIDs == nil && f.Indices == nil && f.States == nil
}

// Stop ends the live instances that match. Naming only the app also stops its stagings.
// Naming CRASHED among the states discards the matching crashes and their files.
type Stop struct {
	Filter
	// DrainSeconds is ours. Once its routes and port are closed, an instance has up to this long for the
	// connections that it still holds to end, before it gets SIGTERM.
	DrainSeconds int `json:"drain_seconds,omitempty"`
}

// Update replaces the routes of an app's instances.
type Update struct {
	App     AppID    `json:"droplet"`
	URIs    []string `json:"uris"`
	Version string   `json:"version,omitempty"` // adopted if given
	// OnlyVersion is ours: it leaves the instances of other versions, such as an app's workers, alone.
	OnlyVersion string `json:"only_version,omitempty"`
}

// Validate wants an app.
func (u Update) Validate() error { return Filter{App: u.App}.Validate() }

// FindDroplet gets one FoundDroplet for each matching instance.
type FindDroplet struct {
	Filter
	Path         *string `json:"path,omitempty"` // from /home/vcap; asks for FileURIv2
	IncludeStats bool    `json:"include_stats,omitempty"`
}

// FoundDroplet describes one instance.
type FoundDroplet struct {
	Agent string `json:"dea"`
	InstanceStatus
	Staged      string   `json:"staged"`
	FileURI     string   `json:"file_uri"`
	Credentials []string `json:"credentials"`
	FileURIv2   string   `json:"file_uri_v2,omitempty"`
	Stats       *Stats   `json:"stats,omitempty"`
	Warnings    []string `json:"warnings,omitempty"` // ours: what is wrong with a live instance, in words for its owner
}

// Stats is what a running instance may use and uses. Sizes are bytes.
type Stats struct {
	Name        string   `json:"name"`
	URIs        []string `json:"uris"`
	Host        string   `json:"host"`
	Port        uint16   `json:"port"`
	Uptime      int64    `json:"uptime"` // seconds
	MemoryQuota int64    `json:"mem_quota"`
	DiskQuota   int64    `json:"disk_quota"`
	FDQuota     int      `json:"fds_quota"`
	Usage       Usage    `json:"usage"`
}

// Usage is one sample.
type Usage struct {
	Time   string  `json:"time"`
	CPU    float64 `json:"cpu"` // 1 is one core
	Memory int64   `json:"mem"`
	Disk   int64   `json:"disk"`
}

// DropletStatus is one reply to droplet.status.
type DropletStatus struct {
	Name string   `json:"name"`
	URIs []string `json:"uris"`
}

// Heartbeat lists all of an agent's STARTING, RUNNING, EVACUATING and CRASHED instances.
type Heartbeat struct {
	Agent     string           `json:"dea"`
	Prod      bool             `json:"prod"`
	Instances []InstanceStatus `json:"droplets"`
}

// InstanceStatus is an instance and its state.
type InstanceStatus struct {
	Instance
	State State     `json:"state"`
	Since Timestamp `json:"state_timestamp"`
	// ExitStatus and ExitDescription are ours. They repeat a crash's Exited, so that losing it loses nothing.
	ExitStatus      *int   `json:"exit_status,omitempty"`
	ExitDescription string `json:"exit_description,omitempty"`
}

// ExitReason is why an instance ends.
type ExitReason string

// Any exit that nobody asked for is a crash, status 0 included.
const (
	ReasonCrashed    ExitReason = "CRASHED"
	ReasonStopped    ExitReason = "STOPPED"
	ReasonShutdown   ExitReason = "DEA_SHUTDOWN"
	ReasonEvacuation ExitReason = "DEA_EVACUATION"
)

// Exited is sent once for each instance.
type Exited struct {
	Instance
	Agent          string     `json:"dea,omitempty"` // ours
	Reason         ExitReason `json:"reason"`
	Status         int        `json:"exit_status"` // -1 if the process was not seen to exit; 128+n for signal n
	Description    string     `json:"exit_description"`
	CrashTimestamp int64      `json:"crash_timestamp,omitempty"`
}
