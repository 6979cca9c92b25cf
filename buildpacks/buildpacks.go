// Package buildpacks holds the built-in buildpacks, embedded in the binary. They use the stack's own toolchains.
//
// One that builds something is a bash script in Cloud Foundry's supply form. Detection, and the two that have nothing
// to build, are Go that looks only at names and modes, so that a small app stages without a process being started.
// Everything here is read-only and safe for concurrent use.
package buildpacks

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

//go:embed lib.sh nodejs python go java ruby
var scripts embed.FS

// StaticServer is where every container has dea-static.
const StaticServer = "/run/dea/dea-static"

// Builtin is one built-in buildpack.
type Builtin struct {
	Name  string
	Title string
	// Web gives the start command of a buildpack that has no scripts, or "". It is nil for the others.
	Web func(App) string
	// Check is a command that ends the build if the app's settings are bad. It may be nil or return nil.
	Check func(App) []string

	claims func(App) bool
}

// In the order of detection. A site that says that it is static is one, whatever else it holds.
var builtins = []*Builtin{
	{Name: "static", Title: "Static site", claims: App.isSite, Web: serveSite, Check: checkSite},
	{Name: "ruby", Title: "Ruby", claims: holding("Gemfile")},
	{Name: "nodejs", Title: "Node.js", claims: holding("package.json")},
	{Name: "python", Title: "Python", claims: holding("requirements.txt", "pyproject.toml", "Pipfile", "setup.py", ".python-version")},
	{Name: "java", Title: "Java", claims: holding("pom.xml", "META-INF/MANIFEST.MF", "*.jar")},
	{Name: "go", Title: "Go", claims: holding("go.mod")},
	{Name: "binary", Title: "Binary", claims: App.isRunnable, Web: App.onlyProgram},
}

// Named finds a buildpack by our name, Cloud Foundry's (go_buildpack) or Heroku's (heroku/go). It returns nil if
// there is none.
func Named(name string) *Builtin {
	name = strings.TrimSuffix(strings.TrimPrefix(name, "heroku/"), "_buildpack")
	switch name {
	case "staticfile":
		name = "static"
	case "node":
		name = "nodejs"
	}
	for _, b := range builtins {
		if b.Name == name {
			return b
		}
	}
	return nil
}

// Names lists the built-in buildpacks.
func Names() []string {
	var names []string
	for _, b := range builtins {
		names = append(names, b.Name)
	}
	return names
}

// Files are the buildpack's scripts by their paths, none if Web is set.
func (b *Builtin) Files() map[string][]byte {
	if b.Web != nil {
		return nil
	}
	files := map[string][]byte{}
	// Embedded files cannot fail to be read.
	files["lib.sh"], _ = scripts.ReadFile("lib.sh")
	_ = fs.WalkDir(scripts, b.Name, func(name string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() {
			files[strings.TrimPrefix(name, b.Name+"/")], _ = scripts.ReadFile(name)
		}
		return nil
	})
	return files
}

// Revision is a digest of the buildpack's name and scripts.
func (b *Builtin) Revision() string {
	hash := sha256.New()
	fmt.Fprintln(hash, b.Name)
	files := b.Files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(hash, "%s %d\n%s", name, len(files[name]), files[name])
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}
