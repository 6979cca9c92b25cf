// Package source keeps an app's files by content, so that a push sends only what changed. Contents lie back to back
// in a few packs, each one blob, and an index blob says where each is: a push costs two blobs however many files it
// has. Listings and indexes are spooled, so memory does not grow with the app.
package source

import (
	"encoding/binary"
	"fmt"
	"io"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/spool"
)

// Stored is the files of an app's last upload. The zero value holds none.
type Stored struct {
	Index store.Blob   `json:"index"`
	Packs []store.Blob `json:"packs"`
}

// Blobs lists what must be kept.
func (s Stored) Blobs() []store.Blob { return append([]store.Blob{s.Index}, s.Packs...) }

// entry is a record of the index blob, which is big-endian. Those of a pack are together, and in order of offset.
type entry struct {
	Hash         api.Hash
	Pack         uint32 // its place in Stored.Packs
	Offset, Size int64
}

type index struct {
	Stored
	entries *spool.Table[api.Hash, entry]
}

func newIndex(scratch *spool.Spool, stored Stored) *index {
	return &index{stored, spool.NewTable(scratch, func(e entry) api.Hash { return e.Hash })}
}

func loadIndex(from *store.Store, scratch *spool.Spool, stored Stored) (*index, error) {
	x := newIndex(scratch, stored)
	records, writer := io.Pipe()
	defer records.Close()
	go func() { writer.CloseWithError(from.CopyBlob(writer, stored.Index)) }()
	for left := stored.Index.Size / int64(binary.Size(entry{})); left > 0; left -= indexBatch {
		batch := make([]entry, min(left, indexBatch))
		if err := binary.Read(records, binary.BigEndian, batch); err != nil {
			return nil, fmt.Errorf("read the index of the app's files: %w", err)
		}
		for _, e := range batch {
			x.entries.Add(e)
		}
	}
	return x, nil
}

const indexBatch = 1024

// Missing reads a list of hashes, and answers with those whose contents are not stored.
func Missing(from *store.Store, stored Stored, question io.Reader, answer io.Writer) error {
	var scratch spool.Spool
	defer scratch.Close()
	x, err := loadIndex(from, &scratch, stored)
	if err != nil {
		return err
	}
	missing := spool.NewSet[api.Hash](&scratch)
	err = api.ReadHashes(question, func(hash api.Hash) error {
		if !x.entries.Has(hash) {
			missing.Add(hash)
		}
		return nil
	})
	if err != nil {
		return invalidf("the request is not understood: %.200s", err)
	}
	if err := scratch.Err(); err != nil {
		return err
	}
	return api.Hashes{Hashes: missing.Checked()}.Write(answer)
}

// InvalidError is a listing or an upload that the sender got wrong.
type InvalidError struct{ error }

func invalidf(format string, args ...any) error { return InvalidError{fmt.Errorf(format, args...)} }
