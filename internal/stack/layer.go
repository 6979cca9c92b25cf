package stack

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A layer is a tar of changes to the layers beneath it.
type layer struct {
	size int64
	open func() (io.ReadCloser, error)
}

// An empty file with one of these names deletes from the layers beneath: a name, or all of a folder's content.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// apply unpacks a layer by itself and then moves it in. The library's own flattening works from the top layer down,
// and so loses a hard link whose first name a later layer deletes or replaces.
func (u *unpacker) apply(ctx context.Context, l layer) error {
	packed, err := l.open()
	if err != nil {
		return err
	}
	defer packed.Close()
	return u.unpacked(ctx, packed, func(dir string) error { return merge(dir, u.tree.root()) })
}

// merge moves a layer's folder over the same one beneath it. It only ever descends into real folders, so no link of an
// earlier layer can lead it out of the tree.
func merge(upper, lower string) error {
	entries, err := os.ReadDir(upper)
	if err != nil {
		return err
	}
	if err := applyWhiteouts(entries, lower); err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := filepath.Join(upper, entry.Name()), filepath.Join(lower, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), whiteoutPrefix):
		case entry.IsDir():
			err = mergeFolder(from, to)
		default:
			err = cmp.Or(os.RemoveAll(to), os.Rename(from, to))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func applyWhiteouts(upper []os.DirEntry, lower string) error {
	deleted := map[string]bool{}
	for _, entry := range upper {
		if name, isWhiteout := strings.CutPrefix(entry.Name(), whiteoutPrefix); isWhiteout {
			deleted[name] = true
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	opaque := slices.ContainsFunc(upper, func(entry os.DirEntry) bool { return entry.Name() == opaqueWhiteout })
	// Going by what is there keeps a whiteout of ".." harmless.
	existing, err := os.ReadDir(lower)
	for _, entry := range existing {
		if opaque || deleted[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(lower, entry.Name())))
		}
	}
	return err
}

func mergeFolder(from, to string) error {
	if existing, err := os.Lstat(to); err != nil || !existing.IsDir() {
		if err := cmp.Or(os.RemoveAll(to), os.Mkdir(to, 0o700)); err != nil {
			return err
		}
	}
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	if err := os.Chmod(to, info.Mode()); err != nil {
		return err
	}
	return merge(from, to)
}
