package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"dea/internal/testbed"
)

func TestUnpackKeepsNamesModesTimesAndLinks(t *testing.T) {
	for format, pack := range formats {
		t.Run(format, func(t *testing.T) {
			top := t.TempDir()
			must(t, unpack(t, pack(t,
				dir("./", 0o777), dir("./bin/", 0o2555), dir("tmp/", 0o1777),
				file("first", "old"), symlink("first", "/etc/passwd"), file("first", "new"),
				item{tar.TypeReg, "bin/su", 0o6755, "#!"}, // back into a folder that was left
				item{tar.TypeReg, "tmp/naïve a..b\\c", 0o400, ""},
				symlink("tmp/x", "../x/cli.js"), symlink("python", "/usr/bin/python3"),
				item{tar.TypeFifo, "fifo", 0o644, ""}, item{tar.TypeChar, "whiteout", 0o644, ""},
			), top, Options{Owner: 2000}))
			const owner = "2000:2000"
			at := stamp.UnixNano()
			equal(t, map[string]node{
				"bin":               {"dr-xr-xr-x", owner, "", 0, at},
				"bin/su":            {"-rwxr-xr-x", owner, "#!", 1, at},
				"first":             {"-rw-r--r--", owner, "new", 1, at},
				"python":            {"Lrwxrwxrwx", owner, "/usr/bin/python3", 0, at},
				"tmp":               {"dtrwxrwxrwx", owner, "", 0, at},
				"tmp/naïve a..b\\c": {"-r--------", owner, "", 1, at},
				"tmp/x":             {"Lrwxrwxrwx", owner, "../x/cli.js", 0, at},
			}, snapshot(t, top))
		})
	}
}

func TestUnpackHardLinksAndImpliedFolders(t *testing.T) {
	top := t.TempDir()
	must(t, unpack(t, tarOf(t, file("a/b/c", "x"), hardLink("d/e", "./a/b/c"), hardLink("a/b/c", "a/b/c")), top, Options{Owner: 7}))
	got := snapshot(t, top)
	equal(t, node{"-rw-r--r--", "7:7", "x", 2, stamp.UnixNano()}, got["d/e"])
	equal(t, "drwxr-xr-x 7:7", got["a/b"].Mode+" "+got["a/b"].Owner)
}

func TestUnpackDropsExtendedAttributes(t *testing.T) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	must(t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "app/", Mode: 0o755, PAXRecords: map[string]string{
		"SCHILY.xattr.trusted.overlay.redirect": "/x", "SCHILY.xattr.user.overlay.opaque": "y",
	}}))
	must(t, w.Close())
	top := t.TempDir()
	must(t, unpack(t, packed.Bytes(), top, Options{}))
	names := make([]byte, 1024)
	n, err := unix.Listxattr(filepath.Join(top, "app"), names)
	must(t, err)
	equal(t, false, bytes.Contains(names[:n], []byte("overlay")))
}

func TestAFullDiskIsReportedAndNoFileStaysOpen(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		for _, count := range []int{1, 200} { // the failure is found at the end, or in the middle
			top := t.TempDir()
			must(t, unix.Mount("small", top, "tmpfs", 0, "size=8k"))
			items := make([]item, count)
			for i := range items {
				items[i] = file(fmt.Sprint(i), strings.Repeat("x", 50_000))
			}
			if err := unpack(t, tarOf(t, items...), top, Options{}); !errors.Is(err, unix.ENOSPC) || !strings.HasPrefix(err.Error(), `unpack "0": `) {
				t.Errorf("%d files: %v", count, err)
			}
			must(t, unix.Unmount(top, 0)) // an open file would make it busy
		}
	})
}

func TestFilesOfAnySizeAndNumberArriveWhole(t *testing.T) {
	var items []item
	for _, size := range []int{blockSize, 0, blockSize - 1, 1, 2*batches*blockSize + 1} {
		items = append(items, file(fmt.Sprint("size", size), strings.Repeat("0123456789abc", size/13+1)[:size]))
	}
	for i := range 2 * batches * piecesPerBatch {
		items = append(items, file(fmt.Sprint(i), fmt.Sprint("number ", i)))
	}
	for _, pack := range formats {
		top := t.TempDir()
		must(t, unpack(t, pack(t, items...), top, Options{}))
		got := snapshot(t, top)
		for _, it := range items {
			equal(t, node{"-rw-r--r--", "0:0", it.text, 1, stamp.UnixNano()}, got[it.name])
		}
	}
}

