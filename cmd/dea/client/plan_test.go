package client

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"dea/cmd/dea/client/manifest"
	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func planOf(commandLine string) (pushPlan, error) {
	var flags pushFlags
	cmd := &cobra.Command{}
	flags.addTo(cmd)
	if err := cmd.ParseFlags(strings.Fields(commandLine)); err != nil {
		return pushPlan{}, err
	}
	return flags.plan(cmd.Flags().Args(), newProgress(io.Discard))
}

// project is a working directory with no manifest, and folders that have one.
func project(t *testing.T) string {
	root := t.TempDir()
	t.Chdir(root)
	for folder, text := range map[string]string{
		"one": "applications:\n- {name: shop, memory: 1G, instances: 2, buildpack: go, no-route: true}",
		"two": "applications:\n- {name: a, path: api}\n- {name: b, instances: ((n))}",
	} {
		testbed.Must(t, os.Mkdir(folder, 0o700))
		testbed.Must(t, os.WriteFile(filepath.Join(folder, "manifest.yml"), []byte(text), 0o600))
	}
	return root
}

func TestFlagsAndManifest(t *testing.T) {
	root := project(t)
	web := func(settings api.ProcessSettings) map[string]api.ProcessSettings {
		return map[string]api.ProcessSettings{"web": settings}
	}
	bare := api.Push{Processes: map[string]api.ProcessSettings{}}
	shop := api.Push{
		Buildpacks: []api.Buildpack{{Name: "go"}}, NoRoute: true,
		Processes: web(api.ProcessSettings{MemoryMB: new(1024), Instances: new(2)}),
	}
	for commandLine, want := range map[string][]manifest.App{
		"x":                      {{Name: "x", Path: root, Push: bare}},
		"x -p one --no-manifest": {{Name: "x", Path: root + "/one", Push: bare}},
		"-f one":                 {{Name: "shop", Path: root, Push: shop}},
		"other -p one":           {{Name: "other", Path: root + "/one", Push: shop}},
		"a -f two --var n=1":     {{Name: "a", Path: root + "/two/api", Push: bare}},
		"-p two --var n=3": {
			{Name: "a", Path: root + "/two/api", Push: bare},
			{Name: "b", Path: root + "/two", Push: api.Push{Processes: web(api.ProcessSettings{Instances: new(3)})}},
		},
		"-f one -p app.jar -i 0 -k 1.5G -c null -u none -t 9 -s edge -b static -b ./bp --random-route --no-start": {{
			Name: "shop", Path: root + "/app.jar", Push: api.Push{
				Buildpacks: []api.Buildpack{{Name: "static"}, {Name: root + "/bp"}}, Stack: "edge", RandomRoute: true, NoStart: true,
				Processes: web(api.ProcessSettings{
					MemoryMB: new(1024), Instances: new(0), DiskMB: new(1536), Command: new(""),
					HealthCheck: new(protocol.HealthProcess), Timeout: new(9),
				}),
			},
		}},
	} {
		plan, err := planOf(commandLine)
		if diff := cmp.Diff(want, plan.apps); err != nil || diff != "" {
			t.Errorf("push %s: %v, -want +got:\n%s", commandLine, err, diff)
		}
	}
}

func TestPlansThatAreRefused(t *testing.T) {
	project(t)
	for commandLine, want := range map[string]string{
		"":                       "the app needs a name",
		"x -f .":                 "there is no manifest.yml in .",
		"x -f gone.yml":          "gone.yml: no such file",
		"x --var a=b":            "none is read",
		"x -m 512":               "is not a size with a unit",
		"x -i -1":                "a whole number, 0 or more",
		"x -b go -b default":     "cannot stand beside",
		"-f two --var n":         "variable 1 is not NAME=VALUE",
		"-f two --var n=1 -m 1G": "these flags are for one app",
		"c -f two --var n=1":     `no app "c"; it has a, b`,
	} {
		if _, err := planOf(commandLine); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("push %s: got %v, want %q", commandLine, err, want)
		}
	}
}
