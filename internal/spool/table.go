package spool

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"hash/maphash"
	"io"
	"iter"
	"slices"
)

const (
	// recentRows is more than most apps have files.
	recentRows = 1 << 14
	buckets    = 1 << 17
)

// Table is rows in the order of their adding, which can also be found by a key. A row must survive encoding/json.
type Table[K comparable, V any] struct {
	spool *Spool
	key   func(V) K
	limit int

	recent []V
	newest map[K]int32 // counting from 1
	before []int32     // for each recent row, the one before it with its key

	spilled int
	runs    [][2]int64 // where in the file, and how long
	seed    maphash.Seed
	chains  *[buckets]int64 // the newest spilled row of each bucket: its offset, counting from 1
}

// rowHead comes before a spilled row's JSON.
type rowHead struct {
	keyHash uint64
	before  int64
	size    int
}

const headSize = 20

func (h rowHead) append(to []byte) []byte {
	order := binary.LittleEndian
	return order.AppendUint32(order.AppendUint64(order.AppendUint64(to, h.keyHash), uint64(h.before)), uint32(h.size))
}

func readHead(from []byte) rowHead {
	order := binary.LittleEndian
	return rowHead{order.Uint64(from), int64(order.Uint64(from[8:])), int(order.Uint32(from[16:]))}
}

// NewTable is empty.
func NewTable[K comparable, V any](s *Spool, key func(V) K) *Table[K, V] {
	return &Table[K, V]{spool: s, key: key, limit: recentRows, newest: map[K]int32{}, seed: maphash.MakeSeed()}
}

// NewSet is a table whose rows are their own keys.
func NewSet[K comparable](s *Spool) *Table[K, K] { return NewTable(s, func(key K) K { return key }) }

// Len counts the rows.
func (t *Table[K, V]) Len() int { return t.spilled + len(t.recent) }

// Add appends a row, whether or not its key is new.
func (t *Table[K, V]) Add(row V) {
	if len(t.recent) == t.limit {
		t.spool.ok(t.spill())
		t.spilled += len(t.recent)
		t.recent, t.before = t.recent[:0], t.before[:0]
		clear(t.newest)
	}
	key := t.key(row)
	t.recent, t.before = append(t.recent, row), append(t.before, t.newest[key])
	t.newest[key] = int32(len(t.recent))
}

func (t *Table[K, V]) spill() error {
	if t.chains == nil {
		t.chains = new([buckets]int64)
	}
	start := t.spool.Size()
	out, next := bufio.NewWriterSize(t.spool, 64<<10), start
	for _, row := range t.recent {
		text, err := json.Marshal(row)
		if err != nil {
			return err
		}
		hash := maphash.Comparable(t.seed, t.key(row))
		chain := &t.chains[hash%buckets]
		_, _ = out.Write(append(rowHead{hash, *chain, len(text)}.append(out.AvailableBuffer()), text...)) // Flush reports
		*chain, next = next+1, next+int64(headSize+len(text))
	}
	t.runs = append(t.runs, [2]int64{start, next - start})
	return out.Flush()
}

// Get finds the newest row with a key.
func (t *Table[K, V]) Get(key K) (row V, found bool) {
	for row := range t.Find(key) {
		return row, true
	}
	return row, false
}

// Has says whether a row has the key.
func (t *Table[K, V]) Has(key K) bool {
	_, found := t.Get(key)
	return found
}

// Find gives the rows with a key, newest first.
func (t *Table[K, V]) Find(key K) iter.Seq[V] {
	return func(yield func(V) bool) {
		for at := t.newest[key]; at > 0; at = t.before[at-1] {
			if !yield(t.recent[at-1]) {
				return
			}
		}
		if t.chains != nil {
			t.spool.ok(t.findSpilled(key, yield))
		}
	}
}

func (t *Table[K, V]) findSpilled(key K, yield func(V) bool) error {
	hash, buffer := maphash.Comparable(t.seed, key), make([]byte, headSize, 256)
	for at := t.chains[hash%buckets]; at > 0; {
		if _, err := t.spool.ReadAt(buffer[:headSize], at-1); err != nil {
			return err
		}
		head := readHead(buffer[:headSize])
		if head.keyHash == hash {
			row, err := decodeRow[V](io.NewSectionReader(t.spool, at-1+headSize, int64(head.size)), head, &buffer)
			if err != nil || t.key(row) == key && !yield(row) {
				return err
			}
		}
		at = head.before
	}
	return nil
}

func decodeRow[V any](from io.Reader, head rowHead, buffer *[]byte) (row V, err error) {
	*buffer = slices.Grow((*buffer)[:0], head.size)[:head.size]
	if _, err = io.ReadFull(from, *buffer); err == nil {
		err = json.Unmarshal(*buffer, &row)
	}
	return row, err
}

// All gives every row, oldest first.
func (t *Table[K, V]) All() iter.Seq[V] {
	return func(yield func(V) bool) {
		buffer := make([]byte, headSize)
		for _, run := range t.runs {
			in := bufio.NewReaderSize(io.NewSectionReader(t.spool, run[0], run[1]), 64<<10)
			for range t.limit {
				if _, err := io.ReadFull(in, buffer[:headSize]); !t.spool.ok(err) {
					return
				}
				row, err := decodeRow[V](in, readHead(buffer[:headSize]), &buffer)
				if !t.spool.ok(err) || !yield(row) {
					return
				}
			}
		}
		slices.Values(t.recent)(yield)
	}
}

// Checked is All, ended by the spool's failure if there is one.
func (t *Table[K, V]) Checked() iter.Seq2[V, error] {
	return func(yield func(V, error) bool) {
		for row := range t.All() {
			if !yield(row, nil) {
				return
			}
		}
		if err := t.spool.Err(); err != nil {
			var none V
			yield(none, err)
		}
	}
}
