package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"dea/controller/source"
	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
)

// storeFormat changes when an older controller could no longer read the records. docs/controller.md describes them.
const storeFormat = 1

const (
	installKey = "install"
	rosterKey  = "nodes"
)

func appKey(id protocol.AppID) string    { return "app." + string(id) }
func eventsKey(id protocol.AppID) string { return "events." + string(id) }
func releaseKey(id protocol.AppID, number int) string {
	return fmt.Sprintf("release.%s.%d", id, number)
}

// install is written by the first leader.
type install struct {
	Format    int    `json:"format"`
	Partition string `json:"partition"` // marks the instances that are ours
	BlobKey   string `json:"blob_key"`  // signs blob URLs
}

// readInstall gives the zero value for a new store.
func readInstall(ctx context.Context, from *store.Store) (install, error) {
	var stored install
	revision, err := from.Get(ctx, installKey, &stored)
	if err == nil && revision != 0 && stored.Format != storeFormat {
		err = fmt.Errorf("the store has format %d, and this dea reads format %d: %w", stored.Format, storeFormat, bus.ErrNewer)
	}
	return stored, err
}

// appRecord is what is wanted of an app. One that others can see is never changed, only replaced.
type appRecord struct {
	ID      protocol.AppID `json:"id"`
	Name    string         `json:"name"`
	Created time.Time      `json:"created"`
	Stopped bool           `json:"stopped"`
	Release int            `json:"release"` // the one that serves, or would if the app were started
	Run     string         `json:"run"`
	// Began is the release under which the run began, if its instances have since grown into Release.
	Began  int      `json:"began,omitempty"`
	Counts counts   `json:"instances"`
	Routes []string `json:"routes"`
	// SleepAfter is in seconds. While Asleep is set, no web instance is wanted.
	SleepAfter int       `json:"sleep_after_seconds,omitempty"`
	Asleep     time.Time `json:"asleep_since,omitzero"`
	// RoutesChosen keeps a push from bringing back the default route once the user has removed it.
	RoutesChosen bool                  `json:"routes_chosen"`
	Source       source.Stored         `json:"source"`
	Caches       map[string]store.Blob `json:"caches"`           // by stack
	Calls        []protocol.AppID      `json:"calls,omitempty"`  // the apps that it may call
	Egress       []protocol.EgressRule `json:"egress,omitempty"` // what else an operator has opened to it
}

func (r appRecord) clone() appRecord {
	r.Counts, r.Routes, r.Caches = cloneMap(r.Counts), slices.Clone(r.Routes), cloneMap(r.Caches)
	return r
}

// cloneMap never returns nil.
func cloneMap[M ~map[K]V, K comparable, V any](from M) M {
	to := make(M, len(from))
	maps.Copy(to, from)
	return to
}

// counts is the instances that a user asked for, by process type.
type counts map[string]int

func (c counts) of(process string) int {
	if count, chosen := c[process]; chosen || process != api.ProcessWeb {
		return count
	}
	return 1
}

// release is a droplet and everything that it runs with. One that others can see is never changed, only replaced.
type release struct {
	Number      int       `json:"number"`
	Description string    `json:"description"`
	Created     time.Time `json:"created"`
	Adopted     bool      `json:"adopted"`  // it is, or once was, the app's release
	Prepared    bool      `json:"prepared"` // its release process need not run

	Stack         string                   `json:"stack"`
	Buildpacks    []buildpack              `json:"buildpacks"`
	Env           map[string]string        `json:"env"`
	Processes     map[string]process       `json:"processes"`
	RouteProtocol protocol.BackendProtocol `json:"route_protocol,omitempty"`
	NodeLabels    protocol.Labels          `json:"node_labels,omitempty"`
	Services      []string                 `json:"services,omitempty"` // by name, in the order of their binding
	Droplet       *droplet                 `json:"droplet"`            // nil if it only holds variables for the first push
}

type buildpack struct {
	Name    string      `json:"name"`
	Archive *store.Blob `json:"archive,omitempty"` // of a local folder
}

// process is what a user chose for a process type. Zero is the default.
type process struct {
	Command     string               `json:"command,omitempty"`
	MemoryMB    int                  `json:"memory_mb,omitempty"`
	DiskMB      int                  `json:"disk_mb,omitempty"`
	Timeout     int                  `json:"timeout,omitempty"`
	HealthCheck protocol.HealthCheck `json:"health_check,omitzero"`
}

type droplet struct {
	store.Blob
	SHA1       string                   `json:"sha1"`
	Commands   map[string]string        `json:"commands"` // by process type
	Buildpacks []protocol.BuildpackUsed `json:"buildpacks"`
}

func (r *release) blobs() []store.Blob {
	var blobs []store.Blob
	if r.Droplet != nil {
		blobs = append(blobs, r.Droplet.Blob)
	}
	for _, buildpack := range r.Buildpacks {
		if buildpack.Archive != nil {
			blobs = append(blobs, *buildpack.Archive)
		}
	}
	return blobs
}

// outsideRoute leads to an address that is no app's.
type outsideRoute struct {
	Route string `json:"route"`
	Host  string `json:"host"`
	Port  uint16 `json:"port"`
}
