package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/go-cmp/cmp"
)

// failer is a test or a property.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal(t failer, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

var stamp = time.Date(2020, 2, 3, 4, 5, 6, 0, time.UTC)

// item is an entry to put in an archive. Its text is a file's content or a link's target.
type item struct {
	flag byte
	name string
	mode int64
	text string
}

func file(name, text string) item       { return item{tar.TypeReg, name, 0o644, text} }
func dir(name string, mode int64) item  { return item{tar.TypeDir, name, mode, ""} }
func symlink(name, target string) item  { return item{tar.TypeSymlink, name, 0o777, target} }
func hardLink(name, target string) item { return item{tar.TypeLink, name, 0o644, target} }

func tarOf(t failer, items ...item) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, it := range items {
		header := &tar.Header{Typeflag: it.flag, Name: it.name, Mode: it.mode, ModTime: stamp, Linkname: it.text}
		if it.flag == tar.TypeReg {
			header.Size, header.Linkname = int64(len(it.text)), ""
		}
		must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, it.text[:header.Size])
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func gzipped(t failer, plain []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(plain)
	must(t, err)
	must(t, w.Close())
	return out.Bytes()
}

func tgzOf(t failer, items ...item) []byte { return gzipped(t, tarOf(t, items...)) }

func zipOf(t failer, items ...item) []byte {
	t.Helper()
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, it := range items {
		header := &zip.FileHeader{Name: it.name, Method: zip.Deflate, Modified: stamp}
		header.SetMode((&tar.Header{Typeflag: it.flag, Mode: it.mode}).FileInfo().Mode())
		content, err := w.CreateHeader(header)
		must(t, err)
		_, err = io.WriteString(content, it.text)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

var formats = map[string]func(failer, ...item) []byte{"tar": tarOf, "tgz": tgzOf, "zip": zipOf}

func openRoot(t failer, path string) *os.Root {
	t.Helper()
	must(t, os.MkdirAll(path, 0o755))
	root, err := os.OpenRoot(path)
	must(t, err)
	return root
}

func unpack(t failer, packed []byte, path string, options Options) error {
	t.Helper()
	root := openRoot(t, path)
	defer root.Close()
	_, err := Unpack(context.Background(), bytes.NewReader(packed), root, options)
	return err
}

// node is all that is compared of a name on disk.
type node struct {
	Mode, Owner, Text string
	Links             uint64
	Time              int64
}

func snapshot(t failer, top string) map[string]node {
	t.Helper()
	nodes := map[string]node{}
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == top {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		n := node{Mode: info.Mode().String(), Owner: fmt.Sprintf("%d:%d", stat.Uid, stat.Gid), Time: info.ModTime().UnixNano()}
		switch {
		case info.Mode().IsRegular():
			var content []byte
			content, err = os.ReadFile(path)
			n.Text, n.Links = string(content), uint64(stat.Nlink) //nolint:unconvert // narrower on arm64
		case info.Mode()&fs.ModeSymlink != 0:
			n.Text, err = os.Readlink(path)
		}
		nodes[path[len(top)+1:]] = n
		return err
	}))
	return nodes
}
