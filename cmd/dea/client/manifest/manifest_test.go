package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"dea/internal/api"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testbed.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, text string, vars Vars) Manifest {
	t.Helper()
	m, err := Load(save(t, "manifest.yml", text), vars)
	testbed.Must(t, err)
	return m
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

const oneApp = "applications:\n- name: a\n"

const everyKey = `---
version: 1
applications:
- name: shop # the café's
  stack: host
  buildpacks: [nodejs, "https://git.example/bp#v1"]
  command: |
    ./migrate &&
    ./serve
  memory: 256M
  disk_quota: 2G
  instances: 2
  timeout: 120
  health-check-type: http
  health-check-http-endpoint: /up
  health-check-invocation-timeout: 3
  health-check-interval: 7
  random-route: true
  default-route: yes
  no-route: False
  env: {GREETING: grüß dich}
  routes:
  - route: shop.example/cart
    protocol: http2
  - route: shop
  processes:
  - {type: web, instances: 3}
  - {type: worker, command: ./work, disk-quota: 64mb, health-check-type: none}
`

func TestEveryKeyHoweverSaved(t *testing.T) {
	want := Manifest{Apps: []App{{Name: "shop", Push: api.Push{
		Stack:      "host",
		Buildpacks: []api.Buildpack{{Name: "nodejs"}, {Name: "https://git.example/bp#v1"}},
		Env:        map[string]string{"GREETING": "grüß dich"},
		Routes:     []string{"shop.example/cart", "shop"}, RouteProtocol: protocol.HTTP2, RandomRoute: true, DefaultRoute: true,
		Processes: map[string]api.ProcessSettings{
			"web": {
				Command: new("./migrate &&\n./serve\n"), MemoryMB: new(256), DiskMB: new(2048), Instances: new(3), Timeout: new(120),
				HealthCheck: new(protocol.HealthHTTP), Endpoint: new("/up"), InvocationTimeout: new(3), Interval: new(7),
			},
			"worker": {Command: new("./work"), DiskMB: new(64), HealthCheck: new(protocol.HealthProcess)},
		},
	}}}}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everyKey)
	testbed.Must(t, err)
	for name, text := range map[string]string{
		"clean":             everyKey,
		"CRLF":              strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(everyKey, "\n", "\r"),
		"byte order mark":   "\ufeff" + everyKey,
		"UTF-16":            utf16,
		"Latin-1 comment":   strings.Replace(everyKey, "é", "\xe9", 1),
		"no last line end":  strings.TrimSpace(everyKey),
		"closing separator": everyKey + "---\n",
	} {
		t.Run(name, func(t *testing.T) { equal(t, load(t, text, Vars{}), want) })
	}
}

func TestEnvKeepsWhatWasTyped(t *testing.T) {
	for _, typed := range []string{"128000000", "1.10", "007", "0x1F", "1e3", "yes", "True", "2024-01-02", "12:30", "99999999999999999999999"} {
		equal(t, load(t, oneApp+"  env:\n    MAX: "+typed, Vars{}).Apps[0].Push.Env["MAX"], typed)
	}
	equal(t, load(t, oneApp+"  env:\n    EMPTY:\n", Vars{}).Apps[0].Push.Env, map[string]string{"EMPTY": ""})
}

func TestSizes(t *testing.T) {
	for size, want := range map[string]int{
		"1.5G": 1536, "1536M": 1536, "1536mb": 1536, "1536 MiB": 1536, "1572864K": 1536, "1t": 1 << 20, "0.1G": 103,
		"512": 0, "": 0, "0M": 0, "-1G": 0, "1,5G": 0, "1e3M": 0, "InfG": 0, "512B": 0, "999999999999999T": 0,
	} {
		if got, err := Megabytes(size); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v; want %d", size, got, err, want)
		}
	}
}

func TestAnchors(t *testing.T) {
	m := load(t, `
defaults: &defaults
  memory: 128M
  instances: 2
shared:
  big: &big {memory: 1G, timeout: 9}
applications:
- name: one
  <<: *defaults
- memory: 64M
  <<: *defaults
  name: two
- {name: three, <<: [*big, *defaults]}
`, Vars{})
	equal(t, m.Warnings, nil)
	equal(t, m.Apps[0].Push.Processes["web"], api.ProcessSettings{MemoryMB: new(128), Instances: new(2)})
	equal(t, m.Apps[1].Push.Processes["web"], api.ProcessSettings{MemoryMB: new(64), Instances: new(2)})
	equal(t, m.Apps[2].Push.Processes["web"], api.ProcessSettings{MemoryMB: new(1024), Instances: new(2), Timeout: new(9)})
}

