// Package api holds the types of the controller's HTTP API and a client for it. It builds on every platform.
// A Client is safe for concurrent use. docs/api.md is the reference.
package api

import (
	"time"

	"dea/internal/protocol"
)

// Config is client.json: where a platform is, and how to get in.
type Config struct {
	API      string `json:"api"`
	Token    string `json:"token"`
	CA       string `json:"ca,omitempty"`       // PEM certificates to trust besides the system's
	NATS     string `json:"nats,omitempty"`     // a URL with credentials
	Registry string `json:"registry,omitempty"` // a URL with credentials
	// Controllers are the host:port of a cluster's, which are tried over TLS when API does not answer.
	Controllers []string `json:"controllers,omitempty"`
}

// Process types with a meaning of their own.
const (
	ProcessWeb     = "web"     // gets the app's routes
	ProcessRelease = "release" // runs once before a rollout
)

// AppState sums up an app.
type AppState string

// An app that has no release to run is stopped.
const (
	AppStopped   AppState = "stopped"
	AppDeploying AppState = "deploying"
	AppRunning   AppState = "running"  // every wanted instance runs
	AppDegraded  AppState = "degraded" // some wanted instance does not
	AppSleeping  AppState = "sleeping" // web waits for a request, and every other wanted instance runs
)

// App is what is wanted of an app, and what runs.
type App struct {
	ID         string          `json:"id"`
	Name       string          `json:"name"`
	State      AppState        `json:"state"`
	Release    int             `json:"release"` // the one that serves; 0 before any has
	Stack      string          `json:"stack"`
	Buildpacks []string        `json:"buildpacks"`
	NodeLabels protocol.Labels `json:"node_labels,omitempty"` // that its nodes must have
	Routes     []string        `json:"routes"`                // host[/path]
	URLs       []string        `json:"urls"`                  // the routes, with the router's scheme and port
	Processes  []Process       `json:"processes"`
	Instances  []Instance      `json:"instances"` // one for each wanted index, and both releases' during a rollout
	Crashes    []Instance      `json:"crashes"`   // ended instances, not in Instances, whose files can be read; oldest first
	Created    time.Time       `json:"created"`

	SleepAfterSeconds int       `json:"sleep_after_seconds,omitempty"`
	AsleepSince       time.Time `json:"asleep_since,omitzero"`
}

// Process is one process type of an app.
type Process struct {
	Type        string               `json:"type"`
	Command     string               `json:"command"`
	Instances   int                  `json:"instances"`
	Running     int                  `json:"running"`
	MemoryMB    int                  `json:"memory_mb"`
	DiskMB      int                  `json:"disk_mb"`
	HealthCheck protocol.HealthCheck `json:"health_check"`
}

// Waiting is the state of a wanted instance that no node has yet. The other states are the agent's.
const Waiting = "WAITING"

// Instance is one index of a process type.
type Instance struct {
	ID      string    `json:"id"` // empty until its node has reported it
	Process string    `json:"process"`
	Index   int       `json:"index"`
	State   string    `json:"state"` // WAITING, STARTING, RUNNING, EVACUATING or CRASHED
	Node    string    `json:"node"`
	Release int       `json:"release"`
	Since   time.Time `json:"since,omitzero"`
	// ExitDescription is why the last instance at this index ended, also once another has taken its place.
	ExitDescription string          `json:"exit_description"`
	Crashes         int             `json:"crashes"`              // at this index, lately
	Flapping        bool            `json:"flapping,omitempty"`   // it waits out a back-off
	LastLines       string          `json:"last_lines,omitempty"` // of a process type's first that flaps; untrusted, and only with usage
	Reason          string          `json:"reason,omitempty"`     // what it waits for
	Warnings        []string        `json:"warnings,omitempty"`   // limits passed, calls refused; only from Client.AppWithUsage
	Usage           *protocol.Usage `json:"usage,omitempty"`      // only from Client.AppWithUsage
}

// ReleaseState says what became of a release.
type ReleaseState string

// A superseded release is one that served, or was ready to, and can be rolled back to.
const (
	ReleaseCurrent    ReleaseState = "current"
	ReleaseDeploying  ReleaseState = "deploying"
	ReleaseSuperseded ReleaseState = "superseded"
	ReleaseFailed     ReleaseState = "failed"
)

// Release is a droplet with the settings that it runs under.
type Release struct {
	Number      int                      `json:"number"`
	State       ReleaseState             `json:"state"`
	Description string                   `json:"description"` // what made it, such as "push" or "rollback to 3"
	Created     time.Time                `json:"created"`
	Droplet     string                   `json:"droplet"` // its SHA-1
	Buildpacks  []protocol.BuildpackUsed `json:"buildpacks"`
}

// Event is something that happened to an app.
type Event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Actor   string    `json:"actor,omitempty"` // the name of the token that asked for it; empty for the platform itself
	Message string    `json:"message"`
}

// Route leads to an app or to an outside address, never both.
type Route struct {
	Route   string `json:"route"` // host[/path]; a host with no dot is put under the platform's domain
	App     string `json:"app,omitempty"`
	Address string `json:"address,omitempty"` // host:port
	URL     string `json:"url,omitempty"`     // only in answers
}

// Scale changes one process type. A new size makes a release; a new count does not.
type Scale struct {
	Process   string `json:"process,omitempty"` // web if empty
	Instances *int   `json:"instances,omitempty"`
	MemoryMB  *int   `json:"memory_mb,omitempty"`
	DiskMB    *int   `json:"disk_mb,omitempty"`
	// SleepAfterSeconds is how long web may go without a request before it sleeps. 0 is never.
	SleepAfterSeconds *int `json:"sleep_after_seconds,omitempty"`
}

// EnvChange sets and removes variables, in one release.
type EnvChange struct {
	Set   map[string]string `json:"set,omitempty"`
	Unset []string          `json:"unset,omitempty"`
}

// Rollback names the release to copy. Zero is the last that served before the current one.
type Rollback struct {
	Release int `json:"release,omitempty"`
}

// FileURL is a signed URL of an instance's directory server.
type FileURL struct {
	URL string `json:"url"`
}

// Progress is one line of a streamed answer. The last has App or Error; an empty one only keeps the stream open.
type Progress struct {
	Step   string `json:"step,omitempty"`   // one line, for a person
	Output []byte `json:"output,omitempty"` // the next bytes from the build or the release process; untrusted
	App    *App   `json:"app,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// Error is the body of a refusal, or the end of a stream that failed.
type Error struct {
	Status  int    `json:"status"` // an HTTP status, also within a stream
	Message string `json:"message"`
	// Log is the last lines of the instance that failed; untrusted. What came as Output is not repeated.
	Log string `json:"log,omitempty"`
}

func (e *Error) Error() string { return e.Message }
