package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"dea/internal/protocol"
	"dea/internal/stack"
	"dea/internal/testbed"
)

// nodeRootFS can run ProbeApp, and holds a mark in /opt/mark.
func nodeRootFS(t *testing.T, version, mark string) string {
	root := testbed.RootFS(t, version, "perl", "env", "cat", "id")
	testbed.Shell(t, `mkdir "$1/opt"; echo "$2" >"$1/opt/mark"; cp -r --parents /usr/lib/*/perl-base "$1"`, root, mark)
	return root
}

func nodeTarball(t *testing.T, root string) string {
	file := filepath.Join(t.TempDir(), "rootfs.tar.gz")
	testbed.Shell(t, `tar -C "$1" -c . | gzip -1 >"$2"`, root, file)
	return file
}

// nodeImage puts an image of a tarball in a new registry, and returns its name.
func nodeImage(t *testing.T, rootfs string, env ...string) string {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	layer, err := tarball.LayerFromFile(rootfs)
	testbed.Must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: env}})
	testbed.Must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	testbed.Must(t, err)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/base:1")
	testbed.Must(t, err)
	testbed.Must(t, remote.Write(tag, image))
	return tag.String()
}

func nodeExpectPage(t *testing.T, url, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(testbed.Page(t, url, script)); got != want {
		t.Errorf("%s in %s printed %q, want %q", script, url, got, want)
	}
}

func TestAppsStageAndRunOnEveryKindOfStack(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		p := testbed.StartPlatform(t, "intervals: {advertise: 0.2}\nstacks: [{name: cflinuxfs3, package_path: "+nodeRootFS(t, "1", "folder")+"}]")
		p.Dea("stack", "add", "tarball", nodeTarball(t, nodeRootFS(t, "2", "tarball")), "--data", p.DataDir, "--heroku-stack", "heroku-20")
		p.Dea("stack", "add", "image", nodeImage(t, nodeTarball(t, nodeRootFS(t, "3", "image")), "FLAVOUR=from the image"), "--data", p.DataDir)

		var listed []stack.Listing
		testbed.Must(t, json.Unmarshal([]byte(p.Dea("stack", "list", "--json")), &listed))
		if len(listed) != 4 || listed[2].Name != "image" || listed[2].Platform != "testos 3 "+runtime.GOARCH {
			t.Errorf("the stacks are %+v", listed)
		}

		app := testbed.Folder(t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl\n"})
		buildpack := testbed.Folder(t, map[string]string{
			"bin/detect":  "#!/usr/bin/env bash\n",
			"bin/compile": "#!/usr/bin/env bash\necho \"$(cat /opt/mark) $STACK $CF_STACK ${FLAVOUR:-plain}\" >\"$1/built\"\n",
		})
		const script = `cat built /opt/mark; id -un; echo "${FLAVOUR:-plain}"; { : >/opt/mark; } 2>/dev/null || echo read-only`
		urls := map[string]string{}
		for name, want := range map[string]string{
			"cflinuxfs3": "folder heroku-24 cflinuxfs3 plain\nfolder\nvcap\nplain\nread-only",
			"tarball":    "tarball heroku-20 cflinuxfs4 plain\ntarball\nvcap\nplain\nread-only",
			"image":      "image heroku-24 cflinuxfs4 from the image\nimage\nvcap\nfrom the image\nread-only",
		} {
			urls[name] = strings.TrimSpace(p.Dea("push", name, "-p", app, "-b", buildpack, "-s", name, "-m", "128M"))
			nodeExpectPage(t, urls[name], script, want)
		}

		p.Dea("stack", "add", "tarball", nodeRootFS(t, "2", "updated"), "--data", p.DataDir)
		nodeExpectPage(t, urls["tarball"], "cat /opt/mark", "tarball")
		p.Dea("restart", "tarball")
		nodeExpectPage(t, urls["tarball"], "cat /opt/mark", "updated")

		// With the agent gone, nothing but the container itself holds the stack.
		p.End(syscall.SIGUSR1)
		if said := p.Dea("stack", "remove", "image", "--data", p.DataDir); !strings.Contains(said, "stay while they are in use") {
			t.Errorf("removing a stack in use said %q", said)
		}
		p.Boot()
		testbed.Eventually(t, func() error {
			if status, _, err := testbed.Fetch(urls["image"], ""); status != http.StatusOK {
				return fmt.Errorf("status %d (%w)", status, err)
			}
			return nil
		})
		nodeExpectPage(t, urls["image"], "cat /opt/mark", "image")
	})
}

func TestADropletIsRefusedOnAnotherPlatform(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		a := testbed.StartAgent(t, "stacks: [{name: other, package_path: "+nodeRootFS(t, "2", "")+"}]")
		order := a.Order("app", map[string]string{
			"app/probe.pl": testbed.ProbeApp, "staging_info.yml": "start_command: perl probe.pl\nplatform: testos 2 " + runtime.GOARCH + "\n",
		})
		a.Send(order)
		if exit := a.Exited.Next(); exit.Reason != protocol.ReasonCrashed || !strings.Contains(exit.Description, "testos 2") {
			t.Errorf("on the host stack it ended with %+v", exit)
		}
		order.Stack = "other"
		a.Run(order)
	})
}

func TestStackAddKeepsANewDataFolderPrivate(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	testbed.Shell(t, `"$1" stack add s "$2" --data "$3"`, testbed.Binary(t, "dea"), testbed.RootFS(t, "1"), data)
	info, err := os.Stat(data)
	testbed.Must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the data folder has mode %v", info.Mode())
	}
}
