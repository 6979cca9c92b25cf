package source

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"dea/controller/store"
	"dea/internal/api"
)

// maxPacks bounds the reads that one package costs. Past it, the smaller half are merged.
const maxPacks = 16

// ErrMissing is a push that counts on a content which is neither stored nor sent.
var ErrMissing = errors.New("another push replaced the app's files meanwhile; push again")

// Save stores as a new blob what write writes.
type Save func(write func(io.Writer) error) (store.Blob, error)

// Receive stores the contents that follow a valid header, and returns the index of exactly that push. What is still
// needed of packs that are mostly unused moves into the new pack, so that the packs hold at most twice the app.
func (x *Index) Receive(header api.PushHeader, body io.Reader, save Save) (*Index, error) {
	sent, old, err := x.divide(header)
	if err != nil {
		return nil, err
	}
	next := &Index{store: x.store, entries: make(map[api.Hash]entry, len(sent)+len(old))}
	renumbered := map[uint32]uint32{}
	for _, pack := range x.packsWorthKeeping(old) {
		renumbered[pack] = uint32(len(next.Packs))
		next.Packs = append(next.Packs, x.Packs[pack])
	}
	entries := make([]entry, 0, len(sent)+len(old))
	var moved []entry
	for _, e := range old {
		if pack, kept := renumbered[e.Pack]; kept {
			e.Pack = pack
			entries = append(entries, e)
		} else {
			moved = append(moved, e)
		}
	}
	var end int64
	add := func(hash api.Hash, size int64) {
		entries = append(entries, entry{Hash: hash, Pack: uint32(len(next.Packs)), Offset: end, Size: size})
		end += size
	}
	for _, file := range sent {
		add(file.Hash, file.Size)
	}
	for _, e := range moved {
		add(e.Hash, e.Size)
	}
	if end > 0 {
		pack, err := save(func(to io.Writer) error { return x.writePack(to, sent, body, moved) })
		if err != nil {
			return nil, err
		}
		next.Packs = append(next.Packs, pack)
	}
	for _, e := range entries {
		next.entries[e.Hash] = e
	}
	next.Index, err = save(func(to io.Writer) error { return binary.Write(to, binary.BigEndian, entries) })
	return next, err
}

// divide sorts a push's contents into those that are sent, in their order, and those that are stored, in ours.
func (x *Index) divide(header api.PushHeader) (sent []*api.File, old []entry, err error) {
	contents := header.Contents()
	needed := make(map[api.Hash]*api.File, len(contents))
	for i, file := range contents {
		needed[file.Hash] = &contents[i]
	}
	for _, hash := range header.Sent {
		file, ok := needed[hash]
		if !ok {
			return nil, nil, invalidf("the content %x is sent twice, or is no file's", hash)
		}
		delete(needed, hash)
		sent = append(sent, file)
	}
	for hash, file := range needed {
		e, ok := x.entries[hash]
		if !ok {
			return nil, nil, ErrMissing
		}
		if e.Size != file.Size {
			return nil, nil, invalidf("the size of %.200q does not go with its hash", file.Path)
		}
		old = append(old, e)
	}
	slices.SortFunc(old, inStoredOrder)
	return sent, old, nil
}

func inStoredOrder(a, b entry) int {
	return cmp.Or(cmp.Compare(a.Pack, b.Pack), cmp.Compare(a.Offset, b.Offset))
}

func (x *Index) packsWorthKeeping(needed []entry) []uint32 {
	used := make([]int64, len(x.Packs))
	for _, e := range needed {
		used[e.Pack] += e.Size
	}
	var keep []uint32
	for i, pack := range x.Packs {
		if 2*used[i] >= pack.Size {
			keep = append(keep, uint32(i))
		}
	}
	if len(keep) >= maxPacks {
		slices.SortFunc(keep, func(a, b uint32) int { return cmp.Compare(used[b], used[a]) })
		keep = keep[:maxPacks/2]
	}
	return keep
}

func (x *Index) writePack(to io.Writer, sent []*api.File, body io.Reader, moved []entry) error {
	body = bufio.NewReaderSize(body, bufferSize)
	hash, buffer := sha256.New(), make([]byte, bufferSize)
	both := io.MultiWriter(hash, to)
	for _, file := range sent {
		hash.Reset()
		n, err := io.CopyBuffer(both, io.LimitReader(body, file.Size), buffer)
		switch {
		case err != nil:
			return err
		case n < file.Size:
			return invalidf("the upload ends within %.200q; push again", file.Path)
		case !bytes.Equal(hash.Sum(nil), file.Hash[:]):
			return invalidf("%.200q changed during the push; push again", file.Path)
		}
	}
	reader := x.store.NewReader()
	defer reader.Close()
	for _, e := range moved {
		if err := reader.Copy(to, x.Packs[e.Pack], e.Offset, e.Size); err != nil {
			return err
		}
	}
	return nil
}
