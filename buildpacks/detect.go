package buildpacks

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

// App is what detection sees.
type App struct {
	// Files must be confined to the app. Only names and modes are asked of it.
	Files fs.FS
	// HasCommand says that the push gave a start command.
	HasCommand bool
}

// Detect picks the buildpack for an app, or nil.
func Detect(app App) *Builtin {
	for _, b := range builtins {
		if b.claims(app) {
			return b
		}
	}
	return nil
}

func holding(patterns ...string) func(App) bool {
	return func(app App) bool { return app.holds(patterns...) }
}

func (app App) holds(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		names, _ := fs.Glob(app.Files, pattern) // fails only on a malformed pattern
		return len(names) > 0
	})
}

// otherLanguages mark an app that needs a buildpack which is not built in.
var otherLanguages = []string{"build.gradle*", "composer.json", "index.php", "Cargo.toml", "mix.exs", "project.clj", "build.sbt", "*.csproj", "WEB-INF", "*.war"}

// serverSide marks an app whose index.html is only its front. Serving it as a site would publish its source.
var serverSide = slices.Concat(otherLanguages, []string{
	"[Pp]rocfile*", "Gemfile", "package.json", "go.mod", "pom.xml", "requirements.txt", "pyproject.toml", "Pipfile", ".python-version", "META-INF",
	"*.php", "*/*.php", "*.py", "*.rb", "*.go", "*.pl", "*.cgi", "*.jar", "server.js",
})

// Advice says what of an app is left unbuilt by the buildpack that was detected, which may be nil.
func Advice(app App, detected *Builtin) []string {
	var advice []string
	for _, b := range builtins {
		if detected != nil && b != detected && b.Web == nil && b.claims(app) {
			advice = append(advice, fmt.Sprintf("The app also looks like %s. To build that too, name both buildpacks, the main one last: -b %s -b %s", b.Title, b.Name, detected.Name))
		}
	}
	for _, pattern := range otherLanguages {
		if app.holds(pattern) {
			advice = append(advice, fmt.Sprintf("No built-in buildpack builds an app with %s. Give the URL of one that does with -b.", strings.TrimSuffix(pattern, "*")))
		}
	}
	return advice
}

func (app App) isSite() bool {
	return app.holds("Staticfile", ".static") ||
		app.holds("index.html", "public/index.html") && !app.HasCommand && !app.holds(serverSide...)
}

func serveSite(App) string { return StaticServer }

func checkSite(app App) []string {
	if !app.holds("Staticfile", "Staticfile.auth") {
		return nil
	}
	return []string{StaticServer, "check"}
}

func (app App) isRunnable() bool {
	return app.HasCommand || app.holds("Procfile") || app.onlyProgram() != "" && !app.holds(otherLanguages...)
}

var plainName = regexp.MustCompile(`^\w[\w.+-]*$`)

// onlyProgram is the command that runs the one executable at the app's top, if there is just one.
func (app App) onlyProgram() string {
	entries, _ := fs.ReadDir(app.Files, ".")
	var programs []string
	for _, entry := range entries {
		if info, err := fs.Stat(app.Files, entry.Name()); err == nil && info.Mode().IsRegular() && info.Mode()&0o100 != 0 {
			programs = append(programs, entry.Name())
		}
	}
	if len(programs) != 1 || !plainName.MatchString(programs[0]) {
		return ""
	}
	return "./" + programs[0]
}
