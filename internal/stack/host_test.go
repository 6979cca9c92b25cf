package stack

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"dea/internal/testbed"
)

const certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"

// writeFiles makes files beneath root; a content of "-> target" makes a link.
func writeFiles(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		name = filepath.Join(root, name)
		testbed.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			testbed.Must(t, os.Symlink(target, name))
		} else {
			testbed.Must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

func fakeHost(t *testing.T) string {
	root := t.TempDir()
	writeFiles(t, root, map[string]string{
		"usr/lib/os-release":   "ID=debian\nVERSION_ID=\"12\"\n",
		"etc/os-release":       "-> ../usr/lib/os-release",
		"etc/alternatives/awk": "-> /usr/bin/mawk",
		"bin":                  "-> usr/bin",
		"lib64/ld.so":          "",
		"usr/local/etc/npmrc":  "",
	})
	return root
}

func openStore(t *testing.T, hostRoot, dataDir string, specs ...Spec) *Store {
	t.Helper()
	store, err := open(hostRoot, dataDir, specs)
	testbed.Must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func get(t *testing.T, store *Store, name string) *Stack {
	t.Helper()
	s, err := store.Get(name)
	testbed.Must(t, err)
	return s
}

func TestHostStack(t *testing.T) {
	root := fakeHost(t)
	store := openStore(t, root, filepath.Join(root, "usr/local/dea"), Spec{Name: "cflinuxfs3", HerokuStack: "heroku-20"})
	host := get(t, store, "")
	want := &Stack{
		Name: "host", Tree: host.Tree,
		Dirs:     map[string]string{"usr": root + "/usr", "lib64": root + "/lib64", "etc": host.Dirs["etc"]},
		Links:    map[string]string{"bin": "usr/bin"},
		Masked:   []string{"/usr/local/etc", "/usr/local/dea"},
		Env:      []string{"PATH=/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"},
		Platform: "debian 12 " + runtime.GOARCH, HerokuStack: "heroku-22", CFStack: "cflinuxfs4",
	}
	if diff := cmp.Diff(want, host); diff != "" {
		t.Error(diff)
	}
	want.Name, want.HerokuStack, want.CFStack = "cflinuxfs3", "heroku-20", "cflinuxfs3"
	if diff := cmp.Diff(want, get(t, store, "cflinuxfs3")); diff != "" {
		t.Error(diff)
	}
	if _, err := store.Get("lucid64"); !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), "cflinuxfs3, host") {
		t.Errorf("an unknown stack gave %v", err)
	}
}

