// Package version says which release and commit this program is, and orders releases. It keeps no state.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"golang.org/x/mod/semver"
)

// Current is this release, as a semantic version.
const Current = "0.1.0"

// Valid reports whether a text is a version, such as 1.2.3, v1.2 or 1.2.3-rc.1.
func Valid(version string) bool { return semver.IsValid(tagged(version)) }

// Compare is negative if a is older than b, and zero if they are the same. A text that is not Valid, such as the
// empty one, is older than every version.
func Compare(a, b string) int { return semver.Compare(tagged(a), tagged(b)) }

func tagged(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// Build describes a program. One that was built outside a git checkout has no commit.
type Build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"` // the checkout had changes that were not committed
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// ThisBuild describes the running program.
func ThisBuild() Build {
	build := Build{Version: Current, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				build.Commit = setting.Value
			case "vcs.modified":
				build.Modified = setting.Value == "true"
			}
		}
	}
	return build
}

func (b Build) String() string {
	var commit string
	if b.Modified {
		commit = fmt.Sprintf("commit %.12s with changes, ", b.Commit)
	} else if b.Commit != "" {
		commit = fmt.Sprintf("commit %.12s, ", b.Commit)
	}
	return fmt.Sprintf("%s (%s%s, %s)", b.Version, commit, b.Go, b.Platform)
}
