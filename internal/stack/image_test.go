package stack

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"dea/internal/testbed"
)

// layerOf takes entries of the forms "folder/", "file=content", "link->target" and "hardlink=>file".
func layerOf(t *testing.T, with compression.Compression, entries ...string) v1.Layer {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, entry := range entries {
		file, text, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: file, Mode: 0o755, Size: int64(len(text))}
		if link, target, ok := strings.Cut(entry, "->"); ok {
			header = &tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target}
		} else if target, ok := strings.CutPrefix(text, ">"); ok {
			header = &tar.Header{Typeflag: tar.TypeLink, Name: file, Linkname: target}
		}
		testbed.Must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(text)[:header.Size])
		testbed.Must(t, err)
	}
	testbed.Must(t, w.Close())
	l, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }, tarball.WithCompression(with))
	testbed.Must(t, err)
	return l
}

func imageOf(t *testing.T, architecture string, layers ...v1.Layer) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture,
		Config: v1.Config{Env: []string{"PATH=/opt/bin:/usr/bin", "HOME=/root", "VERSION=a=b"}}})
	testbed.Must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	testbed.Must(t, err)
	return image
}

func baseLayer(t *testing.T) v1.Layer {
	base, err := tarball.LayerFromFile(tarOf(t, "-z", "-C", testbed.RootFS(t, "1"), "."))
	testbed.Must(t, err)
	return base
}

func forTwoPlatforms(t *testing.T, ours v1.Image) v1.ImageIndex {
	return mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: imageOf(t, "mips"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "mips"}}},
		mutate.IndexAddendum{Add: ours, Descriptor: v1.Descriptor{Platform: &thisPlatform}})
}

// serveRegistry gives the name of an image in a new registry, whose requests pass through wrap.
func serveRegistry(t *testing.T, index v1.ImageIndex, wrap func(w http.ResponseWriter, r *http.Request, next http.Handler)) string {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var pushed atomic.Bool
	next := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pushed.Load() && wrap != nil {
			wrap(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/team/base:1")
	testbed.Must(t, err)
	testbed.Must(t, remote.WriteIndex(tag, index))
	pushed.Store(true)
	return tag.String()
}

func TestImageInEveryForm(t *testing.T) {
	outside := t.TempDir()
	writeFiles(t, outside, map[string]string{"victim": "kept"})
	image := imageOf(t, thisPlatform.Architecture, baseLayer(t),
		layerOf(t, compression.GZip, "opt/kept=1", "opt/changed=1", "opt/deleted=1", "opt/twin=>opt/deleted", "opt/gone/deep/a=1",
			"opt/opaque/old=1", "opt/opaque/sub/old=1", "opt/becomesfile/a=1", "opt/becomesfolder=1", "opt/again/old=1", "opt/out->"+outside),
		layerOf(t, compression.GZip),
		layerOf(t, compression.GZip, "opt/changed=2", "opt/.wh.deleted", "opt/.wh.gone", "opt/opaque/!new=2", "opt/opaque/sub/", "opt/opaque/.wh..wh..opq",
			"opt/becomesfile=2", "opt/becomesfolder/a=2", "opt/again/new=2", "opt/.wh.again", "opt/.wh...", "opt/.wh..", "opt/.wh.",
			"opt/out/.wh.victim", "opt/out/planted=2"))
	index := forTwoPlatforms(t, image)
	folder, saved := t.TempDir(), filepath.Join(t.TempDir(), "saved.tar")
	_, err := layout.Write(folder, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index}))
	testbed.Must(t, err)
	testbed.Must(t, tarball.WriteToFile(saved, name.MustParseReference("base:1"), image))
	testbed.Must(t, exec.Command("gzip", "-1", "--keep", saved).Run())

	n := newNode(t)
	for form, source := range map[string]string{
		"registry": serveRegistry(t, index, nil), "layout": folder, "layout.tar": tarOf(t, "-C", folder, "."), "saved": saved, "saved.gz": saved + ".gz",
	} {
		t.Run(form, func(t *testing.T) {
			testbed.Must(t, n.add(t, form, source))
			s := get(t, n.store, form)
			expectContent(t, s, map[string]string{
				"opt/kept": "1", "opt/changed": "2", "opt/deleted": "absent", "opt/.wh.deleted": "absent", "opt/twin": "1", "opt/gone": "absent",
				"opt/opaque/old": "absent", "opt/opaque/sub/old": "absent", "opt/opaque/!new": "2", "opt/opaque/.wh..wh..opq": "absent",
				"opt/becomesfile": "2", "opt/becomesfolder/a": "2", "opt/again/old": "absent", "opt/again/new": "2", "opt/out/planted": "2",
			})
			if diff := cmp.Diff([]string{"LANG=C.UTF-8", "PATH=/opt/bin:/usr/bin", "VERSION=a=b"}, s.Env); diff != "" {
				t.Error(diff)
			}
		})
	}
	if left, _ := os.ReadDir(outside); len(left) != 1 || left[0].Name() != "victim" {
		t.Errorf("a layer reached through a link: %v", left)
	}
}