func TestHostEtcHoldsSettingsAndNoSecret(t *testing.T) {
	root := fakeHost(t)
	kept := map[string]string{
		"ssl/certs/ca-certificates.crt":          certificate,
		"ssl/certs/java/cacerts":                 "trusted",
		"java-17-openjdk/security/java.security": "providers",
		"maven/m2.conf":                          "main",
		"python3.11/sitecustomize.py":            "pass",
		"ld.so.conf.d/libc.conf":                 "/usr/local/lib",
	}
	writeFiles(t, root+"/etc", kept)
	writeFiles(t, root+"/etc", map[string]string{
		"passwd": "hunter2", "shadow": "hunter2", "hosts": "hunter2", "npmrc": "hunter2", "pip.conf": "hunter2",
		"gitconfig": "hunter2", "environment": "hunter2", "maven/settings.xml": "hunter2", "ssl/private/a.key": "hunter2",
		"ssl/certs/site.pem":  certificate + "-----BEGIN EC PRIVATE KEY-----\nhunter2\n",
		"ssl/certs/site.p12":  "hunter2",
		"ssl/certs/link.pem":  "-> ../private/a.key",
		"ssl/openssl.cnf":     "input_password = hunter2\n",
		"ld.so.conf.d/closed": "hunter2", "java-8/jvm.cfg": "hunter2",
		"java-17-openjdk/management/jmxremote.password": "hunter2",
		"java-17-openjdk/net.properties":                "a=1\nhttp.proxyPassword: x\\\n  hunter2\nb=2\n",
	})
	kept["java-17-openjdk/net.properties"] = "a=1\nb=2\n"
	testbed.Must(t, os.Chmod(root+"/etc/ld.so.conf.d/closed", 0o640))
	testbed.Must(t, os.Chmod(root+"/etc/java-8", 0o750))

	defer syscall.Umask(syscall.Umask(0o077))
	etc := get(t, openStore(t, root, t.TempDir()), "").Dirs["etc"]
	for name, want := range kept {
		if got, err := os.ReadFile(filepath.Join(etc, name)); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
	testbed.Must(t, filepath.Walk(etc, func(name string, info fs.FileInfo, err error) error {
		if content, _ := os.ReadFile(name); strings.Contains(string(content), "hunter2") {
			t.Errorf("%s holds a secret", name)
		}
		if err == nil && (info.Mode()&0o004 == 0 || info.IsDir() && info.Mode()&0o001 == 0) {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
		return err
	}))
}

func TestHostStackFollowsInstalls(t *testing.T) {
	root := fakeHost(t)
	store := openStore(t, root, t.TempDir())
	before := get(t, store, "")
	testbed.Must(t, os.Chtimes(root+"/etc/alternatives", time.Time{}, time.Unix(1, 0)))
	if get(t, store, "") != before {
		t.Error("the stack changed though its files did not")
	}
	writeFiles(t, root, map[string]string{"etc/alternatives/java": "-> /usr/lib/jvm/bin/java"})
	after := get(t, store, "")
	if target, err := os.Readlink(after.Dirs["etc"] + "/alternatives/java"); target != "/usr/lib/jvm/bin/java" || after.Tree == before.Tree {
		t.Errorf("after an install: %q, %v", target, err)
	}
	testbed.Must(t, store.Sweep())
	if _, err := os.Stat(before.Dirs["etc"] + "/passwd"); err != nil {
		t.Errorf("a stack that was handed out a moment ago is gone: %v", err)
	}
}

// mountElsewhere binds a folder in a process with a mount namespace of its own, as a container does.
func mountElsewhere(t *testing.T, dir string) (stop func()) {
	cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount --bind "$0" "$1" && echo && exec sleep 600`, dir, t.TempDir())
	mounted, err := cmd.StdoutPipe()
	testbed.Must(t, err)
	testbed.Must(t, cmd.Start())
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(stop)
	_, err = mounted.Read(make([]byte, 1))
	testbed.Must(t, err)
	return stop
}

func TestSweepSparesContainersOfTheLastAgent(t *testing.T) {
	root, data := fakeHost(t), t.TempDir()
	first := openStore(t, root, data)
	old := get(t, first, "").Dirs["etc"]
	stop := mountElsewhere(t, old)
	testbed.Must(t, first.Close())

	second := openStore(t, root, data)
	testbed.Must(t, second.Sweep())
	if _, err := os.Stat(old + "/passwd"); err != nil {
		t.Fatalf("swept from under a container: %v", err)
	}
	stop()
	testbed.Must(t, second.Sweep())
	if _, err := os.Stat(old); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unused tree stays: %v", err)
	}
	if _, err := os.Stat(get(t, second, "").Dirs["etc"] + "/passwd"); err != nil {
		t.Errorf("the current tree is gone: %v", err)
	}
}

func TestThisMachinesToolsRunOnTheHostStack(t *testing.T) {
	s := get(t, openStore(t, "/", t.TempDir()), "")
	// awk goes through /etc/alternatives on Debian.
	cmd := exec.Command("unshare", "--mount", "sh", "-c",
		`mount --bind "$0" /etc && exec setpriv --reuid 2000 --regid 2000 --clear-groups sh -c 'id -un; awk "BEGIN{print 6*7}"'`, s.Dirs["etc"])
	if output, err := cmd.CombinedOutput(); string(output) != "vcap\n42\n" {
		t.Errorf("got %q, %v", output, err)
	}
}