func TestVariables(t *testing.T) {
	vars := Vars{
		Files: []string{
			save(t, "1.yml", "n: 1\nsize: 1\ndb: {host: pg, port: 5432}\npacks: [go, static]\nkey: K\n"),
			save(t, "2.yml", "n: 2\nsize: 2\n"),
		},
		Values: map[string]string{"size": "3", "word": "null"},
	}
	push := load(t, oneApp+`  # ((not-read))
  instances: ((n))
  memory: ((size))G
  buildpacks: ((packs))
  env:
    ((key)): $HOME ((db.host)):((db.port))
    WORD: ((word))
`, vars).Apps[0].Push
	equal(t, push.Processes["web"], api.ProcessSettings{Instances: new(2), MemoryMB: new(3072)})
	equal(t, push.Buildpacks, []api.Buildpack{{Name: "go"}, {Name: "static"}})
	equal(t, push.Env, map[string]string{"K": "$HOME pg:5432", "WORD": "null"})

	_, err := Load(save(t, "m", oneApp+"  command: run ((db))"), vars)
	if err == nil || !strings.Contains(err.Error(), "line 3: ((db)) is inside other text") {
		t.Errorf("a map inside text: %v", err)
	}
}

func TestAnyTextArrivesUnchanged(t *testing.T) {
	path := save(t, "manifest.yml", oneApp+"  env: {WHOLE: ((v)), PART: <((v))>}")
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"$3", "`", `"`, "'", "\n", "\r", ": ", "- ", "#", "((v))", "{", "é", "null", "*a"})
		value := strings.Join(rapid.SliceOf(pieces).Draw(t, "value"), "")
		m, err := Load(path, Vars{Values: map[string]string{"v": value}})
		if err != nil || !cmp.Equal(m.Apps[0].Push.Env, map[string]string{"WHOLE": value, "PART": "<" + value + ">"}) {
			t.Fatalf("got %v, %v", m.Apps, err)
		}
	})
}

func TestPathsAreFromTheManifest(t *testing.T) {
	path := save(t, "manifest.yaml", oneApp+"  path: target\\app.jar\n  buildpacks: [./bp, go, heroku/go, go/pack, 'git@git.example:a/b.git']")
	dir := filepath.Dir(path)
	testbed.Must(t, os.MkdirAll(dir+"/go/pack", 0o700))
	found, err := Find(dir)
	testbed.Must(t, err)
	m, err := Load(found, Vars{})
	testbed.Must(t, err)
	equal(t, m.Apps[0].Path, dir+"/target/app.jar")
	equal(t, m.Apps[0].Push.Buildpacks, []api.Buildpack{{Name: dir + "/bp"}, {Name: "go"}, {Name: "heroku/go"}, {Name: dir + "/go/pack"}, {Name: "git@git.example:a/b.git"}})
	if _, err := Find(t.TempDir()); !errors.Is(err, ErrNone) {
		t.Errorf("an empty folder: %v", err)
	}
}

func TestNullGoesBackToTheDefault(t *testing.T) {
	for _, reset := range []string{"null", "default", "~"} {
		push := load(t, oneApp+"  buildpack: "+reset+"\n  command: "+reset, Vars{}).Apps[0].Push
		equal(t, push.Buildpacks, []api.Buildpack{})
		equal(t, push.Processes["web"].Command, new(""))
	}
}

func TestIgnoredKeysAreNamed(t *testing.T) {
	m := load(t, "memory: 1G\n"+oneApp+`  sidecars: [db]
  memroy: 1G
  host: www
  processes:
  - {type: worker, readiness-health-check-type: http}
- name: b
  routes: [{route: b, options: {loadbalancing: round-robin}}]
`, Vars{})
	got := append(append(m.Warnings, m.Apps[0].Warnings...), m.Apps[1].Warnings...)
	want := []string{`1: "memory"`, `4: "sidecars"`, `5: "memroy"`, `6: "host"`, `8: "readiness-health-check-type"`, `10: "options"`}
	if len(got) != len(want) {
		t.Fatalf("got %q", got)
	}
	for i := range want {
		if !strings.Contains(got[i], "manifest.yml line "+want[i]+" is ignored") {
			t.Errorf("got %q, want %s", got[i], want[i])
		}
	}
}

