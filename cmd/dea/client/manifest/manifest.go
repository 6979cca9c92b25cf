// Package manifest reads Cloud Foundry's manifest.yml into the settings of a push. It keeps no state.
package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"dea/internal/api"
)

// Manifest is a file's apps, in its order.
type Manifest struct {
	Apps     []App
	Warnings []string // about keys outside any app
}

// App is one entry of applications.
type App struct {
	Name     string   // may be empty in a manifest of one app
	Path     string   // empty means the working directory
	Push     api.Push // the settings, with no files yet
	Warnings []string // one for each key that is not acted on
}

// ErrNone is Find's answer for a folder with no manifest.
var ErrNone = errors.New("there is no manifest.yml")

// Find returns path if that is a file, else the manifest in that folder.
func Find(path string) (string, error) {
	if info, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("the manifest %s: %w", path, errors.Unwrap(err))
	} else if !info.IsDir() {
		return path, nil
	}
	for _, name := range []string{"manifest.yml", "manifest.yaml"} {
		if _, err := os.Lstat(filepath.Join(path, name)); err == nil {
			return filepath.Join(path, name), nil
		}
	}
	return "", fmt.Errorf("%w in %s", ErrNone, path)
}

// Load reads a manifest. An error names the file, the line and the cause.
func Load(path string, vars Vars) (Manifest, error) {
	doc, err := readDocument(path)
	if err != nil {
		return Manifest{}, err
	}
	anchors := map[*yaml.Node]bool{}
	for _, n := range doc.root.Content {
		anchors[n] = holdsAnchor(n)
	}
	if err := vars.substitute(doc); err != nil {
		return Manifest{}, err
	}
	return doc.manifest(anchors)
}

func (d *document) manifest(anchors map[*yaml.Node]bool) (Manifest, error) {
	var m Manifest
	entries, err := d.entries(d.root, "a manifest")
	if err != nil {
		return m, err
	}
	for _, e := range entries {
		switch {
		case e.name() == "applications":
			if m.Apps, err = d.apps(e); err != nil {
				return m, err
			}
		case e.name() == "version":
			if e.value.Value != "1" {
				return m, d.errorf(e.key, "version must be 1")
			}
		case e.name() == "inherit":
			m.Warnings = append(m.Warnings, d.ignored(e, "share settings with an anchor and <<, or with ((variables))"))
		case !anchors[e.value]:
			m.Warnings = append(m.Warnings, d.ignored(e, "settings go under an app in applications"))
		}
	}
	if len(m.Apps) == 0 {
		return m, d.errorf(d.root, `no apps are listed; a manifest needs "applications:", then "- name: APP"`)
	}
	return m, nil
}

func (d *document) apps(list entry) ([]App, error) {
	items, err := d.items(list)
	if err != nil {
		return nil, err
	}
	var apps []App
	lines := map[string]int{}
	for _, item := range items {
		app, err := d.app(item)
		switch {
		case err != nil:
			return nil, err
		case app.Name == "" && len(items) > 1:
			return nil, d.errorf(item, "this app has no name; with several apps, each needs one")
		case lines[app.Name] != 0:
			return nil, d.errorf(item, "the app %q is already on line %d; keep one", app.Name, lines[app.Name])
		}
		lines[app.Name] = item.Line
		apps = append(apps, app)
	}
	return apps, nil
}

func (d *document) ignored(e entry, why string) string {
	return d.errorf(e.key, "%q is ignored: %s", e.name(), why).Error()
}

// holdsAnchor says whether a value is there for aliases to use.
func holdsAnchor(n *yaml.Node) bool {
	return n.Anchor != "" || slices.ContainsFunc(n.Content, holdsAnchor)
}
