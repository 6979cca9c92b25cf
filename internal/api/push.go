package api

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"iter"

	"dea/internal/protocol"
)

// Limits on a push, its local buildpacks included.
const (
	MaxPackageFiles = 500_000
	MaxPackageBytes = 8 << 30
)

// Push is an app's files and settings. A setting that is left out keeps its value from the last release.
type Push struct {
	Files      Listing                    `json:"files,omitzero"`
	Buildpacks []Buildpack                `json:"buildpacks,omitzero"` // nil keeps them; empty goes back to detection
	Stack      string                     `json:"stack,omitempty"`
	Env        map[string]string          `json:"env,omitempty"`        // laid over the app's
	Processes  map[string]ProcessSettings `json:"processes,omitempty"`  // by type; flags and top-level keys are web's
	NodeLabels protocol.Labels            `json:"node_labels,omitzero"` // that its nodes must have; nil keeps them, and empty drops them
	Services   []string                   `json:"services,omitempty"`   // bound beside the app's
	// Routes are added to the app's. An app that has none gets NAME.<domain>, unless they were taken away.
	Routes        []string                 `json:"routes,omitempty"`
	NoRoute       bool                     `json:"no_route,omitempty"`      // removes them all, and beats the others
	DefaultRoute  bool                     `json:"default_route,omitempty"` // NAME.<domain> if it has none
	RandomRoute   bool                     `json:"random_route,omitempty"`  // NAME-<random>.<domain> if it has none
	RouteProtocol protocol.BackendProtocol `json:"route_protocol,omitempty"`
	NoStart       bool                     `json:"no_start,omitempty"` // builds, and leaves the app stopped
}

// ProcessSettings is what a user chose for a process type. Nil keeps a value.
type ProcessSettings struct {
	Command           *string                   `json:"command,omitempty"` // "" goes back to the droplet's
	Instances         *int                      `json:"instances,omitempty"`
	MemoryMB          *int                      `json:"memory_mb,omitempty"`
	DiskMB            *int                      `json:"disk_mb,omitempty"`
	Timeout           *int                      `json:"timeout,omitempty"` // seconds to become healthy
	HealthCheck       *protocol.HealthCheckType `json:"health_check_type,omitempty"`
	Endpoint          *string                   `json:"health_check_endpoint,omitempty"`
	InvocationTimeout *int                      `json:"health_check_invocation_timeout,omitempty"`
	Interval          *int                      `json:"health_check_interval,omitempty"`
}

// Buildpack is a built-in name or a URL; or, with Files, a local folder, of which Name is only a label.
type Buildpack struct {
	Name  string `json:"name"`
	Files []File `json:"files,omitempty"`
}

// Listing gives the same files each time, until an error ends it. It need not hold them in memory.
type Listing = iter.Seq2[File, error]

// List is a listing of files that are in memory.
func List(files ...File) Listing {
	return func(yield func(File, error) bool) {
		for _, file := range files {
			if !yield(file, nil) {
				return
			}
		}
	}
}

// File is a folder if Dir is set, a symbolic link if Link is, and else a regular file.
type File struct {
	Path Name   `json:"path"` // from the root, with slashes, clean
	Mode uint32 `json:"mode"` // permission bits
	Dir  bool   `json:"dir,omitempty"`
	Link Name   `json:"link,omitempty"`
	Size int64  `json:"size,omitempty"`
	Hash Hash   `json:"sha256,omitzero"`
	// Open gives a regular file's content. Push calls it only for what the platform lacks, one file at a time.
	Open func() (io.ReadCloser, error) `json:"-"`
}

// HasContent says whether there are bytes to send.
func (f File) HasContent() bool { return !f.Dir && f.Link == "" && f.Size > 0 }

// Hash is the SHA-256 of a file's content.
type Hash [sha256.Size]byte

// MarshalText writes hex.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads hex.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return errors.New("a SHA-256 is 64 hex digits")
	}
	_, err := hex.Decode(h[:], text)
	return err
}