func TestPrivateRegistryAndZstd(t *testing.T) {
	image := imageOf(t, thisPlatform.Architecture, baseLayer(t), layerOf(t, compression.ZStd, "opt/a=1"))
	source := serveRegistry(t, forTwoPlatforms(t, image), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
	host, _, _ := strings.Cut(source, "/")
	logIn := func(credentials string) {
		writeFiles(t, os.Getenv("DOCKER_CONFIG"), map[string]string{
			"config.json": fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte(credentials)))})
	}
	n := newNode(t)
	logIn("me:wrong")
	expectError(t, n.add(t, "s", source), "docker login")
	logIn("me:secret")
	expectError(t, n.add(t, "s", source+"0"), "check the name")
	added, err := n.Add(t.Context(), Spec{Name: "s", PackagePath: source}, io.Discard)
	testbed.Must(t, err)
	if digest, _ := image.Digest(); added.Digest != digest.String() {
		t.Errorf("the digest is %q, want %s", added.Digest, digest)
	}
	expectContent(t, get(t, n.store, "s"), map[string]string{"opt/a": "1"})
}

func TestBadImagesLeaveNothing(t *testing.T) {
	n, base := newNode(t), baseLayer(t)
	top, other := layerOf(t, compression.GZip, "opt/a=1"), layerOf(t, compression.GZip, "opt/a=2")
	image := imageOf(t, thisPlatform.Architecture, base, top)
	swapped := serveRegistry(t, forTwoPlatforms(t, image), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if digest, _ := top.Digest(); strings.HasSuffix(r.URL.Path, digest.Hex) {
			packed, _ := other.Compressed()
			_, _ = io.Copy(w, packed)
			return
		}
		next.ServeHTTP(w, r)
	})
	expectError(t, n.add(t, "s", swapped), "layer 2: ")
	for want, images := range map[string][]v1.Image{
		"the image is for linux/mips": {imageOf(t, "mips", base)},
		"it holds 2 images":           {image, imageOf(t, thisPlatform.Architecture, base)},
		"leaves the archive's folder": {imageOf(t, thisPlatform.Architecture, base, layerOf(t, compression.GZip, "../a=1"))},
	} {
		folder, err := layout.Write(t.TempDir(), empty.Index)
		testbed.Must(t, err)
		for _, image := range images {
			testbed.Must(t, folder.AppendImage(image))
		}
		expectError(t, n.add(t, "s", string(folder)), want)
	}
	if trees := n.countTrees(t); trees != 1 {
		t.Errorf("%d trees are left", trees)
	}
}

type acceptAll struct{}

func (acceptAll) RoundTrip(*http.Request) (*http.Response, error) { return &http.Response{}, nil }

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.1:5000/v2/": true, "http://localhost:5000/v2/": true, "https://10.0.0.1/v2/": true,
		"http://10.0.0.1/v2/": false, "http://registry.local/v2/": false,
	} {
		if _, err := (tlsOrLoopback{acceptAll{}}).RoundTrip(httptest.NewRequest(http.MethodGet, url, nil)); (err == nil) != allowed {
			t.Errorf("%s: %v", url, err)
		}
	}
}
