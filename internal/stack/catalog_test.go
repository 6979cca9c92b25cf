package stack

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dea/internal/testbed"
)

// tarOf runs tar with these arguments, and gives the file that it wrote.
func tarOf(t *testing.T, args ...string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "packed.tar")
	if output, err := exec.Command("tar", append([]string{"-cf", name}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return name
}

// node is an agent's store, and an operator's catalog of the same folder.
type node struct {
	*Catalog
	store *Store
}

func newNode(t *testing.T, specs ...Spec) node {
	data := t.TempDir()
	catalog, err := NewCatalog(data)
	testbed.Must(t, err)
	return node{catalog, openStore(t, fakeHost(t), data, specs...)}
}

func (n node) add(t *testing.T, name, source string) error {
	_, err := n.Add(t.Context(), Spec{Name: name, PackagePath: source}, io.Discard)
	return err
}

func (n node) countTrees(t *testing.T) int {
	entries, err := os.ReadDir(string(n.trees))
	testbed.Must(t, err)
	return len(entries)
}

// content reads a file of a stack, or says that it is absent.
func content(s *Stack, name string) string {
	top, rest, _ := strings.Cut(name, "/")
	text, err := os.ReadFile(filepath.Join(s.Dirs[top], rest))
	if s.Dirs[top] == "" || errors.Is(err, fs.ErrNotExist) {
		return "absent"
	}
	return string(text)
}

func expectContent(t *testing.T, s *Stack, want map[string]string) {
	t.Helper()
	for name, text := range want {
		if got := content(s, name); got != text {
			t.Errorf("%s holds %q, want %q", name, got, text)
		}
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestRootFilesystemInEveryForm(t *testing.T) {
	root := testbed.RootFS(t, "1.0")
	outside := filepath.Join(t.TempDir(), "resolv.conf")
	writeFiles(t, root, map[string]string{
		"etc/passwd":      "root:x:0:0::/:/bin/sh\nvcap:x:1000:1000::/v:/bin/sh\nother:x:2000:2000::/o:/bin/sh",
		"etc/resolv.conf": "-> " + outside,
		"opt/tool":        "tool", "var/tmp/old": "", "home/vcap/old": "", "tmp/old": "", "proc/old": "", "app": "-> home/vcap/app", "entrypoint.sh": "",
	})
	testbed.Must(t, os.Mkdir(root+"/mnt", 0o755))
	n := newNode(t)
	for name, source := range map[string]string{
		"tgz":     tarOf(t, "-z", "-C", root, "."),
		"tar":     tarOf(t, "-C", root, "."),
		"wrapped": tarOf(t, "-C", filepath.Dir(root), filepath.Base(root)),
		"folder":  root,
	} {
		testbed.Must(t, n.add(t, name, source))
		s := get(t, n.store, name)
		dirs := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Dirs)), func(dir string) bool { return strings.HasPrefix(dir, "lib") })
		if diff := cmp.Diff(
			[]any{name, "testos 1.0 " + runtime.GOARCH, []string{"etc", "opt", "usr", "var"}, map[string]string{"bin": "usr/bin"}, []string{"PATH=" + standardPath, "LANG=C.UTF-8"}},
			[]any{s.Name, s.Platform, dirs, s.Links, s.Env}); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		expectContent(t, s, map[string]string{
			"etc/passwd":      "root:x:0:0::/:/bin/sh\nvcap:x:2000:2000:vcap:/home/vcap:/bin/bash\n",
			"etc/resolv.conf": "", "opt/tool": "tool",
		})
		if target, err := os.Readlink(s.Dirs["var"] + "/tmp"); target != "/tmp" {
			t.Errorf("%s: /var/tmp leads to %q (%v)", name, target, err)
		}
		if get(t, n.store, name) != s {
			t.Errorf("%s: the pointer changed", name)
		}
	}
	if _, err := os.Stat(outside); err == nil {
		t.Error("a link in the root filesystem led a write outside")
	}
	if got := n.store.Names(); !slices.Equal(got, []string{"folder", "host", "tar", "tgz", "wrapped"}) {
		t.Errorf("names: %v", got)
	}
}

