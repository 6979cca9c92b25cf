package client

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/manifest"
	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/protocol"
)

// pushFlags are cf push's.
type pushFlags struct {
	manifest        string
	noManifest      bool
	vars, varsFiles []string
	noStart         bool
	buildpacks      []string
	nodeLabels      []string
	appFlags
	workDir string // what is pushed if neither flag nor manifest says
}

// appFlags make sense for one app only.
type appFlags struct {
	path, stack          string
	noRoute, randomRoute bool
	web                  api.ProcessSettings
}

func (f *pushFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.path, "path", "p", "", "the `PATH` of the app's folder, zip, jar or tgz (default: the working directory)")
	flags.StringVarP(&f.manifest, "manifest", "f", "", "the manifest's `PATH`, or its folder's (default: manifest.yml, if there is one)")
	flags.BoolVar(&f.noManifest, "no-manifest", false, "read no manifest")
	flags.StringArrayVar(&f.vars, "var", nil, "`NAME=VALUE` for a ((NAME)) in the manifest; may be repeated")
	flags.StringArrayVar(&f.varsFiles, "vars-file", nil, "a YAML `FILE` of such values; may be repeated")
	flags.StringArrayVarP(&f.buildpacks, "buildpack", "b", nil, "a built-in `NAME`, a URL or ./folder; may be repeated; default goes back to detection")
	flags.VarP(optional[string]{&f.web.Command, "COMMAND", func(text string) (*string, error) { return manifest.Command(text), nil }},
		"start-command", "c", "what the web process runs; null goes back to the Procfile's or the buildpack's")
	addScaleFlags(flags, &f.web.Instances, &f.web.MemoryMB, &f.web.DiskMB)
	flags.StringVarP(&f.stack, "stack", "s", "", "the `STACK` to build and run on")
	flags.StringSliceVar(&f.nodeLabels, "node-label", nil, "run only on nodes with this `NAME=VALUE`; may be repeated; '' goes back to any node")
	flags.VarP(optional[protocol.HealthCheckType]{&f.web.HealthCheck, "TYPE", manifest.HealthCheckType},
		"health-check-type", "u", "port, http or process")
	flags.Var(optional[string]{&f.web.Endpoint, "PATH", func(text string) (*string, error) {
		return &text, protocol.HealthCheck{Endpoint: text}.Validate()
	}}, "endpoint", "what the http health check asks for")
	flags.VarP(numberFlag(&f.web.Timeout, 1), "app-start-timeout", "t", "seconds that an instance has to become healthy")
	flags.BoolVar(&f.noRoute, "no-route", false, "give the app no route, and take away those that it has")
	flags.BoolVar(&f.randomRoute, "random-route", false, "give an app that has no route a random one")
	flags.BoolVar(&f.noStart, "no-start", false, "build the app, and leave it stopped")
	cmd.MarkFlagsMutuallyExclusive("manifest", "no-manifest")
	cmd.MarkFlagsMutuallyExclusive("no-route", "random-route")
}

// pushPlan is the apps to push, with the flags laid over the manifest.
type pushPlan struct {
	apps    []manifest.App
	private []string // the files that it was read from
}

func (f *pushFlags) plan(args []string, progress *progress) (pushPlan, error) {
	plan := pushPlan{apps: []manifest.App{{}}}
	path, err := f.findManifest()
	switch {
	case err != nil:
		return plan, err
	case path != "":
		if plan, err = f.readManifest(path, progress); err != nil {
			return plan, err
		}
	case len(f.vars)+len(f.varsFiles) > 0:
		return plan, cli.Usagef("--var and --vars-file fill in a manifest, and none is read; dea env set sets an app's variables")
	}
	if plan.apps, err = choose(plan.apps, args); err != nil {
		return plan, err
	}
	if len(plan.apps) > 1 && (f.appFlags != appFlags{} || f.buildpacks != nil) {
		return plan, cli.Usagef("these flags are for one app, and %s has %d; name one: %s", path, len(plan.apps), appNames(plan.apps))
	}
	for i := range plan.apps {
		progress.warn(plan.apps[i].Warnings...)
		if err := f.layOver(&plan.apps[i]); err != nil {
			return plan, err
		}
	}
	return plan, nil
}

