package config

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"dea/internal/protocol"
	"dea/internal/stack"
	"dea/internal/testbed"
)

func save(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "dea.yml")
	testbed.Must(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func readText(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	testbed.Must(t, err)
	return string(content)
}

func expectLoad(t *testing.T, file string, want Config, wantWarnings ...string) {
	t.Helper()
	got, warnings, err := Load(file)
	testbed.Must(t, err)
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Error(diff)
	}
	var named []string
	for _, w := range warnings {
		named = append(named, fmt.Sprint(w.Line, " ", w.Key))
	}
	if diff := cmp.Diff(wantWarnings, named); diff != "" {
		t.Errorf("warnings: %s", diff)
	}
}

func TestFileOf2013(t *testing.T) {
	want := Default()
	want.BaseDir, want.Index, want.PIDFilename = "/srv/dea", 3, "/run/dea.pid"
	want.NATSServers = []string{"nats://dea:secret@10.0.0.2:4222/"}
	want.OnlyProductionApps, want.EvacuationTimeout = true, 12*time.Second
	want.Stacks = []stack.Spec{{Name: "lucid64"}}
	want.Logging.Level = slog.LevelDebug
	want.Status = Status{8090, "ops", "0123"}
	want.Resources = Resources{6000, 9000, 1.5, 3}
	want.DirectoryServer = DirectoryServer{7001, 7002, 0, "http", time.Minute, &Logging{Level: slog.LevelError}}
	want.Staging.Enabled, want.Staging.Environment = false, []string{"BUILDPACK_CACHE=/srv/cache"}

	clean := readText(t, "testdata/2013.yml")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	testbed.Must(t, err)
	for name, content := range map[string]string{
		"clean":           clean,
		"CRLF with a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          utf16,
		"closing dashes":  clean + "---\n",
		"quoted numbers":  strings.NewReplacer("6000", `"6000"`, "1.5", "'1.5'", ": 12", `: "12"`, "true", `"True"`).Replace(clean),
		"leading zero":    strings.Replace(clean, "7001", "07001", 1),
		"lone item":       strings.Replace(clean, "[lucid64]", "lucid64", 1),
	} {
		t.Run(name, func(t *testing.T) {
			expectLoad(t, save(t, content), want, "7 local_route", "8 warden_socket", "9 dea_ruby", "15 resources.num_instances",
				"19 directory_server.file_api_port", "25 staging.platform_config", "28 staging.environment.PATH")
		})
	}
}

func TestFileOf2017(t *testing.T) {
	expectLoad(t, "testdata/2017.yml", Config{
		BaseDir: "/srv/dea", Domain: "apps.example.com", LocalIP: netip.MustParseAddr("10.0.0.5"), Zone: "north",
		NATSServers:     []string{"nats://10.0.0.2:4222", "nats://10.0.0.3:4222"},
		Logging:         Logging{slog.LevelWarn, "/var/log/dea.log", "vcap.dea"},
		Health:          Default().Health,
		Intervals:       Intervals{2 * time.Second, 3 * time.Second, 500 * time.Millisecond},
		DirectoryServer: DirectoryServer{RouterPort: 8443, Protocol: "https", StreamingTimeout: 7 * time.Second},
		Stacks:          []stack.Spec{{Name: "cflinuxfs2", PackagePath: "/srv/rootfs.tgz"}, {Name: "host", HerokuStack: "heroku-20", CFStack: "cflinuxfs3"}},
		BindMounts:      []BindMount{{"/usr", "/usr", false}, {"/tmp", "/shared", true}},
		Hooks:           Hooks{PostSetup: "export A=1"},
		Instance:        Instance{4, 10, 100, 99, 50_000},
		Staging: Staging{
			Enabled: true, Timeout: 2 * time.Minute, MemoryMB: 700, DiskMB: 800, Inodes: 900, CPUShares: 64,
			Environment: []string{"EMPTY=", "VERSION=1.10"},
			Egress: []protocol.EgressRule{
				{Protocol: "tcp", Destination: "10.0.0.9", Ports: "443"},
				{Protocol: "tcp", Destination: "10.0.1.0/24", Ports: "443", Log: true},
				{Protocol: "icmp", Destination: "10.0.0.9", ICMPType: new(8), ICMPCode: new(0)},
			},
		},
		DefaultHealthCheckTimeout: 45 * time.Second, EvacuationTimeout: 5 * time.Minute,
		CrashLifetime: 2 * time.Hour, CrashBlockUsageRatioThreshold: 0.7, CrashInodeUsageRatioThreshold: 0.6,
	}, "46 instance.bandwidth_limit", "53 staging.bandwidth_limit", "61 cc_url", "62 service_name", "63 ssl", "64 hm9000", "65 loggregator")
}

func TestNothingGivenKeepsDefaults(t *testing.T) {
	for _, content := range []string{"", "# a comment\n", "---\n", "staging:\ninstance: {}\npool_size: ~\n"} {
		expectLoad(t, save(t, content), Default())
	}
	err := Default().CheckStandalone()
	if err == nil || !strings.Contains(err.Error(), "base_dir") || !strings.Contains(err.Error(), "nats_servers") {
		t.Errorf("an agent alone lacks two keys, but: %v", err)
	}
}

