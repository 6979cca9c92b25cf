package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

// packagedUnits runs the command lines of the units in an unpacked .deb, as systemd would. scripts/test-systemd
// has the real one do so.
type packagedUnits struct {
	t        *testing.T
	root     string
	settings map[string]string // /etc/default/dea
}

func (u packagedUnits) value(name, key string) string {
	file, err := os.Open(filepath.Join(u.root, "usr/lib/systemd/system", name))
	testbed.Must(u.t, err)
	defer file.Close()
	options, err := unit.DeserializeOptions(file)
	testbed.Must(u.t, err)
	for _, option := range options {
		if option.Name == key {
			return option.Value
		}
	}
	u.t.Fatalf("%s has no %s", name, key)
	return ""
}

func (u packagedUnits) command(name, key string) *exec.Cmd {
	args := strings.Fields(os.Expand(u.value(name, key), func(variable string) string { return u.settings[variable] }))
	cmd := exec.Command(u.root+args[0], args[1:]...)
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin", "HOME=" + u.root}
	return cmd
}

func TestThePackagesUnitsUpgradeUnderLoadAndLeaveNothing(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		root, data, shop := t.TempDir(), filepath.Join(t.TempDir(), "data"), controllerShop(t, "one")
		settings := filepath.Join(testbed.Folder(t, map[string]string{"dea.yml": "pool_size: 2"}), "dea.yml")
		deb := testbed.Shell(t, `"$1/scripts/package" "$2" "$3"`, testbed.Repo(), filepath.Dir(testbed.Binary(t, "dea")), t.TempDir())
		// Nothing may depend on the source that it was built from.
		testbed.Shell(t, `dpkg-deb -x "$1" "$2"; mount -t tmpfs gone "$3"`, deb, root, testbed.Repo())
		testbed.Must(t, os.Chdir("/")) // the process is this test's alone
		before := testbed.Footprint(t, data)
		units := packagedUnits{t, root, map[string]string{"DEA_DATA": data, "DEA_FLAGS": "--config " + settings}}
		dea := func(args ...string) string {
			return testbed.Shell(t, `HOME=$1 XDG_CONFIG_HOME= SUDO_UID= "$1/usr/bin/dea" "${@:2}"`, append([]string{root}, args...)...)
		}

		router := testbed.LaunchCommand(t, units.command("dea-router.service", "ExecStart"))
		up := testbed.StartCommand(t, units.command("dea.service", "ExecStart"))
		dea("push", "shop", "-p", shop, "-i", "2", "-m", "64M")
		instances := func() string {
			return testbed.Shell(t, `grep -o '"id": *"[^"]*"' <<<"$1"`, dea("app", "shop", "--json"))
		}
		running := instances()
		restart := unix.SignalNum(units.value("dea.service", "RestartKillSignal"))
		endLoad := controllerLoad(t)
		for _, signal := range []syscall.Signal{restart, syscall.SIGKILL} {
			testbed.Shell(t, `dpkg-deb --fsys-tarfile "$1" | tar -xC "$2"`, deb, root)
			up.End(signal)
			up = testbed.StartCommand(t, units.command("dea.service", "ExecStart"))
			dea("scale", "shop", "-i", "2") // returns once the new controller has heard of both
			wantEqual(t, "instances after "+signal.String(), instances(), running)
		}
		endLoad()

		router.End(syscall.SIGKILL)
		testbed.StartCommand(t, units.command("dea-router.service", "ExecStart"))
		controllerAwaitVersion(t, "one")

		up.End(restart)
		units.settings["DEA_FLAGS"] += " --http 127.0.0.1:8070 --api 127.0.0.1:8071 --status 127.0.0.1:8072"
		up = testbed.StartCommand(t, units.command("dea.service", "ExecStart"))
		testbed.Eventually(t, func() error { return exec.Command("curl", "-sf", "http://shop.localhost:8070").Run() })

		refused := testbed.Finish(t, units.command("dea-containers.service", "ExecStop"))
		if refused.Status != 1 || !strings.Contains(refused.Stderr, "another dea is using") {
			t.Errorf("cleaning a live platform gave %+v", refused)
		}
		up.End(syscall.SIGKILL)
		wantEqual(t, "the status of cleaning", testbed.Finish(t, units.command("dea-containers.service", "ExecStop")).Status, 0)
		testbed.AwaitFootprint(t, data, before)

		testbed.Must(t, os.WriteFile(filepath.Join(data, "notes.txt"), nil, 0o600))
		dea("clean", "--data", data, "--delete-data")
		wantEqual(t, "what is left", testbed.Shell(t, `find "$1" "$2/.config" /run/dea -mindepth 1 ! -name ports -printf '%f '`, data, root), "notes.txt")
	})
}

func TestUpSaysWhyItsSeparateRouterCannotStart(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		data := t.TempDir()
		router := testbed.LaunchCommand(t, exec.Command(testbed.Binary(t, "dea"), "router", "--data", data))
		up := testbed.Finish(t, exec.Command(testbed.Binary(t, "dea"), "up", "--data", data, "--separate-router", "--http", "127.0.0.1:4222"))
		if up.Status != 1 || !strings.Contains(up.Stderr, "127.0.0.1:4222 is in use") || router.Wait() != 1 {
			t.Errorf("with a busy port dea up gave %+v, and the router:\n%s", up, router.Log())
		}
	})
}
