package testbed

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// Tgz packs files, given by name, and returns the archive and its sha1. Everything has mode 0755. A name that ends in
// a slash is a folder, and content of the form "-> target" makes a symlink.
func Tgz(t testing.TB, files map[string]string) (packed []byte, sum string) {
	t.Helper()
	var out bytes.Buffer
	zipper := gzip.NewWriter(&out)
	w := tar.NewWriter(zipper)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		content := files[name]
		header := &tar.Header{Name: "./" + name, Mode: 0o755, Size: int64(len(content))}
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			header.Typeflag, header.Linkname, header.Size = tar.TypeSymlink, target, 0
		}
		Must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(content[:header.Size]))
		Must(t, err)
	}
	Must(t, w.Close())
	Must(t, zipper.Close())
	return out.Bytes(), fmt.Sprintf("%x", sha1.Sum(out.Bytes()))
}