func TestErrorsGiveLineAndCause(t *testing.T) {
	bomb := "l0: &l0 {a: 1}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("l%d: &l%[1]d {<<: [*l%d, *l%[2]d]}\n", i+1, i)
	}
	for text, want := range map[string]string{
		"":                                                        "line 1: no apps are listed",
		"- name: a":                                               "line 1: a manifest must be lines of",
		"applications:\n  name: a":                                "line 1: applications must be a list",
		"```yaml\n" + oneApp:                                      "line 1: ``` is Markdown",
		oneApp + "  memory:\u00a01G\n  a: b":                      "has a no-break space",
		"version: 2\n" + oneApp:                                   "line 1: version must be 1",
		oneApp + "  memory: 512":                                  `line 3: memory: "512" is not a size with a unit`,
		oneApp + "  instances: two":                               `line 3: instances is "two"`,
		oneApp + "  timeout: 0":                                   "line 3: timeout is \"0\"; it must be a whole number, 1 or more",
		oneApp + "  no-route: maybe":                              "line 3: no-route must be true or false",
		oneApp + "  health-check-type: tcp":                       `line 3: health check type "tcp"`,
		oneApp + "  name: b":                                      `line 3: "name" is already set on line 2`,
		oneApp + "- name: a":                                      `line 3: the app "a" is already on line 2`,
		oneApp + "- memory: 1G":                                   "line 3: this app has no name",
		oneApp + "  docker: {image: nginx}":                       "line 3: docker images cannot be pushed",
		oneApp + "  env:\n  - A=b":                                "line 4: env must be lines of",
		oneApp + "  env:\n    A: {b: c}":                          "line 4: A must be text",
		oneApp + "  env:\n    A: !secret":                         "line 4: the value of A starts with !",
		oneApp + "  env:\n    A: caf\xe9":                         "line 4: this is not UTF-8 text",
		oneApp + "  routes: [a.example]":                          `line 3: write each route as "- route: HOST"`,
		oneApp + "  processes: [{instances: 1}]":                  "line 3: this process has no type",
		oneApp + "  processes: [type: w, type: w]":                `line 3: the process "w" is already`,
		oneApp + "  buildpacks: [go, default]":                    "line 3: default, null or an empty name",
		oneApp + "  buildpacks: []\n  buildpack: go":              "line 4: buildpack cannot be used beside buildpacks",
		oneApp + "  disk_quota: 1G\n  disk-quota: 1G":             "line 4: disk-quota cannot be used beside disk_quota",
		oneApp + "  routes: []\n  host: a":                        "line 4: host cannot be used beside routes",
		oneApp + "  memory: 1G\n\tinstances: 1\n  a: b\n":         "line 4: a tab is used to indent",
		oneApp + "  memory: 1G\n instances: 1\n  a: b\n":          "line 4: did not find expected key; check the indentation",
		oneApp + "  command: echo a: b\n  a: b\n":                 "line 3: mapping values are not allowed",
		oneApp + "  command: \"open\n  a: b\n":                    "line 3: found unexpected end of stream",
		oneApp + "  <<: *typo\n  a: b\n":                          "line 3: unknown anchor 'typo'",
		oneApp + "---\n" + oneApp:                                 "line 4: a second YAML document",
		oneApp + "  memory: ((m))\n  path: ((a))/((m))":           "no value for ((a)) on line 4, ((m)) on line 3",
		"applications:\n- &a {<<: *a}":                            "merged into itself",
		bomb + "applications: [*l40]":                             "aliases expand the file",
		oneApp + "#" + strings.Repeat("x", 1<<20):                 "over the limit of 1 MB",
		oneApp + "  env: {A: " + strings.Repeat("x", 1<<17) + "}": `line 3: environment variable "A" is over the limit of 128 KB`,
	} {
		if _, err := Load(save(t, "manifest.yml", text), Vars{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func TestServicesInBothForms(t *testing.T) {
	app := load(t, oneApp+"  services:\n  - db\n  - {name: cache, parameters: {a: 1}}\n", Vars{}).Apps[0]
	if got := strings.Join(app.Push.Services, " "); got != "db cache" || len(app.Warnings) != 1 {
		t.Errorf("the services are %q, with the warnings %q", got, app.Warnings)
	}
}
