package stager

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"

	"dea/internal/archive"
	"dea/internal/protocol"
	"dea/internal/transfer"
)

// A cache only saves time, so no trouble with it fails a build.

// cacheName is a buildpack's own folder in the cache. It outlasts a change of ref, but not of the stack or of its
// distribution, since compiled files would no longer fit.
func (t *task) cacheName(b *buildpack) string {
	name, _, _ := strings.Cut(b.name, "#")
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name+"\n"+t.stack.Name+"\n"+t.stack.Platform)))
}

// cacheLimits leave half of the container's disk to the next build.
func (t *task) cacheLimits() archive.Limits {
	return archive.Limits{Unpacked: int64(t.limits.DiskMB) * protocol.MB / 2, Files: t.cfg.Inodes / 2}
}

func (t *task) restoreCache(ctx context.Context) error {
	if t.request.CacheDownloadURL == "" {
		return nil
	}
	root, err := t.tmp.open(cacheDir)
	if err != nil {
		return err
	}
	defer root.Close()
	var totals archive.Totals
	err = transfer.Client{}.Download(ctx, t.request.CacheDownloadURL, archive.MaxPacked, func(body io.Reader) (err error) {
		t.hadCache = true
		totals, err = archive.Unpack(ctx, body, root, archive.Options{Limits: t.cacheLimits(), Owner: t.tmp.owner})
		return err
	})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, transfer.StatusError(http.StatusNotFound)):
	case err != nil:
		t.log.warn("Building without the cache: %v", err)
		return errors.Join(t.tmp.root.RemoveAll(cacheDir), t.tmp.makeDirs(cacheDir))
	case totals.Bytes > 0:
		t.log.step("Downloaded app buildpack cache (%s)", size(totals.Bytes))
	}
	return nil
}

// packCache leaves nothing to upload if there is no cache to keep and none to replace.
func (t *task) packCache(ctx context.Context) error {
	if t.request.CacheUploadURL == "" {
		return nil
	}
	var used []string
	for _, b := range t.buildpacks {
		if names, _ := t.tmp.list(path.Join(cacheDir, t.cacheName(b))); len(names) > 0 {
			used = append(used, t.cacheName(b))
		}
	}
	if len(used) == 0 && !t.hadCache {
		return nil
	}
	file, err := t.packCacheFolders(ctx, used...)
	if errors.Is(err, archive.ErrLimit) {
		t.log.warn("The cache is cleared, since it is over its limit of %s or %d files.", size(t.cacheLimits().Unpacked), t.cacheLimits().Files)
		file, err = t.packCacheFolders(ctx)
	}
	if err != nil && ctx.Err() == nil {
		t.log.warn("The cache was not kept: %v", err)
	}
	t.packedCache = file
	return nil
}

func (t *task) packCacheFolders(ctx context.Context, folders ...string) (*os.File, error) {
	kept, err := t.tmp.gather(cacheDir, folders...)
	if err != nil {
		return nil, err
	}
	defer kept.root.Close()
	file, err := t.scratch()
	if err != nil {
		return nil, err
	}
	if _, err := archive.Pack(ctx, file, kept.root, nil, archive.Options{Limits: t.cacheLimits()}); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (t *task) uploadCache(ctx context.Context) error {
	if t.packedCache == nil {
		return nil
	}
	defer t.packedCache.Close()
	if err := (transfer.Client{}).Upload(ctx, t.request.CacheUploadURL, t.packedCache, "buildpack_cache.tgz"); err != nil && ctx.Err() == nil {
		t.log.warn("The cache was not kept: %v", err)
	}
	return nil
}

func (t *task) discardCache(context.Context) error {
	if t.packedCache != nil {
		t.packedCache.Close()
	}
	return nil
}
