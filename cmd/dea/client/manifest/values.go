package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/docker/go-units"

	"dea/internal/api"
	"dea/internal/form"
	"dea/internal/protocol"
)

// The values here are spelled the same in a manifest and in a flag.

// sizeForm is narrower than the library's, which also takes a bare number, exponents and "Inf".
var sizeForm = form.Of(`(?i)^\d{1,15}(\.\d+)? ?(b|[kmgt](i?b)?)$`)

// Megabytes reads a size such as 512M, 1.5G or 1536mb. Units are powers of 1024, and a part of a megabyte rounds up.
func Megabytes(size string) (int, error) {
	if !sizeForm.MatchString(size) {
		return 0, fmt.Errorf("%q is not a size with a unit, such as 512M or 1.5G", size)
	}
	bytes, err := units.RAMInBytes(size)
	if err != nil || bytes < protocol.MB || bytes >= units.PiB {
		return 0, fmt.Errorf("%q is out of range: a size is from 1M to 1023T", size)
	}
	return int((bytes + protocol.MB - 1) / protocol.MB), nil
}

// resets says whether a value is Cloud Foundry's way to take an earlier choice back.
func resets(value string) bool { return value == "" || value == "null" || value == "default" }

// Command reads a start command. The empty one is the droplet's own.
func Command(command string) *string {
	if resets(command) {
		command = ""
	}
	return &command
}

// HealthCheckType also takes none, the old name of process.
func HealthCheckType(name string) (*protocol.HealthCheckType, error) {
	kind := protocol.HealthCheckType(strings.ToLower(name))
	switch kind {
	case "none":
		kind = protocol.HealthProcess
	case "":
		return nil, errors.New("a health check's type must be port, http or process")
	}
	return &kind, protocol.HealthCheck{Type: kind}.Validate()
}

// within resolves a path from a folder. A manifest written on Windows may use backslashes.
func within(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, strings.ReplaceAll(path, `\`, "/"))
}

// Buildpacks reads a list of names, URLs and paths from dir, which it makes absolute. An empty result asks for detection.
func Buildpacks(names []string, dir string) (_ []api.Buildpack, err error) {
	buildpacks := []api.Buildpack{}
	for _, name := range names {
		if isLocal(name, dir) {
			if name, err = filepath.Abs(within(dir, name)); err != nil {
				return nil, err
			}
		}
		if !resets(name) {
			buildpacks = append(buildpacks, api.Buildpack{Name: name})
		} else if len(names) > 1 {
			return nil, errors.New("default, null or an empty name asks for detection, and cannot stand beside other buildpacks")
		}
	}
	return buildpacks, nil
}

var (
	remoteForm = regexp.MustCompile(`^[\w+.-]+://|^[\w.-]+@[\w.-]+:`)
	localForm  = regexp.MustCompile(`^[./]|\\|^\w:|\.(zip|tgz|tar|gz)$`)
)

// isLocal tells a path from a URL and from a built-in name. A folder called go does not shadow that name, and
// heroku/go is a name unless there is such a folder.
func isLocal(name, dir string) bool {
	if remoteForm.MatchString(name) {
		return false
	}
	_, err := os.Stat(within(dir, name))
	return localForm.MatchString(name) || strings.Contains(name, "/") && err == nil
}
