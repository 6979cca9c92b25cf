package source

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"dea/internal/api"
	"dea/internal/archive"
	"dea/internal/testbed"
)

// folder makes files that hold their own names.
func folder(t *testing.T, ignore string, names ...string) string {
	t.Helper()
	root := t.TempDir()
	for _, name := range names {
		testbed.Must(t, os.MkdirAll(filepath.Join(root, filepath.Dir(name)), 0o700))
		if !strings.HasSuffix(name, "/") {
			testbed.Must(t, os.WriteFile(filepath.Join(root, name), []byte(name), 0o600))
		}
	}
	testbed.Must(t, os.WriteFile(filepath.Join(root, ignoreFile), []byte(ignore), 0o600))
	return root
}

func tgz(t *testing.T, fill func(*tar.Writer) error) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "app.tgz"))
	testbed.Must(t, err)
	packed := gzip.NewWriter(file)
	writer := tar.NewWriter(packed)
	testbed.Must(t, errors.Join(fill(writer), writer.Close(), packed.Close(), file.Close()))
	return file.Name()
}

func tgzOf(t *testing.T, root string) string {
	return tgz(t, func(w *tar.Writer) error { return w.AddFS(os.DirFS(root)) })
}

func tgzWith(t *testing.T, headers ...tar.Header) string {
	return tgz(t, func(w *tar.Writer) (err error) {
		for _, header := range headers {
			err = errors.Join(err, w.WriteHeader(&header))
			_, _ = w.Write(make([]byte, header.Size)) // Close reports a failure
		}
		return err
	})
}

func app(t *testing.T, root string, private ...string) *Tree {
	t.Helper()
	tree, err := App(t.Context(), root, private...)
	testbed.Must(t, err)
	t.Cleanup(tree.Close)
	return tree
}

func sorted(tree *Tree) []api.File {
	files, _ := tree.Collect() // a failure leaves none
	return slices.SortedFunc(slices.Values(files), func(a, b api.File) int { return strings.Compare(string(a.Path), string(b.Path)) })
}

func names(tree *Tree) string {
	var all []string
	for _, file := range sorted(tree) {
		if all = append(all, string(file.Path)); file.Dir {
			all[len(all)-1] += "/"
		}
	}
	return strings.Join(all, " ")
}

func TestIgnore(t *testing.T) {
	for _, c := range []struct{ ignore, files, want string }{
		{"/*\n!/mybinary\n", "mybinary other src/mybinary src/x", "mybinary"},
		{"\ufeff*.log \r\n# caf\xe9\r\n\r\n  tmp\r\n", "a a.log d/b.log d/tmp/x tmp", "a d/"},
		{"/top\n./dot", "top dot d/top d/dot", "d/ d/dot d/top"},
		{"build/", "build/x d/build", "d/ d/build"},
		{"d/\n!d/keep", "d/keep d/drop d/e/drop", "d/ d/keep"},
		{"/d\n!/d/*/keep", "d/e/keep d/keep d/e/drop", "d/ d/e/ d/e/keep"},
		{"!d/keep\nd/", "a d/keep", "a"},
		{"a/b", "a/b x/a/b xa/b", "a/ x/ x/a/ xa/ xa/b"},
		{"logs/**\n**/gen/*.go", "logs/a/b p/gen/x.go p/gen/x.c", "logs/ p/ p/gen/ p/gen/x.c"},
		{"c++\n{a,b}\n\\#x\n*.py[co]\n(1)", "c++ cc {a,b} a #x m.pyc m.py (1)", "a cc m.py"},
		{"!.git\n!manifest.yml", ".git/x d/.hg/x d/manifest.yml manifest.yaml .gitignore .DS_Store .env node_modules/x", ".env d/ node_modules/ node_modules/x"},
	} {
		root := folder(t, c.ignore, strings.Fields(c.files)...)
		for _, path := range []string{root, tgzOf(t, root)} {
			if got := names(app(t, path)); got != c.want {
				t.Errorf("%q in %s: got %q, want %q", c.ignore, filepath.Base(path), got, c.want)
			}
		}
	}
}