// besideVictim unpacks next to a folder, and fails if that changes or is linked to.
func besideVictim(t failer, base string, packed []byte, options Options) error {
	t.Helper()
	victim := filepath.Join(base, "victim")
	must(t, os.MkdirAll(filepath.Join(victim, "sub"), 0o700))
	must(t, os.WriteFile(filepath.Join(victim, "secret"), []byte("kept"), 0o600))
	before := snapshot(t, base)
	err := unpack(t, packed, filepath.Join(base, "root"), options)
	after := snapshot(t, base)
	must(t, os.RemoveAll(filepath.Join(base, "root")))
	for name := range after {
		if name == "root" || strings.HasPrefix(name, "root/") {
			delete(after, name)
		}
	}
	equal(t, before, after)
	return err
}

func TestEscapesAreRefused(t *testing.T) {
	base := t.TempDir()
	for name, items := range map[string][]item{
		"dot dot":                     {file("../victim/secret", "x")},
		"dot dot inside":              {file("a/../../victim/secret", "x")},
		"absolute":                    {file(base+"/victim/secret", "x")},
		"beneath a relative symlink":  {symlink("a", "../victim"), file("a/secret", "x")},
		"beneath an absolute symlink": {symlink("a", base+"/victim"), dir("a/sub/", 0o777)},
		"hard link out":               {hardLink("a", "../victim/secret")},
		"hard link through a symlink": {symlink("a", "../victim"), hardLink("b", "a/secret")},
	} {
		for format, pack := range formats {
			if format == "zip" && strings.HasPrefix(name, "hard link") {
				continue // a zip has none
			}
			if err := besideVictim(t, base, pack(t, items...), Options{Owner: 2000}); !errors.Is(err, ErrEscape) {
				t.Errorf("%s in a %s: %v", name, format, err)
			}
		}
	}
}

func TestNoArchiveTouchesWhatIsOutside(t *testing.T) {
	base := t.TempDir()
	names := rapid.SampledFrom([]string{"a", "b", "a/b", "a/secret", "b/sub", "a/b/secret", "./b/secret"})
	targets := rapid.SampledFrom([]string{"a", "b", "a/secret", ".", "..", "../victim", "../../victim", "../victim/secret", base + "/victim"})
	items := rapid.Custom(func(t *rapid.T) item {
		flag := rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink}).Draw(t, "flag")
		return item{flag, names.Draw(t, "name"), 0o777, targets.Draw(t, "text")}
	})
	rapid.Check(t, func(t *rapid.T) {
		_ = besideVictim(t, base, tarOf(t, rapid.SliceOfN(items, 1, 6).Draw(t, "items")...), Options{Owner: 2000})
	})
}

func FuzzUnpack(f *testing.F) {
	for _, pack := range formats {
		f.Add(pack(f, dir("a/", 0o755), file("a/b", "text"), symlink("c", "../victim"), file("c/secret", "x")))
		f.Add(pack(f, symlink("a", "../victim/secret"), hardLink("b", "a"), file("b", "x")))
	}
	f.Add([]byte("PK\x05\x06"))
	f.Add([]byte("\x1f\x8b\x08"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		_ = besideVictim(t, t.TempDir(), packed, Options{Owner: 2000, Limits: Limits{Unpacked: 1 << 20, Files: 50}})
	})
}

func TestLimits(t *testing.T) {
	three := []item{file("a", "12345"), file("b", "12345"), dir("c/", 0o755)}
	for format, pack := range formats {
		packed := pack(t, three...)
		size := int64(len(packed))
		must(t, unpack(t, packed, t.TempDir(), Options{Limits: Limits{size, 10, 3}}))
		for want, c := range map[string]struct {
			packed []byte
			limits Limits
		}{
			"B packed":           {packed, Limits{Packed: size - 1}},
			"9B unpacked":        {packed, Limits{Unpacked: 9}},
			"2 files":            {packed, Limits{Files: 2}},
			"3 files":            {pack(t, file("a/b/c/d/e", "")), Limits{Files: 3}},
			"256 nested folders": {pack(t, file(strings.Repeat("a/", 256)+"b", "")), Limits{}},
			"a name or a link":   {pack(t, symlink("a", strings.Repeat("b", 5000))), Limits{}},
		} {
			err := unpack(t, c.packed, t.TempDir(), Options{Limits: c.limits})
			if !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: want the limit of %s, got %v", format, want, err)
			}
		}
	}
}

