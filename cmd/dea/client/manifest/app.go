package manifest

import (
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/internal/api"
	"dea/internal/protocol"
)

// appReader fills one App from its keys.
type appReader struct {
	*document
	App
}

// exclusive are the pairs of keys that contradict each other.
var exclusive = [][2]string{
	{"disk_quota", "disk-quota"}, {"buildpacks", "buildpack"},
	{"routes", "host"}, {"routes", "hosts"}, {"routes", "domain"}, {"routes", "domains"}, {"routes", "no-hostname"},
}

func (d *document) app(n *yaml.Node) (App, error) {
	r := appReader{document: d}
	entries, err := r.settings(n, "an app")
	if err != nil {
		return App{}, err
	}
	var web api.ProcessSettings
	var processes *entry
	for _, e := range entries {
		if e.name() == "processes" {
			processes = &e
		} else if err := r.appKey(e, &web); err != nil {
			return App{}, err
		}
	}
	r.Push.Processes = map[string]api.ProcessSettings{api.ProcessWeb: web}
	if processes != nil {
		err = r.processes(*processes)
	}
	return r.App, err
}

// settings lists the keys of an app or a process.
func (r *appReader) settings(n *yaml.Node, what string) ([]entry, error) {
	entries, err := r.entries(n, what)
	values := byName(entries)
	for _, pair := range exclusive {
		if values[pair[0]] != nil && values[pair[1]] != nil {
			return nil, r.errorf(values[pair[1]], "%s cannot be used beside %s; remove it", pair[1], pair[0])
		}
	}
	return entries, err
}

func (r *appReader) appKey(e entry, web *api.ProcessSettings) (err error) {
	switch e.name() {
	case "name":
		r.Name, err = r.text(e)
	case "path":
		r.Path, err = r.text(e)
		r.Path = within(filepath.Dir(r.path), r.Path)
	case "stack":
		r.Push.Stack, err = r.text(e)
	case "buildpack":
		err = r.buildpacks(e, e.value)
	case "buildpacks":
		var items []*yaml.Node
		if items, err = r.items(e); err == nil {
			err = r.buildpacks(e, items...)
		}
	case "env":
		err = r.env(e)
	case "node-labels":
		err = r.nodeLabels(e)
	case "routes":
		err = r.routes(e)
	case "services":
		err = r.services(e)
	case "no-route":
		r.Push.NoRoute, err = r.boolean(e)
	case "random-route":
		r.Push.RandomRoute, err = r.boolean(e)
	case "default-route":
		r.Push.DefaultRoute, err = r.boolean(e)
	case "host", "hosts", "domain", "domains", "no-hostname":
		r.ignore(e, "list whole host names under routes")
	case "lifecycle":
		if e.value.Value != "buildpack" {
			r.ignore(e, "apps are built with classic buildpacks")
		}
	case "docker":
		// Going on would push the working directory in the image's place.
		err = r.errorf(e.key, "docker images cannot be pushed; remove docker, and push the app's source")
	default:
		err = r.processKey(e, web)
	}
	return err
}

func (r *appReader) ignore(e entry, why string) { r.Warnings = append(r.Warnings, r.ignored(e, why)) }

const notActedOn = "dea does not act on this key"

func (r *appReader) buildpacks(e entry, items ...*yaml.Node) (err error) {
	names := make([]string, len(items))
	for i, item := range items {
		if names[i], err = r.text(entry{e.key, item}); err != nil {
			return err
		}
	}
	if r.Push.Buildpacks, err = Buildpacks(names, filepath.Dir(r.path)); err != nil {
		return r.errorf(e.key, "%w", err)
	}
	return nil
}

func (r *appReader) nodeLabels(e entry) error {
	entries, err := r.entries(e.value, "node-labels")
	r.Push.NodeLabels = protocol.Labels{}
	for _, label := range entries {
		value, err := r.text(label)
		if err != nil {
			return err
		}
		r.Push.NodeLabels[label.name()] = value
		if err := r.Push.NodeLabels.Validate(); err != nil {
			return r.errorf(label.key, "%w", err)
		}
	}
	return err
}

func (r *appReader) env(e entry) error {
	entries, err := r.entries(e.value, "env")
	r.Push.Env = make(map[string]string, len(entries))
	for _, variable := range entries {
		value, err := r.text(variable)
		if err != nil {
			return err
		}
		if strings.Contains(variable.name(), "=") {
			return r.errorf(variable.key, `a variable's name cannot hold "="; write NAME: value`)
		}
		if err := protocol.ValidateEnv([]string{variable.name() + "=" + value}); err != nil {
			return r.errorf(variable.key, "%w", err)
		}
		r.Push.Env[variable.name()] = value
	}
	return err
}

// services takes names, and Cloud Foundry's longer form, whose parameters are for a broker.
func (r *appReader) services(list entry) error {
	items, err := r.items(list)
	if err != nil {
		return err
	}
	for _, item := range items {
		keys := []entry{{&yaml.Node{Value: "name", Line: item.Line}, item}}
		if item.Kind == yaml.MappingNode {
			if keys, err = r.entries(item, "a service"); err != nil {
				return err
			}
		}
		name := ""
		for _, e := range keys {
			if e.name() != "name" {
				r.ignore(e, notActedOn)
			} else if name, err = r.text(e); err != nil {
				return err
			}
		}
		if name == "" {
			return r.errorf(item, `write each service as "- NAME"`)
		}
		r.Push.Services = append(r.Push.Services, name)
	}
	return nil
}

func (r *appReader) routes(list entry) error {
	items, err := r.items(list)
	if err != nil {
		return err
	}
	for _, item := range items {
		if item.Kind != yaml.MappingNode {
			return r.errorf(item, `write each route as "- route: HOST"`)
		}
		if err := r.route(item); err != nil {
			return err
		}
	}
	return nil
}

func (r *appReader) route(item *yaml.Node) error {
	entries, err := r.entries(item, "a route")
	route := ""
	for _, e := range entries {
		switch e.name() {
		case "route":
			route, err = r.text(e)
		case "protocol":
			err = r.routeProtocol(e)
		default:
			r.ignore(e, notActedOn)
		}
		if err != nil {
			return err
		}
	}
	if err == nil && route == "" {
		return r.errorf(item, `this route has no "route: HOST"`)
	}
	r.Push.Routes = append(r.Push.Routes, route)
	return err
}

func (r *appReader) routeProtocol(e entry) error {
	chosen := protocol.BackendProtocol(strings.ToLower(e.value.Value))
	switch {
	case chosen != protocol.HTTP1 && chosen != protocol.HTTP2:
		return r.errorf(e.key, "protocol must be http1 or http2")
	case r.Push.RouteProtocol != "" && r.Push.RouteProtocol != chosen:
		return r.errorf(e.key, "an app's routes all have one protocol, and an earlier one has %s", r.Push.RouteProtocol)
	}
	r.Push.RouteProtocol = chosen
	return nil
}

func (r *appReader) boolean(e entry) (bool, error) {
	switch strings.ToLower(e.value.Value) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, r.errorf(e.key, "%s must be true or false", e.name())
}