func TestBadSourcesLeaveNothing(t *testing.T) {
	n := newNode(t)
	root := testbed.RootFS(t, "1")
	cut := tarOf(t, "-z", "-C", root, ".")
	testbed.Must(t, os.Truncate(cut, 50_000))
	private, foreign, linkedEtc := testbed.RootFS(t, "1"), testbed.RootFS(t, "1"), testbed.RootFS(t, "1")
	testbed.Must(t, os.Chmod(private+"/usr", 0o700))
	bash, err := os.ReadFile(foreign + "/usr/bin/bash")
	testbed.Must(t, err)
	bash[18] = 22 // the ELF header's machine
	testbed.Must(t, os.WriteFile(foreign+"/usr/bin/bash", bash, 0o755))
	testbed.Must(t, errors.Join(os.RemoveAll(linkedEtc+"/etc"), os.Symlink(t.TempDir(), linkedEtc+"/etc")))

	for source, want := range map[string]string{
		"./absent":                  "no such file",
		"absent.tar.gz":             "no such file",
		"Not An Image":              "not a file, a folder or an image's name",
		root + "/etc/passwd":        "not a readable zip, tar or tgz",
		cut:                         "not a readable zip, tar or tgz",
		tarOf(t, "-C", root, "etc"): "no /bin/bash",
		private:                     "only root can use its /usr",
		foreign:                     "its programs are for EM_S390",
		linkedEtc:                   "/etc is not a folder",
		n.dataDir:                   "the data folder lies inside it",
	} {
		expectError(t, n.add(t, "bad", source), want)
	}
	expectError(t, n.add(t, "../x", root), "cannot name a stack")
	expectError(t, n.add(t, "host", root), "this machine's own")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = n.Add(ctx, Spec{Name: "bad", PackagePath: root}, io.Discard)
	expectError(t, err, "canceled")
	if names, trees := n.store.Names(), n.countTrees(t); len(names) != 1 || trees != 1 {
		t.Errorf("left: %v, %d trees", names, trees)
	}
	if _, err := n.store.Get("../configured.json"); !errors.Is(err, ErrUnknown) {
		t.Errorf("a path as a name: %v", err)
	}
}

func TestReplaceAndRemoveSpareWhatIsInUse(t *testing.T) {
	n := newNode(t)
	root := testbed.RootFS(t, "1")
	writeFiles(t, root, map[string]string{"opt/v": "first"})
	testbed.Must(t, n.add(t, "s", root))
	first := get(t, n.store, "s")
	writeFiles(t, root, map[string]string{"opt/v": "second"})
	testbed.Must(t, n.add(t, "s", root))
	expectError(t, n.add(t, "s", testbed.RootFS(t, "2")), "its apps would not start on testos 2")
	second := get(t, n.store, "s")
	expectContent(t, first, map[string]string{"opt/v": "first"})

	stop := mountElsewhere(t, second.Dirs["usr"])
	testbed.Must(t, n.store.Close()) // the container outlives the agent
	if deleted, err := n.Remove("s"); deleted || err != nil {
		t.Fatalf("removed a mounted stack: deleted %v, %v", deleted, err)
	}
	expectContent(t, second, map[string]string{"opt/v": "second"})
	next := openStore(t, fakeHost(t), n.dataDir)
	if _, err := next.Get("s"); !errors.Is(err, ErrUnknown) {
		t.Errorf("a removed stack: %v", err)
	}
	stop()
	testbed.Must(t, next.Sweep())
	expectContent(t, second, map[string]string{"opt/v": "absent"})

	testbed.Must(t, n.add(t, "unused", root))
	testbed.Must(t, next.Sweep())
	if trees := n.countTrees(t); trees != 3 { // the host's, the first version that is being handed over, and this
		t.Errorf("%d trees", trees)
	}
	if deleted, err := n.Remove("unused"); !deleted || err != nil {
		t.Errorf("removed an unused stack: deleted %v, %v", deleted, err)
	}
	_, err := n.Remove("unused")
	expectError(t, err, "no such stack")
}