func TestBombsAreRefusedBeforeAnyVisit(t *testing.T) {
	var claim bytes.Buffer
	must(t, tar.NewWriter(&claim).WriteHeader(&tar.Header{Name: "big", Size: MaxUnpacked + 1}))
	many := make([]item, 5000)
	for i := range many {
		many[i] = dir(fmt.Sprint(i, "/"), 0o755)
	}
	index := zipOf(t, many...)
	for name, packed := range map[string][]byte{
		"a huge file":             claim.Bytes(),
		"endless padding":         gzipped(t, make([]byte, 4<<20)),
		"a zip of many":           index,
		"a zip's last is too big": zipOf(t, file("a", ""), file("b", strings.Repeat("x", 2000))),
	} {
		_, err := Walk(t.Context(), bytes.NewReader(packed), Limits{Unpacked: 1000, Files: 10}, func(entry Entry, _ io.Reader) error {
			return fmt.Errorf("visited %s", entry.Name)
		})
		if !errors.Is(err, ErrLimit) {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err := zip.NewReader(&indexGuard{r: bytes.NewReader(index), limits: Limits{Files: 10}}, int64(len(index)))
	if !errors.Is(err, ErrLimit) {
		t.Errorf("the whole index was loaded: %v", err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	content := file("a", strings.Repeat("some text ", 200))
	tgz, zipped := tgzOf(t, content), zipOf(t, content)
	flip := func(packed []byte, at int) []byte {
		packed = bytes.Clone(packed)
		packed[at] ^= 1
		return packed
	}
	record := bytes.Index(zipped, []byte("PK\x01\x02"))
	for name, packed := range map[string][]byte{
		"empty":          nil,
		"text":           []byte("<html>Not found</html>"),
		"gzipped text":   gzipped(t, bytes.Repeat([]byte("text"), 500)),
		"cut tar":        tarOf(t, content)[:1000],
		"cut tgz":        tgz[:len(tgz)/2],
		"cut tgz's end":  tgz[:len(tgz)-3],
		"cut zip":        zipped[:len(zipped)-30],
		"tgz's checksum": flip(tgz, len(tgz)-6),
		"zip's checksum": flip(zipped, record+16),
		"encrypted zip":  flip(zipped, record+8),
	} {
		if err := unpack(t, packed, t.TempDir(), Options{}); !errors.Is(err, ErrFormat) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestArchivesAsToolsWriteThem(t *testing.T) {
	var windows bytes.Buffer
	w := zip.NewWriter(&windows)
	for _, name := range []string{`bin\`, "bin\\caf\x82"} {
		_, err := w.CreateHeader(&zip.FileHeader{Name: name, NonUTF8: true})
		must(t, err)
	}
	must(t, w.Close())
	program := item{tar.TypeReg, "bin/café", 0o755, ""}
	plain := tarOf(t, program)
	for name, packed := range map[string][]byte{
		"a zip from Windows":         windows.Bytes(),
		"a zip that names its root":  zipOf(t, dir("/", 0o755), program),
		"a zip with no modes":        zipOf(t, item{tar.TypeReg, program.name, 0, ""}),
		"a jar with a launch script": append([]byte("#!/bin/sh\nexec java -jar $0\n"), zipOf(t, program)...),
		"a padded tgz":               append(gzipped(t, plain), make([]byte, 5000)...),
		"a tgz in two members":       append(gzipped(t, plain[:700]), gzipped(t, plain[700:])...),
		"a tar that begins with PK":  tarOf(t, file("PKG-INFO", ""), program),
	} {
		top := t.TempDir()
		err := unpack(t, packed, top, Options{})
		if got := snapshot(t, top); err != nil || got[program.name].Mode != "-rwxr-xr-x" {
			t.Errorf("%s: %v, %v", name, err, got)
		}
	}
}

func TestTheCallersErrorsComeBackUnmarked(t *testing.T) {
	broken := fmt.Errorf("connection lost: %w", io.ErrUnexpectedEOF)
	read := func(_ Entry, content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	}
	packed := tarOf(t, file("a", strings.Repeat("x", 5000)))
	_, err := Walk(t.Context(), io.MultiReader(bytes.NewReader(packed[:2000]), iotest.ErrReader(broken)), Limits{}, read)
	if !errors.Is(err, broken) || errors.Is(err, ErrFormat) {
		t.Errorf("a broken source: %v", err)
	}
	for format, pack := range formats {
		ctx, cancel := context.WithCancelCause(t.Context())
		totals, err := Walk(ctx, bytes.NewReader(pack(t, file("a", ""), file("b", ""), file("c", ""))), Limits{},
			func(Entry, io.Reader) error {
				cancel(broken)
				return nil
			})
		if !errors.Is(err, broken) || totals.Files > 2 {
			t.Errorf("a cancelled walk of a %s: %v after %v", format, err, totals)
		}
	}
}
