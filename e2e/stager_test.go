package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"dea/internal/testbed"
)

func stagerExample(name string) string { return filepath.Join(testbed.Repo(), "examples", name) }

func stagerPush(t *testing.T, p *testbed.Platform, want string, args ...string) {
	t.Helper()
	url := strings.TrimSpace(p.Dea(append([]string{"push"}, args...)...))
	if page := testbed.Page(t, url, ""); !strings.Contains(page, want) {
		t.Errorf("%s says %q, want %q", url, page, want)
	}
}

func TestExamplesAnswer(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		for name, want := range map[string]string{
			"hello": "instance 0", "static": "a static site", "nodejs": "Node.js", "python": "Python", "ruby": "Ruby", "go": "Go",
		} {
			stagerPush(t, p, "Hello from "+want, name, "-p", stagerExample(name), "-m", "128M")
		}
	})
}

// Debian's repository of Maven plugins stands in for the public one, at the versions that this machine has.
func TestJavaExampleFromAPrivateMirror(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		const repository = "/usr/share/maven-repo"
		options := "-DskipTests"
		for _, plugin := range []string{"resources", "compiler", "surefire", "jar"} {
			versions, _ := filepath.Glob(repository + "/org/apache/maven/plugins/maven-" + plugin + "-plugin/*.*.*")
			if len(versions) == 0 {
				t.Fatalf("Maven's %s plugin is not installed: run make test", plugin)
			}
			options += fmt.Sprintf(" -D%s.version=%s", plugin, filepath.Base(versions[0]))
		}
		var jars atomic.Int32
		mirror := testbed.NewMirror(t)
		mirror.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".jar") {
				jars.Add(1)
			}
			http.FileServer(http.Dir(repository)).ServeHTTP(w, r)
		})
		p := testbed.StartPlatform(t, fmt.Sprintf(`
staging:
  environment:
    MAVEN_MIRROR_URL: %s
    MAVEN_CUSTOM_OPTS: %s --lax-checksums --quiet
    MAVEN_OPTS: -XX:TieredStopAtLevel=1
  certificates: [%s/mirror.pem]
  egress_network_rules: [{protocol: tcp, destination: 127.0.0.1, ports: %q}]`,
			mirror.URL, options, testbed.Folder(t, map[string]string{"mirror.pem": string(mirror.Certificate)}), mirror.Egress.Ports))

		app := t.TempDir()
		testbed.Must(t, os.CopyFS(app, os.DirFS(stagerExample("java"))))
		push := func(from string, downloads bool) {
			t.Helper()
			stagerPush(t, p, "Hello from Java", "java", "-p", app, "-m", "256M")
			if got := jars.Swap(0); (got > 0) != downloads {
				t.Errorf("a build from %s downloaded %d jars", from, got)
			}
		}
		push("the mirror", true)
		// What a developer built earlier is never run, though it is the largest jar.
		testbed.Must(t, os.MkdirAll(filepath.Join(app, "target"), 0o755))
		testbed.Must(t, os.WriteFile(filepath.Join(app, "target", "old.jar"), make([]byte, 1<<20), 0o644))
		push("the cache", false)

		p.Dea("cache", "clear", "java")
		testbed.Must(t, os.Mkdir(filepath.Join(app, ".m2"), 0o755))
		testbed.Must(t, os.Symlink(repository, filepath.Join(app, ".m2", "repository")))
		push("the app's own repository", false)
	})
}

func TestLocalBuildpackKeepsItsCacheUntilItIsCleared(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "")
		counting := testbed.Folder(t, map[string]string{"bin/compile": `#!/bin/sh
			printf x >>"$2/builds"; mkdir "$1/public"; echo "[$(cat "$2/builds")]" >"$1/public/index.html"`})
		push := func(change, want string) {
			t.Helper()
			stagerPush(t, p, want, "site", "-p", testbed.Folder(t, map[string]string{"source": change}), "-b", counting, "-b", "static")
		}
		push("1", "[x]")
		push("2", "[xx]")
		p.Dea("cache", "clear", "site")
		push("3", "[x]")
		if releases := p.Dea("releases", "site", "--json"); !strings.Contains(releases, "sha256:") {
			t.Errorf("no release records its buildpack:\n%s", releases)
		}
	})
}