// findManifest looks in the working directory, and then in the folder that -p names. It returns "" for none.
func (f *pushFlags) findManifest() (string, error) {
	if f.noManifest {
		return "", nil
	}
	if f.manifest != "" {
		return manifest.Find(f.manifest)
	}
	path, err := manifest.Find(".")
	if info, _ := os.Stat(f.path); errors.Is(err, manifest.ErrNone) && info != nil && info.IsDir() {
		if path, err = manifest.Find(f.path); err == nil {
			f.workDir, f.path = f.path, "" // as if the push were made from there
		}
	}
	if errors.Is(err, manifest.ErrNone) {
		return "", nil
	}
	return path, err
}

func (f *pushFlags) readManifest(path string, progress *progress) (pushPlan, error) {
	values, err := parsePairs(f.vars)
	if err != nil {
		return pushPlan{}, fmt.Errorf("--var: %w", err)
	}
	m, err := manifest.Load(path, manifest.Vars{Files: f.varsFiles, Values: values})
	if err != nil {
		return pushPlan{}, err
	}
	progress.sayf("Using %s", path)
	progress.warn(m.Warnings...)
	return pushPlan{apps: m.Apps, private: append([]string{path}, f.varsFiles...)}, nil
}

// choose applies the name on the command line: it names a lone app, and picks one of several.
func choose(apps []manifest.App, args []string) ([]manifest.App, error) {
	if len(apps) == 1 {
		if len(args) > 0 {
			apps[0].Name = args[0]
		}
		if apps[0].Name == "" {
			return nil, cli.Usagef("the app needs a name: dea push APP, or name in manifest.yml")
		}
	}
	if len(args) == 0 {
		return apps, nil
	}
	i := slices.IndexFunc(apps, func(app manifest.App) bool { return app.Name == args[0] })
	if i < 0 {
		return nil, fmt.Errorf("the manifest has no app %q; it has %s", args[0], appNames(apps))
	}
	return apps[i : i+1], nil
}

func appNames(apps []manifest.App) string {
	names := make([]string, len(apps))
	for i, app := range apps {
		names[i] = app.Name
	}
	return strings.Join(names, ", ")
}

func (f *pushFlags) layOver(app *manifest.App) (err error) {
	if app.Path, err = filepath.Abs(cmp.Or(f.path, app.Path, f.workDir)); err != nil {
		return err
	}
	push := &app.Push
	if f.buildpacks != nil {
		if push.Buildpacks, err = manifest.Buildpacks(f.buildpacks, "."); err != nil {
			return cli.Usagef("-b: %w", err)
		}
	}
	if f.nodeLabels != nil {
		push.NodeLabels = protocol.Labels{}
		for _, label := range f.nodeLabels {
			name, value, _ := strings.Cut(label, "=")
			if earlier, twice := push.NodeLabels[name]; twice && earlier != value {
				return cli.Usagef("--node-label: a node must have every label, and none has two values for %s", name)
			}
			push.NodeLabels[name] = value
		}
		if err := push.NodeLabels.Validate(); err != nil {
			return cli.Usagef("--node-label: %w", err)
		}
	}
	push.Stack, push.NoStart = cmp.Or(f.stack, push.Stack), f.noStart
	push.NoRoute = f.noRoute || push.NoRoute && !f.randomRoute
	push.RandomRoute = f.randomRoute || push.RandomRoute

	web := push.Processes[api.ProcessWeb]
	web.Command = cmp.Or(f.web.Command, web.Command)
	web.Instances = cmp.Or(f.web.Instances, web.Instances)
	web.MemoryMB = cmp.Or(f.web.MemoryMB, web.MemoryMB)
	web.DiskMB = cmp.Or(f.web.DiskMB, web.DiskMB)
	web.Timeout = cmp.Or(f.web.Timeout, web.Timeout)
	web.HealthCheck = cmp.Or(f.web.HealthCheck, web.HealthCheck)
	web.Endpoint = cmp.Or(f.web.Endpoint, web.Endpoint)
	if push.Processes == nil {
		push.Processes = map[string]api.ProcessSettings{}
	}
	if push.Processes[api.ProcessWeb] = web; web == (api.ProcessSettings{}) {
		delete(push.Processes, api.ProcessWeb) // an app of workers alone has no web process to configure
	}
	return nil
}
