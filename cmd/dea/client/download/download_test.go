//go:build unix

package download

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func packed(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	for _, header := range headers {
		testbed.Must(t, out.WriteHeader(&header))
		_, err := out.Write(make([]byte, header.Size))
		testbed.Must(t, err)
	}
	testbed.Must(t, out.Close())
	return &data
}

func link(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func tree(t *testing.T, dir string) (names []string) {
	testbed.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func TestOnlyWhatIsHarmlessIsUnpacked(t *testing.T) {
	dir := t.TempDir()
	var skipped []string
	d := Download{To: filepath.Join(dir, "out"), MaxBytes: 100, Skipped: func(name, _ string) { skipped = append(skipped, name) }}
	testbed.Must(t, d.Folder(packed(t,
		tar.Header{Name: "bin/run", Size: 3, Mode: 0o6777}, link("bin/again", "../bin/run"), link("self", "."),
		tar.Header{Name: "../out-of-it"}, tar.Header{Name: "/absolute"}, tar.Header{Name: "title\x1b]0;x\a"}, tar.Header{Name: ".Git/config"},
		tar.Header{Name: "bin/run", Size: 9}, tar.Header{Name: "fifo", Typeflag: tar.TypeFifo},
		link("up", ".."), link("etc", "/etc"), link("sly", "self/.."), link("deep", "."), link("deep/up", ".."),
	)))
	if got, want := tree(t, dir), []string{"out", "out/bin", "out/bin/again", "out/bin/run", "out/deep", "out/deep/up", "out/self"}; !slices.Equal(got, want) {
		t.Errorf("made %q", got)
	}
	if len(skipped) != 10 {
		t.Errorf("skipped %q", skipped)
	}
	if info, err := os.Stat(filepath.Join(d.To, "deep/up/bin/again")); err != nil || info.Size() != 3 || info.Mode()&^0o755 != 0 || info.Mode()&0o100 == 0 {
		t.Errorf("bin/run is %v (%v)", info, err)
	}
}

func TestAFailureLeavesNothing(t *testing.T) {
	two := func() *bytes.Buffer {
		return packed(t, tar.Header{Name: "a", Size: 600}, tar.Header{Name: "b", Size: 600})
	}
	for cause, try := range map[string]func(*Download) error{
		"--max-size":     func(d *Download) error { return d.Folder(two()) },
		"is over":        func(d *Download) error { return d.File(strings.NewReader(""), 1<<60) },
		"unexpected EOF": func(d *Download) error { return d.Folder(bytes.NewReader(two().Bytes()[:700])) },
		"over 1000B":     func(d *Download) error { return d.File(two(), -1) },
		"in the way":     func(d *Download) error { d.To = filepath.Dir(d.To); return d.File(strings.NewReader(""), 0) },
	} {
		dir := t.TempDir()
		if err := try(&Download{To: filepath.Join(dir, "out"), MaxBytes: 1000}); err == nil || !strings.Contains(err.Error(), cause) || len(tree(t, dir)) > 0 {
			t.Errorf("%s: got %v, and %q", cause, err, tree(t, dir))
		}
	}
}