// A folder is pruned as it is walked and an archive is not, so each checks the other.
func TestFolderAndArchiveAgree(t *testing.T) {
	root := folder(t, "", "z", "a/a/a", "a/a/b", "a/b", "b/a/b/a", "b/b", "b/c/")
	rapid.Check(t, func(r *rapid.T) {
		line := rapid.StringMatching(`!?/?(a|b|\*|\*\*)(/(a|b|\*|\*\*)){0,3}/?`)
		ignore := strings.Join(rapid.SliceOfN(line, 1, 4).Draw(r, "rules"), "\n") + "\n!/z"
		testbed.Must(t, os.WriteFile(filepath.Join(root, ignoreFile), []byte(ignore), 0o600))
		if walked, unpacked := names(app(t, root)), names(app(t, tgzOf(t, root))); walked != unpacked {
			r.Fatalf("the folder gives %q, its archive %q", walked, unpacked)
		}
	})
}

func TestNamesModesAndLinks(t *testing.T) {
	root := folder(t, "", "node_modules/x/cli.js", "node_modules/.bin/", "empty/", "grüß dich\n.txt")
	testbed.Must(t, os.Chmod(root+"/node_modules/x/cli.js", 0o751))
	testbed.Must(t, os.Symlink("../x/cli.js", root+"/node_modules/.bin/x"))
	testbed.Must(t, os.Symlink("../shared", root+"/out"))
	jar, err := os.Create(filepath.Join(t.TempDir(), "app.jar"))
	testbed.Must(t, err)
	zipped := zip.NewWriter(jar)
	for _, file := range sorted(app(t, root)) {
		info, err := os.Lstat(filepath.Join(root, string(file.Path)))
		testbed.Must(t, err)
		header := &zip.FileHeader{Name: string(file.Path)}
		header.SetMode(info.Mode())
		content, err := zipped.CreateHeader(header)
		testbed.Must(t, err)
		if fmt.Fprint(content, file.Link); file.HasContent() {
			fmt.Fprint(content, file.Path)
		}
	}
	testbed.Must(t, errors.Join(zipped.Close(), jar.Close()))
	linked := filepath.Join(t.TempDir(), "current")
	testbed.Must(t, os.Symlink(root, linked))

	want := []string{
		"empty 755 ", "grüß dich\n.txt 600 ", "node_modules 755 ", "node_modules/.bin 755 ",
		"node_modules/.bin/x 777 ../x/cli.js", "node_modules/x 755 ", "node_modules/x/cli.js 751 ", "out 777 ../shared",
	}
	for _, path := range []string{root, linked, tgzOf(t, root), jar.Name()} {
		tree := app(t, path)
		var got []string
		for _, file := range sorted(tree) {
			if got = append(got, fmt.Sprintf("%s %o %s", file.Path, file.Mode, file.Link)); !file.HasContent() {
				continue
			}
			reader, err := file.Open()
			testbed.Must(t, err)
			content, err := io.ReadAll(reader)
			testbed.Must(t, errors.Join(err, reader.Close()))
			if string(content) != string(file.Path) || file.Hash != sha256.Sum256(content) {
				t.Errorf("%s in %s holds %q, with the hash %x", file.Path, path, content, file.Hash)
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s, -want +got:\n%s", path, diff)
		}
		if len(tree.Warnings) != 1 || !strings.Contains(tree.Warnings[0], `"out" is a link`) {
			t.Errorf("%s warns %q", path, tree.Warnings)
		}
	}
}

func TestOddFilesInAFolder(t *testing.T) {
	root := folder(t, "", "caf\xe9", "deploy/prod.yml", "prod.yml", "manifest.yml")
	testbed.Must(t, syscall.Mkfifo(root+"/pipe", 0o600))
	tree := app(t, root, root+"/deploy/../deploy/prod.yml")
	if got := names(tree); got != "caf\xe9 deploy/ prod.yml" || !strings.Contains(tree.Warnings[0], `"pipe"`) {
		t.Errorf("got %q, warning %q", got, tree.Warnings)
	}
	tree, err := Buildpack(t.Context(), root)
	testbed.Must(t, err)
	if !strings.Contains(names(tree), "manifest.yml") {
		t.Errorf("a buildpack lost its manifest.yml: %s", names(tree))
	}
}

func TestAbsoluteLinksThatLeadOutAreWarnedOf(t *testing.T) {
	for target, want := range map[string]int{
		"/home/ann/shared": 1, "/application": 1, "/usr/../opt/x": 1, "/app": 0, "/home/vcap/deps/0": 0, "/usr/bin/python3": 0,
	} {
		root := folder(t, "", "a")
		testbed.Must(t, os.Symlink(target, root+"/link"))
		if got := app(t, root).Warnings; len(got) != want {
			t.Errorf("%s warns %q", target, got)
		}
	}
}

func TestHardLinksAndUnlistedFolders(t *testing.T) {
	tree := app(t, tgzWith(t,
		tar.Header{Name: "top/a/file", Size: 3, Mode: 0o644},
		tar.Header{Name: "top/copy", Typeflag: tar.TypeLink, Linkname: "top/a/file"}))
	if names(tree) != "top/ top/a/ top/a/file top/copy" || sorted(tree)[3].Hash != sha256.Sum256(make([]byte, 3)) {
		t.Errorf("got %+v", sorted(tree))
	}
	if len(tree.Warnings) != 1 || !strings.Contains(tree.Warnings[0], `inside the folder "top"`) {
		t.Errorf("warnings: %q", tree.Warnings)
	}
}

func TestRefusalsLeaveNothing(t *testing.T) {
	huge := folder(t, "", "sparse")
	testbed.Must(t, os.Truncate(huge+"/sparse", archive.MaxUnpacked+1))
	link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "elsewhere"}
	cases := map[string]string{
		folder(t, "*", "a"):                            "no files to push",
		folder(t, "", "empty/"):                        "no files to push",
		folder(t, "a\nbuild\\tmp", "a"):                `.cfignore line 2: build\tmp has a backslash`,
		folder(t, "[a", "a"):                           ".cfignore line 1: [a has a [",
		folder(t, "\n\ncaf\xe9", "a"):                  ".cfignore line 3: this is not UTF-8",
		folder(t, "", "notes.txt") + "/notes.txt":      "give a folder, or a whole zip",
		t.TempDir() + "/missing":                       "no such file",
		huge:                                           "over the limit of 8GiB",
		tgzWith(t, tar.Header{Name: "../up"}):          "leaves the archive's folder",
		tgzWith(t, tar.Header{Name: "link/x"}, link):   `beneath "link"`,
		tgzWith(t, link, tar.Header{Name: "link/x/y"}): `beneath "link"`,
	}
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	for path, want := range cases {
		if _, err := App(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestProfilesFromWindowsAreCleaned(t *testing.T) {
	root := folder(t, "", ".profile.d/")
	for name, text := range map[string]string{
		".profile": "\ufeffA=b\r\n", ".profile.d/latin": "A=\xe9\r.\n", ".profile.d/wide": "\xff\xfeA\x00\r\x00\n\x00", "data": "A\r\n",
	} {
		testbed.Must(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	want := []string{"A=b\n", "", "A=\xe9\r.\n", "A\n", "A\r\n"}
	for i, file := range sorted(app(t, root)) {
		if file.Size != int64(len(want[i])) || !file.Dir && file.Hash != sha256.Sum256([]byte(want[i])) {
			t.Errorf("%s is not %q", file.Path, want[i])
		}
	}
}

func TestAListingLongerThanMemoryHoldsIsWhole(t *testing.T) {
	headers := make([]tar.Header, 20_000)
	for i := range headers {
		headers[i] = tar.Header{Name: fmt.Sprintf("d%d/caf\xe9%d", i%7, i), Size: int64(i % 5), Mode: 0o644, Format: tar.FormatGNU}
	}
	replaced := headers[0]
	replaced.Size = 9
	files := sorted(app(t, tgzWith(t, append(headers, replaced)...)))
	headers[0] = replaced
	slices.SortFunc(headers, func(a, b tar.Header) int { return strings.Compare(a.Name, b.Name) })
	files = slices.DeleteFunc(files, func(f api.File) bool { return f.Dir })
	same := func(f api.File, h tar.Header) bool {
		return string(f.Path) == h.Name && f.Size == h.Size && (h.Size == 0 || f.Hash == sha256.Sum256(make([]byte, h.Size)))
	}
	if !slices.EqualFunc(files, headers, same) {
		t.Errorf("the %d files differ from the archive's %d", len(files), len(headers))
	}
}
