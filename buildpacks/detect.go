package buildpacks

import (
	"io/fs"
	"regexp"
	"slices"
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

// serverSide marks an app whose index.html is only its front. Serving it as a site would publish its source.
var serverSide = []string{
	"[Pp]rocfile*", "Gemfile", "package.json", "go.mod", "pom.xml", "build.gradle*", "composer.json", "Cargo.toml", "mix.exs",
	"requirements.txt", "pyproject.toml", "Pipfile", ".python-version", "META-INF", "WEB-INF",
	"*.php", "*/*.php", "*.py", "*.rb", "*.go", "*.pl", "*.cgi", "*.jar", "*.csproj", "server.js",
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
	return app.HasCommand || app.holds("Procfile") || app.onlyProgram() != ""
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