func TestNamedFilesAreRead(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("secret")})
	want := Default()
	want.Hooks = Hooks{BeforeStart: "one\n", AfterStart: "two\nlines\n", BeforeStop: "three", AfterStop: "four"}
	want.Staging.Certificates = certificate
	expectLoad(t, save(t, fmt.Sprintf("hooks: {before_start: %s, after_start: %s, before_stop: %s, after_stop: %s}\nstaging: {certificates: [%s]}",
		save(t, "one\n"), save(t, "\ufefftwo\r\nlines\r\n"), save(t, "three"), save(t, "four"), save(t, "\ufeff"+string(certificate)+string(key)))), want)
}

func TestMistakesNameKeyAndLine(t *testing.T) {
	for content, want := range map[string]string{
		"index: 1\nbasedir: /x":                                   "line 2: basedir: unknown key",
		"resources:\nmemory_mb: 1":                                "line 2: memory_mb: unknown key; check its spelling and indentation",
		"resources:\n  memory_mb: 16G":                            `line 2: resources.memory_mb: "16G" is not a whole number`,
		"resources:\n  memory_mb: 0":                              "line 2: resources.memory_mb: ",
		"resources:\n  memory_mb:2048":                            "line 1: resources: expected lines of the form",
		"resources:\n  disk_overcommit_factor: 1,5":               "line 2: resources.disk_overcommit_factor: ",
		"resources:\n  disk_overcommit_factor: NaN":               "line 2: resources.disk_overcommit_factor: ",
		"intervals:\n  router_register_in_seconds: 0":             "line 2: intervals.router_register_in_seconds: ",
		"crash_lifetime_secs: 5m5":                                "line 1: crash_lifetime_secs: ",
		"crash_block_usage_ratio_threshold: 80":                   "line 1: crash_block_usage_ratio_threshold: ",
		"status: {port: 65536}":                                   "line 1: status.port: ",
		"logging:\n  level: loud":                                 `line 2: logging.level: "loud" is not one of`,
		"base_dir: ~/dea":                                         "line 1: base_dir: ",
		"base_dir:\n  - /x":                                       "line 1: base_dir: expected a single value",
		"local_ip: 0.0.0.0":                                       "line 1: local_ip: ",
		"domain: https://example.com":                             "line 1: domain: ",
		"index: 1\n\nindex: 2":                                    "line 3: index: also set on line 1",
		"nats_servers:\n- nats://a\n- nats://u:hunter2/@b":        "line 3: nats_servers[1]: not a URL",
		"nats_uri: nats://u:12/hunter2@b":                         "line 1: nats_uri: not a URL",
		"nats_uri: nats://u:12,hunter2@b":                         "line 1: nats_uri: not a URL",
		"stacks:\n- a\n- ../b":                                    "line 3: stacks[1]: ",
		"stacks:\n- a\n- name: a":                                 "line 3: stacks[1]: a is listed twice",
		"stacks:\n- package_path: /x":                             "line 2: stacks[0]: name is missing",
		"stacks:\n- {name: host, package_path: /x}":               "line 2: stacks[0]: the name host is taken",
		"bind_mounts:\n- src_path: /usr\n  mode: rx":              "line 3: bind_mounts[0].mode: ",
		"bind_mounts:\n- src_path: /absent":                       "line 2: bind_mounts[0].src_path: ",
		"bind_mounts:\n- {src_path: /usr, dst_path: x}":           "line 2: bind_mounts[0]: dst_path",
		"hooks:\n  after_stop: /bin/true":                         "it is not a shell script",
		"hooks:\n  after_stop: /absent":                           "line 2: hooks.after_stop: open /absent",
		"instance:\n  min_cpu_share_limit: 300":                   "line 1: instance: min_cpu_share_limit (300) is above",
		"staging:\n  certificates: testdata/2013.yml":             "line 2: staging.certificates: the file holds no PEM",
		"staging:\n  environment:\n    A B: hunter2":              "line 3: staging.environment.A B: ",
		"staging:\n  environment:\n    A: [hunter2]":              "line 3: staging.environment.A: ",
		"staging:\n  egress_network_rules:\n  - {protocol: sctp}": "line 3: staging.egress_network_rules[0]: protocol",
		"index: 1\n---\nindex: 2":                                 "line 2: a second document",
		"logging:\n\tlevel: info":                                 "line 2 is indented with a tab",
		"index: 1\n# caf\xe9\n":                                   "line 2 is not UTF-8",
		"index:\u00a01\nzone: a":                                  "line 1 has a no-break space",
		"```yaml\nindex: 1\n```":                                  "line 1 is a Markdown fence",
		"index: x\npool_size: y":                                  "line 2: pool_size: ",
		strings.Repeat("#", maxFileSize+1):                        "over the limit of 1 MB",
	} {
		_, _, err := Load(save(t, content))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80q: got %v, want %q", content, err, want)
		}
	}
}

func TestTheManualsSamplesLoad(t *testing.T) {
	loaded := 0
	for _, page := range []string{"configuration.md", "stacks.md"} {
		manual := readText(t, filepath.Join(testbed.Repo(), "docs", page))
		for _, sample := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual, -1) {
			if _, warnings, err := Load(save(t, sample[1])); err != nil || len(warnings) > 0 {
				t.Errorf("%s: %v, %v", page, err, warnings)
			}
			loaded++
		}
	}
	if loaded < 3 {
		t.Errorf("found %d samples", loaded)
	}
}

func TestCPUShares(t *testing.T) {
	for memoryMB, want := range map[int]int{4: 1, 512: 64, 8192: 256} {
		if got := Default().Instance.CPUShares(memoryMB); got != want {
			t.Errorf("%d MB has %d shares, want %d", memoryMB, got, want)
		}
	}
}