func TestGetIsWholeWhileStacksAreReplacedAndSwept(t *testing.T) {
	n := newNode(t)
	root := testbed.RootFS(t, "1")
	testbed.Must(t, n.add(t, "s", root))
	ctx, done := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	readers.Go(func() {
		for ctx.Err() == nil {
			if s, err := n.store.Get("s"); err != nil || content(s, "etc/hosts") == "absent" {
				t.Errorf("got %v, %v", s, err)
				return
			}
			if err := n.store.Sweep(); err != nil {
				t.Error(err)
			}
		}
	})
	for range 4 {
		if err := n.add(t, "s", root); err != nil {
			t.Error(err)
		}
	}
	done()
	readers.Wait()
}

func TestPackagePath(t *testing.T) {
	root, host, data := testbed.RootFS(t, "1"), fakeHost(t), t.TempDir()
	specs := []Spec{{Name: "folder", PackagePath: root, CFStack: "custom"}, {Name: "tarball", PackagePath: tarOf(t, "-C", root, ".")}, {Name: "alias"}}
	first := openStore(t, host, data, specs...)
	if s := get(t, first, "folder"); s.CFStack != "custom" || s.Platform != "testos 1 "+runtime.GOARCH {
		t.Errorf("got %+v", s)
	}
	writeFiles(t, root, map[string]string{"usr/lib/new": "new"})
	expectContent(t, get(t, first, "folder"), map[string]string{"usr/lib/new": "absent"})
	tarball := get(t, first, "tarball")

	n := node{first.catalog, openStore(t, host, data, specs...)}
	expectContent(t, get(t, n.store, "folder"), map[string]string{"usr/lib/new": "new"})
	if get(t, n.store, "tarball").Tree != tarball.Tree {
		t.Error("an unchanged tarball was unpacked again")
	}
	expectError(t, n.add(t, "folder", root), "comes from dea.yml")
	for _, name := range []string{"folder", "alias"} {
		_, err := n.Remove(name)
		expectError(t, err, "comes from dea.yml")
	}
	testbed.Must(t, n.add(t, "alias", root))
	expectContent(t, get(t, n.store, "alias"), map[string]string{"usr/lib/new": "new"})

	if names := openStore(t, host, data).Names(); !slices.Equal(names, []string{"alias", "host"}) {
		t.Errorf("with none configured, the added one should stay alone: %v", names)
	}
	_, err := open(host, data, []Spec{{Name: "gone", PackagePath: root + "/absent"}})
	expectError(t, err, "package_path of stack gone")
}

func TestDamagedRecordHarmsNoOtherStack(t *testing.T) {
	n := newNode(t)
	writeFiles(t, n.path("names"), map[string]string{"s": "{"})
	store := openStore(t, fakeHost(t), n.dataDir)
	_, err := store.Get("s")
	expectError(t, err, "add it again")
	testbed.Must(t, store.Sweep())
	testbed.Must(t, n.add(t, "s", testbed.RootFS(t, "1")))
	get(t, store, "s")
}

func TestPlatformAndBuildpackStacks(t *testing.T) {
	for osRelease, want := range map[string][3]string{
		"ID=ubuntu\nVERSION_ID=\"22.04\"\n":                   {"ubuntu 22.04", "heroku-22", "cflinuxfs4"},
		"ID=ubuntu\r\nVERSION_ID='24.04'\r\n":                 {"ubuntu 24.04", "heroku-24", "cflinuxfs4"},
		"ID=debian\nVERSION_CODENAME=forky\n":                 {"debian forky", "heroku-24", "cflinuxfs4"},
		"ID=alpine\nVERSION_ID=3.20.3\n":                      {"alpine 3.20", "heroku-24", "cflinuxfs4"},
		"ID=rocky\nID_LIKE=\"rhel centos\"\nVERSION_ID=9.4\n": {"rocky 9", "heroku-24", "cflinuxfs4"},
		"": {"linux", "heroku-24", "cflinuxfs4"},
	} {
		root := t.TempDir()
		writeFiles(t, root, map[string]string{"etc/os-release": osRelease})
		s := releaseOf(root).stack()
		if got := [3]string{strings.TrimSuffix(s.Platform, " "+runtime.GOARCH), s.HerokuStack, s.CFStack}; got != want {
			t.Errorf("%q: got %v, want %v", osRelease, got, want)
		}
	}
}
