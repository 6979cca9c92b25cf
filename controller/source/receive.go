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

// Receive stores the contents that follow the first line, and returns the files of exactly this push. What is still
// needed of packs that are mostly unused moves into the new pack, so that the packs hold at most twice the app.
func (u *Upload) Receive(before Stored, save Save) (Stored, error) {
	err := u.receive(before, save)
	if err = cmp.Or(u.scratch.Err(), err); err != nil {
		return Stored{}, err
	}
	return u.index.Stored, nil
}

func (u *Upload) receive(before Stored, save Save) error {
	reused, err := u.reused(before)
	if err != nil {
		return err
	}
	u.index = newIndex(&u.scratch, Stored{})
	renumbered := map[uint32]uint32{}
	for _, pack := range reused.packsWorthKeeping() {
		renumbered[pack] = uint32(len(u.index.Packs))
		u.index.Packs = append(u.index.Packs, before.Packs[pack])
	}
	moved := newIndex(&u.scratch, before)
	for e := range reused.entries.All() {
		if pack, kept := renumbered[e.Pack]; kept {
			e.Pack = pack
			u.index.entries.Add(e)
		} else {
			moved.entries.Add(e)
		}
	}
	if u.sent.Len()+moved.entries.Len() > 0 {
		pack, err := save(func(to io.Writer) error { return u.writePack(to, moved) })
		if err != nil {
			return err
		}
		u.index.Packs = append(u.index.Packs, pack)
	}
	// Only at the body's end does the server begin to watch for a client that leaves.
	if _, err := u.contents.ReadByte(); !errors.Is(err, io.EOF) {
		return invalidf("the upload does not end where its listing says")
	}
	u.index.Index, err = save(u.index.write)
	return err
}

// reused is the part of the stored index that this push counts on.
func (u *Upload) reused(before Stored) (*index, error) {
	old, err := loadIndex(u.store, &u.scratch, before)
	if err != nil {
		return nil, err
	}
	for file := range u.files.All() {
		if !file.HasContent() || u.sent.Has(file.Hash) {
			continue
		}
		if e, stored := old.entries.Get(file.Hash); !stored {
			return nil, ErrMissing
		} else if e.Size != file.Size {
			return nil, errSize(file.File)
		}
	}
	reused := newIndex(&u.scratch, before)
	for e := range old.entries.All() {
		if u.files.Has(e.Hash) && !u.sent.Has(e.Hash) {
			reused.entries.Add(e)
		}
	}
	return reused, nil
}

func (x *index) packsWorthKeeping() []uint32 {
	used := make([]int64, len(x.Packs))
	for e := range x.entries.All() {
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

func (x *index) write(to io.Writer) error {
	out := bufio.NewWriterSize(to, bufferSize)
	for e := range x.entries.All() {
		if err := binary.Write(out, binary.BigEndian, e); err != nil {
			return err
		}
	}
	return out.Flush()
}

// writePack also enters what it writes in the index.
func (u *Upload) writePack(to io.Writer, moved *index) error {
	var end int64
	enter := func(hash api.Hash, size int64) {
		u.index.entries.Add(entry{Hash: hash, Pack: uint32(len(u.index.Packs)), Offset: end, Size: size})
		end += size
	}
	body := bufio.NewReaderSize(u.contents, bufferSize)
	u.contents = body
	sum, buffer := sha256.New(), make([]byte, bufferSize)
	both := io.MultiWriter(sum, to)
	for hash := range u.sent.All() {
		file, _ := u.files.Get(hash)
		if !file.HasContent() {
			return invalidf("the content %x is no file's", hash)
		}
		sum.Reset()
		n, err := io.CopyBuffer(both, io.LimitReader(body, file.Size), buffer)
		switch {
		case err != nil:
			return err
		case n < file.Size:
			return invalidf("the upload ends within %.200q; push again", file.Path)
		case !bytes.Equal(sum.Sum(nil), hash[:]):
			return invalidf("%.200q changed during the push; push again", file.Path)
		}
		enter(hash, file.Size)
	}
	reader := u.store.NewReader()
	defer reader.Close()
	for e := range moved.entries.All() {
		if err := reader.Copy(to, moved.Packs[e.Pack], e.Offset, e.Size); err != nil {
			return err
		}
		enter(e.Hash, e.Size)
	}
	return nil
}
