package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"dea/internal/api"
	"dea/internal/testbed"
)

// Both give "NAME TYPE LABELS" for each metric of ours, in order.

func documentedMetrics(t *testing.T) (all []string) {
	page, err := os.ReadFile(filepath.Join(testbed.Repo(), "docs/metrics.md"))
	testbed.Must(t, err)
	for _, row := range regexp.MustCompile("(?m)^\\| `(dea_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		all = append(all, fmt.Sprint(row[1], " ", row[2], " ", regexp.MustCompile(`\w+`).FindAllString(row[3], -1)))
	}
	return slices.Sorted(slices.Values(all))
}

func servedMetrics(t *testing.T, text string) []string {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text + "\n"))
	testbed.Must(t, err)
	all := map[string]bool{}
	for name, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		if strings.HasPrefix(name, "dea_") {
			all[fmt.Sprint(name, " ", strings.ToLower(family.GetType().String()), " ", labels)] = true
		}
	}
	return slices.Sorted(maps.Keys(all))
}

func TestMetricsAndLogsComeFromEveryMachine(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		c := testbed.NewCluster(t, "status: {port: 9100, user: scraper, password: let-me-in}")
		first, worker := c.Add(), c.Add()
		first.Boot()
		config := readDataFile[api.Config](t, first, "client.json")
		get := func(url string, flags ...string) string {
			return strings.TrimSpace(testbed.Finish(t, first.Program("curl", append(flags, "-s", "--noproxy", "*", url)...)).Stdout)
		}
		bearer := []string{"--oauth2-bearer", config.Token}
		sees := developer{t: t}.sees

		pushProbe(t, first, "shop")
		first.Dea("restart", "shop")
		first.Try("push", "empty", "-p", testbed.Folder(t, map[string]string{"unknown": "kind of app"}))
		get("http://nobody.localhost:8080")
		testbed.Eventually(t, func() error {
			if diff := cmp.Diff(documentedMetrics(t), servedMetrics(t, get(config.API+"/metrics", bearer...))); diff != "" {
				return fmt.Errorf("docs/metrics.md (-) and the platform (+) differ:\n%s", diff)
			}
			return nil
		})
		text := get(config.API+"/metrics", bearer...)
		sees(text, `^dea_pipeline_step_duration_seconds_count\{pipeline="start",step="await health"\} 2$`, `^dea_agent_pool_size 1$`,
			`^dea_controller_instances\{state="RUNNING"\} 1$`, `^dea_pipeline_duration_seconds_count\{pipeline="stage",result="failed"\} 1$`)
		if strings.Contains(text, "shop") {
			t.Error("an app's name is in the metrics")
		}

		registry := regexp.MustCompile(`//.*@([^/]+).*`).ReplaceAllString(config.Registry, "//$1/metrics")
		registryUser := regexp.MustCompile(`//(.*)@`).FindStringSubmatch(config.Registry)[1]
		for url, credentials := range map[string][]string{
			config.API + "/metrics": bearer, registry: {"-u", registryUser}, "http://" + first.IP + ":9100/metrics": {"-u", "scraper:let-me-in"},
		} {
			sees(get(url, credentials...), `^dea_agent_pool_ready \d$`)
			sees(get(url, "-u", "scraper:wrong", "-o", os.DevNull, "-w", "%{http_code}"), `^401$`)
		}

		worker.Boot("--join", first.JoinToken(false))
		first.Dea("drain", first.Name)
		awaitRunning(t, first, "shop", 1, first)
		var targets []struct {
			Targets []string
			Labels  map[string]string
		}
		testbed.Must(t, json.Unmarshal([]byte(get(config.API+"/v1/scrape-targets", bearer...)), &targets))
		scraped := map[string]string{}
		for _, target := range targets {
			scraped[target.Labels["node"]] = get("http://"+target.Targets[0]+target.Labels["__metrics_path__"], bearer...)
		}
		sees(scraped[first.Name], `^dea_controller_leading 1$`)
		sees(scraped[worker.Name], `^dea_agent_instances\{state="RUNNING"\} 1$`, `^dea_router_routes `)

		// The worker's instance leaves its last words in the store, and they outlast the worker.
		testbed.Eventually(t, func() error {
			if _, answer, err := worker.Fetch(t.Context(), "shop", "echo on the worker >/proc/$MAIN/fd/1; echo done"); answer != "done\n" {
				return fmt.Errorf("got %q (%w)", answer, err)
			}
			return nil
		})
		sees(first.Dea("logs", "shop"), `stdout \| on the worker$`)
		first.Dea("node", "shutdown", "-f", worker.Name)
		worker.Wait()
		worker.Cut()
		sees(first.Dea("logs", "shop"), `stdout \| on the worker$`)
	})
}
