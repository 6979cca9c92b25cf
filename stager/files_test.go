package stager

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dea/internal/archive"
	"dea/internal/testbed"
)

// files are contents by path. One that begins with "#!" is executable, and one that begins with "-> " is a symlink.
type files map[string]string

func (f files) each(visit func(name, content string, mode fs.FileMode)) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if target, ok := strings.CutPrefix(f[name], "-> "); ok {
			visit(name, target, fs.ModeSymlink|0o777)
		} else if strings.HasPrefix(f[name], "#!") {
			visit(name, f[name], 0o755)
		} else {
			visit(name, f[name], 0o644)
		}
	}
}

// with is a copy with more files.
func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

func (f files) zip(t *testing.T) []byte {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	f.each(func(name, content string, mode fs.FileMode) {
		header := &zip.FileHeader{Name: name}
		header.SetMode(mode)
		file, err := w.CreateHeader(header)
		testbed.Must(t, err)
		_, err = io.WriteString(file, content)
		testbed.Must(t, err)
	})
	testbed.Must(t, w.Close())
	return packed.Bytes()
}

func (f files) tar(t *testing.T) []byte {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	f.each(func(name, content string, mode fs.FileMode) {
		header := &tar.Header{Name: name, Mode: int64(mode.Perm()), Size: int64(len(content))}
		if mode&fs.ModeSymlink != 0 {
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeSymlink, content, 0, ""
		}
		testbed.Must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, content)
		testbed.Must(t, err)
	})
	testbed.Must(t, w.Close())
	return packed.Bytes()
}

func (f files) tgz(t *testing.T) []byte { return gzipped(t, f.tar(t)) }

func gzipped(t *testing.T, data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(data)
	testbed.Must(t, err)
	testbed.Must(t, w.Close())
	return packed.Bytes()
}

func (f files) write(t *testing.T, dir string) {
	f.each(func(name, content string, mode fs.FileMode) {
		name = filepath.Join(dir, name)
		testbed.Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		testbed.Must(t, os.WriteFile(name, []byte(content), mode))
	})
}

// topLevel lists the names at an archive's root.
func topLevel(t *testing.T, packed []byte) string {
	var names []string
	_, err := archive.Walk(t.Context(), bytes.NewReader(packed), archive.Limits{}, func(entry archive.Entry, _ io.Reader) error {
		if !strings.Contains(entry.Name, "/") {
			names = append(names, entry.Name)
		}
		return nil
	})
	testbed.Must(t, err)
	slices.Sort(names)
	return strings.Join(names, " ")
}

func sha1Of(data []byte) string   { return fmt.Sprintf("%x", sha1.Sum(data)) }
func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
