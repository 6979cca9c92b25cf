package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"dea/internal/testbed"
)

// watchProcessList gives every command line that was seen until it is called.
func watchProcessList() (seen func() string) {
	lines, stop := map[string]bool{}, make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for {
			files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, file := range files {
				line, _ := os.ReadFile(file) // it may have just ended
				lines[string(line)] = true
			}
			select {
			case <-stop:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	return func() string {
		close(stop)
		watching.Wait()
		return fmt.Sprint(lines)
	}
}

func TestPlantedSecretsShowNowhere(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		// Each part that sees a secret is slow, so that the process list is read while it runs.
		mirror := testbed.NewMirror(t)
		buildpack, _ := testbed.Tgz(t, map[string]string{"bin/compile": "#!/bin/sh\nsleep 0.2; test -s $3/KEY && test -n \"$VCAP_SERVICES\""})
		mirror.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(200 * time.Millisecond)
			if _, password, _ := r.BasicAuth(); password != "planted-in-a-url" || r.URL.Path != "/pack.tgz" {
				w.Header().Set("WWW-Authenticate", "Basic")
				http.Error(w, "no", http.StatusUnauthorized)
				return
			}
			_, _ = w.Write(buildpack) // the push would fail
		})
		p := testbed.StartPlatform(t, fmt.Sprintf("staging: {certificates: [%s/pem], egress_network_rules: [{protocol: tcp, destination: 127.0.0.1, ports: %q}]}",
			testbed.Folder(t, map[string]string{"pem": string(mirror.Certificate)}), mirror.Egress.Ports))
		processList := watchProcessList()

		places := map[string]string{}
		run := func(status int, input string, args ...string) {
			t.Helper()
			cmd := p.Command(args...)
			cmd.Stdin = strings.NewReader(input)
			outcome := testbed.Finish(t, cmd)
			if outcome.Status != status {
				t.Fatalf("dea %q gave %+v", args, outcome)
			}
			places["dea "+strings.Join(args, " ")] += outcome.Stdout + outcome.Stderr
		}
		push := func(status int, pack, command string) {
			t.Helper()
			source := strings.Replace(mirror.URL, "//", "//me:planted-in-a-url@", 1) + pack
			run(status, "", "push", "-p", controllerShop(t, "1", "release: sleep 0.1"), "-f", testbed.Folder(t, map[string]string{"manifest.yml": fmt.Sprintf(
				"applications: [{name: shop, memory: 64M, command: %q, env: {KEY: planted-in-the-manifest}, services: [db], buildpacks: [%q]}]", command, source)}))
		}
		run(0, "postgres://me:planted-in-a-service@localhost/db", "service", "create", "db", "--file", "-")
		run(1, "postgres://me:planted-in-a-bad-service@%zz", "service", "create", "bad", "--file", "-")
		push(0, "/pack.tgz?key=planted-in-a-query", "perl probe.pl")
		run(0, "planted-in-a-variable", "env", "set", "shop", "OTHER", "--stdin")
		run(1, "planted-in-a-long-variable"+strings.Repeat("x", 200<<10), "env", "set", "shop", "LONG", "--stdin")
		wantEqual(t, "secrets that the app has", testbed.Page(t, controllerShopURL, "env | grep -c pl[a]nted"), "4\n")
		push(1, "/missing.tgz?key=planted-in-a-query", "perl probe.pl")
		push(1, "/missing.git", "perl probe.pl")
		push(1, "/pack.tgz", "exit 3")
		run(0, "", "exec", "shop", "--", "sleep", "0.1")
		run(0, "", "run", "shop", "--", "sleep", "0.1")
		run(0, "", "files", "shop", "app")
		for _, command := range []string{"app shop", "apps", "events shop", "releases shop", "logs shop", "service list", "egress list", "routes", "nodes", "token list"} {
			run(0, "", strings.Fields(command)...)
			run(0, "", append(strings.Fields(command), "--json")...)
		}

		config := clientConfigOf(t, p)
		places["the process list"], places["the log"] = processList(), p.Log()
		places["the metrics"] = testbed.Shell(t, `curl -sf --noproxy '*' -H "Authorization: Bearer $2" "$1/metrics"`, config.API, config.Token)
		places["the node's files and droplets"] = testbed.Shell(t, `grep -rahoE -D skip '.{0,40}(planted-in|#!/usr/bin/perl).{0,40}' "$1/dea-node" /run/dea --exclude-dir=roots`, p.DataDir)
		for place, sign := range map[string]string{"the process list": "probe.pl", "the log": "staged", "the metrics": "dea_agent", "the node's files and droplets": "perl"} {
			if !strings.Contains(places[place], sign) {
				t.Errorf("%s was not read: it has no %q", place, sign)
			}
		}
		secrets := []string{"planted-in", "signature=[0-9a-f]{8}", "hmac=[0-9a-f]{8}", config.Token}
		for _, address := range []string{config.NATS, config.Registry} {
			parsed, err := url.Parse(address)
			testbed.Must(t, err)
			password, _ := parsed.User.Password()
			secrets = append(secrets, password)
		}
		leak := regexp.MustCompile(".{0,80}(" + strings.Join(secrets, "|") + ").{0,40}")
		for place, text := range places {
			if found := leak.FindString(text); found != "" {
				t.Errorf("%s has %q", place, found)
			}
		}
	})
}
