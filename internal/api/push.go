package api

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"dea/internal/protocol"
)

// Limits on a push, its local buildpacks included.
const (
	MaxPackageFiles = 500_000
	MaxPackageBytes = 8 << 30
)

// Push is an app's files and settings. A setting that is left out keeps its value from the last release.
type Push struct {
	Files      []File                     `json:"files,omitempty"`
	Buildpacks []Buildpack                `json:"buildpacks,omitzero"` // nil keeps them; empty goes back to detection
	Stack      string                     `json:"stack,omitempty"`
	Env        map[string]string          `json:"env,omitempty"`       // laid over the app's
	Processes  map[string]ProcessSettings `json:"processes,omitempty"` // by type; flags and top-level keys are web's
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

// Contents lists the files that have content, the local buildpacks' too, once for each hash.
func (p Push) Contents() []File {
	contents, seen := make([]File, 0, len(p.Files)), make(map[Hash]bool, len(p.Files))
	add := func(files []File) {
		for _, file := range files {
			if file.HasContent() && !seen[file.Hash] {
				seen[file.Hash] = true
				contents = append(contents, file)
			}
		}
	}
	add(p.Files)
	for _, buildpack := range p.Buildpacks {
		add(buildpack.Files)
	}
	return contents
}

// Hashes is the question of which contents the platform lacks, and its answer.
type Hashes struct {
	Hashes []Hash `json:"hashes"`
}

// Upload is how far the sending of an app's changed files has come.
type Upload struct {
	Files       int
	Sent, Total int64 // bytes
}

// Push uploads what the platform lacks, builds it and rolls it out, making the app if there is none. It returns when
// the new release serves. uploading is called once before the first byte and as they go; it and watch may be nil,
// and are never called at the same time.
func (c *Client) Push(ctx context.Context, app string, push Push, uploading func(Upload), watch Watcher) (App, error) {
	if err := checkText(push.Env); err != nil {
		return App{}, err
	}
	if uploading == nil {
		uploading = func(Upload) {}
	}
	result, err := c.pushOnce(ctx, app, push, uploading, watch)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusPreconditionFailed {
		// Another push replaced the platform's files between our question and our upload.
		return c.pushOnce(ctx, app, push, uploading, watch)
	}
	return result, err
}

func (c *Client) pushOnce(ctx context.Context, app string, push Push, uploading func(Upload), watch Watcher) (App, error) {
	contents := push.Contents()
	var all Hashes
	for _, file := range contents {
		all.Hashes = append(all.Hashes, file.Hash)
	}
	missing, err := call[Hashes](ctx, c, http.MethodPost, appPath(app, "missing"), all)
	if err != nil {
		return App{}, err
	}
	wanted := map[Hash]bool{}
	for _, hash := range missing.Hashes {
		wanted[hash] = true
	}
	contents = slices.DeleteFunc(contents, func(file File) bool { return !wanted[file.Hash] })

	body, bodyWriter := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := writePush(bodyWriter, push, contents, uploading)
		bodyWriter.CloseWithError(err)
		written <- err
	}()
	response, err := c.send(ctx, http.MethodPost, appPath(app, "push"), "application/octet-stream", body)
	if err != nil {
		body.Close()
	}
	if writeErr := <-written; err != nil && writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		return App{}, writeErr
	}
	if err != nil {
		return App{}, err
	}
	return readStream(response, watch)
}

func writePush(to io.Writer, push Push, contents []File, uploading func(Upload)) error {
	header := PushHeader{Push: push}
	meter := &meter{to: to, report: uploading, Upload: Upload{Files: len(contents)}}
	for _, file := range contents {
		header.Sent = append(header.Sent, file.Hash)
		meter.Total += file.Size
	}
	uploading(meter.Upload)
	if err := header.write(to); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(meter, 256<<10)
	for _, file := range contents {
		if err := copyContent(buffered, file); err != nil {
			return fmt.Errorf("upload %s: %w", file.Path, err)
		}
	}
	return buffered.Flush()
}

func copyContent(to io.Writer, file File) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err = io.CopyN(to, content, file.Size); errors.Is(err, io.EOF) {
		return errors.New("it changed during the push; push again")
	}
	return err
}

type meter struct {
	Upload
	to     io.Writer
	report func(Upload)
}

func (m *meter) Write(data []byte) (int, error) {
	n, err := m.to.Write(data)
	m.Sent += int64(n)
	m.report(m.Upload)
	return n, err
}
