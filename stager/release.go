package stager

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/internal/protocol"
)

const (
	// maxReleaseBytes bounds the YAML that a buildpack gives us. Parsing it costs the square of its number of keys.
	maxReleaseBytes = 64 << 10
	// maxCommandBytes bounds all process types together, so that a reply always fits a NATS message.
	maxCommandBytes = 32 << 10
)

// releaseInfo is what bin/release prints.
type releaseInfo struct {
	Processes  map[string]string `yaml:"default_process_types"`
	ConfigVars map[string]string `yaml:"config_vars"`
}

// launchInfo is a launch.yml.
type launchInfo struct {
	Processes []struct {
		Type    string `yaml:"type"`
		Command string `yaml:"command"`
	} `yaml:"processes"`
}

func launchFile(b *buildpack) string { return path.Join("deps", b.index, "launch.yml") }

func (t *task) last() *buildpack { return t.buildpacks[len(t.buildpacks)-1] }

// release asks the last buildpack for its process types, unless it has left them in launch.yml.
func (t *task) release(ctx context.Context) error {
	b := t.last()
	if !t.has(b, "release") || t.home.exists(launchFile(b)) {
		return nil
	}
	var said cappedBuffer
	err := t.script(ctx, b, "release", &said, appDir)
	switch {
	case err != nil:
		t.log.line("", string(said.data))
		t.diagnose()
	case said.over:
		err = fmt.Errorf("bin/release printed over %s", size(maxReleaseBytes))
	default:
		err = yaml.Unmarshal(said.data, &t.released)
	}
	if err != nil {
		return fail(protocol.StagingReleaseFailed, "%s: %w", b.name, err)
	}
	return nil
}

// findProcesses lays the Procfile over the buildpacks' process types.
func (t *task) findProcesses(context.Context) error {
	if info, err := t.home.root.Lstat("app"); err != nil || !info.IsDir() {
		return fail(protocol.StagingCompileFailed, "a buildpack removed the app's folder")
	}
	defaults, err := t.defaultProcesses()
	if err == nil {
		err = checkProcesses(defaults)
	}
	if err != nil {
		return fail(protocol.StagingReleaseFailed, "%w", err)
	}
	t.procfile, err = t.readProcfile()
	t.processes = maps.Clone(defaults)
	maps.Copy(t.processes, t.procfile)
	if err == nil {
		err = checkProcesses(t.processes)
	}
	if err != nil {
		return fail(protocol.StagingBadProcfile, "%w", err)
	}
	if t.procfile == nil {
		t.procfile = defaults
	}
	if len(t.processes) > 0 {
		t.log.step("Process types: %s", strings.Join(slices.Sorted(maps.Keys(t.processes)), ", "))
	}
	if t.startCommand() == "" {
		t.log.warn(`The app has no web command. If it should serve HTTP, add a line such as "web: ./server" to its Procfile.`)
	}
	return nil
}

func (t *task) defaultProcesses() (map[string]string, error) {
	processes := map[string]string{}
	for _, b := range t.buildpacks {
		// An earlier built-in buildpack is there for its toolchain, and its guess at a command would be wrong.
		if b.builtin != nil && b != t.last() {
			continue
		}
		if b.builtin != nil && b.builtin.Web != nil {
			processes["web"] = b.builtin.Web(t.app())
		}
		var launch launchInfo
		raw, err := t.home.read(launchFile(b), maxReleaseBytes)
		if err == nil {
			err = yaml.Unmarshal(raw, &launch)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: launch.yml: %w", b.name, err)
		}
		for _, process := range launch.Processes {
			processes[process.Type] = process.Command
		}
	}
	maps.Copy(processes, t.released.Processes)
	maps.DeleteFunc(processes, func(_, command string) bool { return strings.TrimSpace(command) == "" })
	return processes, nil
}

func checkProcesses(processes map[string]string) error {
	total := 0
	for name, command := range processes {
		if !processName.MatchString(name) {
			return fmt.Errorf("%.80q cannot name a process type", name)
		}
		if strings.ContainsRune(command, 0) {
			return fmt.Errorf("the %s command holds a NUL byte", name)
		}
		total += len(name) + len(command)
	}
	if total > maxCommandBytes {
		return fmt.Errorf("the commands are over the limit of %s in all: move the long ones into scripts", size(maxCommandBytes))
	}
	return nil
}

// readProcfile returns nil if there is none.
func (t *task) readProcfile() (map[string]string, error) {
	raw, err := t.home.read("app/Procfile", maxTextBytes)
	if errors.Is(err, fs.ErrNotExist) {
		t.warnOfMisnamedProcfile()
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	processes, warnings, err := parseProcfile(raw, t.app().Files)
	for _, warning := range warnings[:min(len(warnings), 10)] {
		t.log.warn("Procfile: %s", warning)
	}
	return processes, err
}

var nearlyProcfile = regexp.MustCompile(`(?i)^procfile(\.txt|\.rtf)?$`)

func (t *task) warnOfMisnamedProcfile() {
	names, _ := t.home.list("app")
	if i := slices.IndexFunc(names, nearlyProcfile.MatchString); i >= 0 && names[i] != "Procfile" {
		t.log.warn("%s is not read. Rename it to Procfile, with a capital P and no extension.", names[i])
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// configVarsScript gives the app a buildpack's config_vars, as defaults. PATH is always set, so it is added to.
func configVarsScript(vars map[string]string) string {
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		value := "'" + strings.ReplaceAll(vars[name], "'", `'\''`) + "'"
		if name == "PATH" {
			fmt.Fprintf(&script, "export PATH=%s:$PATH\n", value)
		} else if variableName.MatchString(name) {
			fmt.Fprintf(&script, "[[ $%s ]] || export %[1]s=%s\n", name, value)
		}
	}
	return script.String()
}
