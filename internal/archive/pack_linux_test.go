package archive

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pack(t failer, src, mirror string, options Options) ([]byte, error) {
	t.Helper()
	source := openRoot(t, src)
	defer source.Close()
	var copied *os.Root
	if mirror != "" {
		copied = openRoot(t, mirror)
		defer copied.Close()
	}
	var out bytes.Buffer
	_, err := Pack(context.Background(), &out, source, copied, options)
	return out.Bytes(), err
}

func drawTree(t *rapid.T) []item {
	folders, files := []string{"."}, []string{}
	names := rapid.SampledFrom([]string{"a", ".b", "é ", "\xff\n", "-", strings.Repeat("long", 50)})
	var items []item
	for i := range rapid.IntRange(0, 12).Draw(t, "size") {
		name := path.Join(rapid.SampledFrom(folders).Draw(t, "parent"), fmt.Sprint(names.Draw(t, "name"), i))
		mode := rapid.Int64Range(0, 0o777).Draw(t, "mode")
		switch kind := rapid.IntRange(0, 3).Draw(t, "kind"); {
		case kind == 0:
			items, folders = append(items, dir(name, mode)), append(folders, name)
		case kind == 1:
			items = append(items, symlink(name, "../"+names.Draw(t, "target")))
		case kind == 2 && len(files) > 0:
			items = append(items, hardLink(name, rapid.SampledFrom(files).Draw(t, "target")))
		default:
			it := file(name, rapid.String().Draw(t, "text"))
			it.mode = mode
			items, files = append(items, it), append(files, name)
		}
	}
	return items
}

func TestSourceMirrorAndUnpackedArchiveAreEqual(t *testing.T) {
	base := filepath.Join(t.TempDir(), "case")
	options := Options{Owner: 2000}
	rapid.Check(t, func(t *rapid.T) {
		must(t, os.RemoveAll(base))
		must(t, unpack(t, tarOf(t, drawTree(t)...), base+"/src", options))
		packed, err := pack(t, base+"/src", base+"/mirror", options)
		must(t, err)
		must(t, unpack(t, packed, base+"/unpacked", options))
		want := snapshot(t, base+"/src")
		equal(t, want, snapshot(t, base+"/mirror"))
		equal(t, want, snapshot(t, base+"/unpacked"))
	})
}

func TestTarReadsWhatWasPacked(t *testing.T) {
	base := t.TempDir()
	src := base + "/src"
	must(t, os.MkdirAll(src+"/app", 0o755))
	big := make([]byte, 5*blockSize+1)
	rand.Read(big)
	must(t, os.WriteFile(src+"/app/big", big, 0o755))
	must(t, os.Chmod(src+"/app/big", 0o755|os.ModeSetuid))
	must(t, os.Chtimes(src+"/app/big", stamp, stamp.Add(900e6)))
	must(t, os.Link(src+"/app/big", src+"/same"))
	must(t, os.Symlink("/etc", src+"/etc"))
	must(t, unix.Mkfifo(src+"/fifo", 0o644))
	packed, err := pack(t, src, base+"/mirror", Options{Owner: 2000})
	must(t, err)

	byTar := t.TempDir()
	cmd := exec.Command("tar", "-xzvf-", "-C", byTar)
	cmd.Stdin = bytes.NewReader(packed)
	names, err := cmd.CombinedOutput()
	must(t, err)
	equal(t, "./app/\n./app/big\n./etc\n./same\n", string(names))
	got := snapshot(t, byTar)
	equal(t, snapshot(t, base+"/mirror"), got)
	equal(t, node{"-rwxr-xr-x", "2000:2000", string(big), 2, stamp.UnixNano()}, got["same"])

	again, err := pack(t, src, "", Options{Owner: 2000})
	must(t, err)
	equal(t, true, bytes.Equal(packed, again))
}

func TestPackLimits(t *testing.T) {
	src := t.TempDir()
	must(t, os.WriteFile(src+"/a", []byte(rand.Text()), 0o644))
	must(t, os.WriteFile(src+"/b", nil, 0o644))
	for _, limits := range []Limits{{Files: 1}, {Packed: 50}, {Unpacked: 5}} {
		if _, err := pack(t, src, "", Options{Limits: limits}); !errors.Is(err, ErrLimit) {
			t.Errorf("%+v: %v", limits, err)
		}
	}
	must(t, os.Truncate(src+"/b", 1<<40))
	mirror := t.TempDir()
	if _, err := pack(t, src, mirror, Options{}); !errors.Is(err, ErrLimit) || len(snapshot(t, mirror)) != 1 {
		t.Errorf("a sparse file: %v", err)
	}
}

func TestPackNeverFollowsOrWaitsForWhatIsSwappedIn(t *testing.T) {
	base := t.TempDir()
	src := base + "/src"
	must(t, os.Mkdir(src, 0o755))
	must(t, os.WriteFile(base+"/secret", []byte("secret"), 0o600))
	must(t, os.WriteFile(src+"/a", []byte("public"), 0o644))
	must(t, os.Symlink(base+"/secret", src+"/b"))
	must(t, unix.Mkfifo(src+"/c", 0o644))
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_ = unix.Renameat2(unix.AT_FDCWD, src+"/a", unix.AT_FDCWD, src+[]string{"/b", "/c"}[i%2], unix.RENAME_EXCHANGE)
		}
	})
	for range 100 {
		packed, err := pack(t, src, "", Options{})
		if err != nil {
			continue // it noticed
		}
		_, err = Walk(ctx, bytes.NewReader(packed), Limits{}, func(entry Entry, content io.Reader) error {
			text, err := io.ReadAll(content)
			if entry.Kind == File {
				equal(t, "public", string(text))
			}
			return err
		})
		must(t, err)
	}
}
