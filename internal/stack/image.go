package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

var thisPlatform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

func (u *unpacker) fromRegistry(ctx context.Context, source string) error {
	ref, err := name.ParseReference(strings.TrimPrefix(source, "docker://"))
	if err != nil {
		return errors.New("not a file, a folder or an image's name such as node:22")
	}
	fmt.Fprintln(u.progress, "Pulling", ref.Name())
	image, err := remote.Image(ref, remote.WithContext(ctx), remote.WithPlatform(thisPlatform),
		remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(tlsOrLoopback{remote.DefaultTransport}))
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode < http.StatusInternalServerError {
		return fmt.Errorf("%w: check the name, and for a private image run docker login first", err)
	}
	if err != nil {
		return fmt.Errorf("%w: with no way to the registry, add the file that docker save writes", err)
	}
	return u.fromImage(ctx, image)
}

// tlsOrLoopback stops the library's fallback to plain HTTP, which it makes for every private address.
type tlsOrLoopback struct{ next http.RoundTripper }

func (t tlsOrLoopback) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	if address, _ := netip.ParseAddr(host); request.URL.Scheme != "https" && host != "localhost" && !address.IsLoopback() {
		return nil, errors.New("a registry on another machine must use TLS")
	}
	return t.next.RoundTrip(request)
}

// fromImageFolder takes an OCI layout, or what docker save writes. isImage is false for any other folder.
func (u *unpacker) fromImageFolder(ctx context.Context, dir string) (isImage bool, err error) {
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	switch {
	case has("bin") || has("usr"):
		return false, nil
	case has("manifest.json"):
		// Newer Dockers write a layout as well, but its index also lists platforms that were not saved.
		return true, u.fromDockerSave(ctx, dir)
	case has("oci-layout"):
		return true, u.fromLayout(ctx, dir)
	}
	return false, nil
}

func (u *unpacker) fromLayout(ctx context.Context, dir string) error {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return err
	}
	images := map[v1.Hash]v1.Image{}
	if err := findImages(index, images, 0); err != nil {
		return err
	}
	if len(images) == 1 {
		for _, image := range images {
			return u.fromImage(ctx, image)
		}
	}
	return errImageCount(len(images))
}

func errImageCount(n int) error {
	return fmt.Errorf("it holds %d images for %s: save exactly one", n, thisPlatform)
}

// findImages collects those that may be for this machine, through nested indexes.
func findImages(index v1.ImageIndex, found map[v1.Hash]v1.Image, depth int) error {
	const maxDepth = 4
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	for _, entry := range manifest.Manifests {
		switch {
		case entry.Platform != nil && !entry.Platform.Satisfies(thisPlatform):
		case entry.MediaType.IsImage():
			found[entry.Digest], err = index.Image(entry.Digest)
		case entry.MediaType.IsIndex() && depth < maxDepth:
			var child v1.ImageIndex
			if child, err = index.ImageIndex(entry.Digest); err == nil {
				err = findImages(child, found, depth+1)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) fromImage(ctx context.Context, image v1.Image) error {
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	digest, err := image.Digest()
	if err != nil {
		return err
	}
	u.record.Digest = digest.String()
	stored, err := image.Layers()
	if err != nil {
		return err
	}
	var layers []layer
	for _, l := range stored {
		size, err := l.Size()
		if err != nil {
			return err
		}
		layers = append(layers, layer{size, l.Uncompressed})
	}
	return u.fromLayers(ctx, config, layers)
}

func (u *unpacker) fromDockerSave(ctx context.Context, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var images []struct {
		Config string
		Layers []string
	}
	if err := readJSON(root.FS(), "manifest.json", &images); err != nil {
		return err
	}
	if len(images) != 1 {
		return errImageCount(len(images))
	}
	var config v1.ConfigFile
	if err := readJSON(root.FS(), images[0].Config, &config); err != nil {
		return err
	}
	var layers []layer
	for _, name := range images[0].Layers {
		info, err := root.Stat(name)
		if err != nil {
			return err
		}
		layers = append(layers, layer{info.Size(), func() (io.ReadCloser, error) { return root.Open(name) }})
	}
	return u.fromLayers(ctx, &config, layers)
}

func readJSON(root fs.FS, name string, into any) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, 4<<20)).Decode(into); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	return nil
}

func (u *unpacker) fromLayers(ctx context.Context, config *v1.ConfigFile, layers []layer) error {
	if p := config.Platform(); p != nil && !p.Satisfies(thisPlatform) {
		return fmt.Errorf("the image is for %s, and this machine is %s", p, thisPlatform)
	}
	u.record.Env = config.Config.Env
	for i, l := range layers {
		fmt.Fprintf(u.progress, "Layer %d of %d, %s\n", i+1, len(layers), units.HumanSize(float64(l.size)))
		if err := u.apply(ctx, l); err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}
