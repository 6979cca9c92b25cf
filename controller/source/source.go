// Package source keeps an app's files by content, so that a push sends only what changed. Contents lie back to back
// in a few packs, each one blob, and an index blob says where each is: a push costs two blobs however many files it
// has. An Index never changes, so it is safe for concurrent use.
package source

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"strings"

	"dea/controller/store"
	"dea/internal/api"
)

// Stored is the files of an app's last upload. The zero value holds none.
type Stored struct {
	Index store.Blob   `json:"index"`
	Packs []store.Blob `json:"packs"`
}

// Blobs lists what must be kept.
func (s Stored) Blobs() []store.Blob { return append([]store.Blob{s.Index}, s.Packs...) }

// entry is a record of the index blob, which is big-endian.
type entry struct {
	Hash         api.Hash
	Pack         uint32 // its place in Stored.Packs
	Offset, Size int64
}

// Index finds contents.
type Index struct {
	Stored
	store   *store.Store
	entries map[api.Hash]entry
}

// Load reads an index.
func Load(from *store.Store, stored Stored) (*Index, error) {
	var data bytes.Buffer
	if err := from.CopyBlob(&data, stored.Index); err != nil {
		return nil, err
	}
	entries := make([]entry, data.Len()/binary.Size(entry{}))
	if err := binary.Read(&data, binary.BigEndian, entries); err != nil {
		return nil, fmt.Errorf("read the index of the app's files: %w", err)
	}
	index := &Index{Stored: stored, store: from, entries: make(map[api.Hash]entry, len(entries))}
	for _, e := range entries {
		index.entries[e.Hash] = e
	}
	return index, nil
}

// Has says whether a content need not be sent.
func (x *Index) Has(hash api.Hash) bool {
	_, ok := x.entries[hash]
	return ok
}

// InvalidError is a listing or an upload that the sender got wrong.
type InvalidError struct{ error }

func invalidf(format string, args ...any) error { return InvalidError{fmt.Errorf(format, args...)} }

// Validate checks a push's listings, before any content is read.
func Validate(push api.Push) error {
	if len(push.Files) == 0 {
		return invalidf("the app has no files; check its path and .cfignore")
	}
	trees := [][]api.File{push.Files}
	for _, buildpack := range push.Buildpacks {
		trees = append(trees, buildpack.Files)
	}
	sizes := map[api.Hash]int64{}
	var count int
	var total int64
	for _, files := range trees {
		if count += len(files); count > api.MaxPackageFiles {
			return invalidf("the app is over the limit of %d files; leave some out with .cfignore", api.MaxPackageFiles)
		}
		seen := make(map[api.Name]bool, len(files))
		for _, file := range files {
			size, known := sizes[file.Hash]
			switch {
			case !validPath(string(file.Path)) || strings.ContainsRune(string(file.Link), 0):
				return invalidf("%.200q is not a clean path within the app", file.Path)
			case seen[file.Path]:
				return invalidf("%.200q is listed twice", file.Path)
			case file.Size < 0 || file.HasContent() && known && size != file.Size:
				return invalidf("the size of %.200q does not go with its hash", file.Path)
			case file.Size > api.MaxPackageBytes-total:
				return invalidf("the app is over the limit of %d GB; leave some files out with .cfignore", api.MaxPackageBytes>>30)
			case file.HasContent():
				sizes[file.Hash] = file.Size
				total += file.Size
			}
			seen[file.Path] = true
		}
	}
	return nil
}

// validPath is fs.ValidPath for names that need not be UTF-8.
func validPath(name string) bool {
	return name != "." && !strings.ContainsRune(name, 0) && fs.ValidPath(strings.ToValidUTF8(name, "?"))
}
