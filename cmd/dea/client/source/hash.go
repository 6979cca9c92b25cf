package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const hashBatch = 4096

// hash comes after the listing, so that an app over a limit is refused before any of it is read.
func (t *Tree) hash(ctx context.Context) error {
	listed := t.items
	t.items = t.newTable()
	var batch []item
	for i := range listed.All() {
		if batch = append(batch, i); len(batch) < hashBatch && t.items.Len()+len(batch) < listed.Len() {
			continue
		}
		if err := t.hashAll(ctx, batch); err != nil {
			return err
		}
		for _, hashed := range batch {
			t.items.Add(hashed)
		}
		batch = batch[:0]
	}
	return nil
}

func (t *Tree) hashAll(ctx context.Context, items []item) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(len(items), runtime.GOMAXPROCS(0)) {
		group.Go(func() error {
			buffer := make([]byte, 128<<10)
			for i := taken.Add(1) - 1; i < int64(len(items)) && ctx.Err() == nil; i = taken.Add(1) - 1 {
				if err := t.hashOne(&items[i], buffer); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (t *Tree) hashOne(i *item, buffer []byte) error {
	if !i.HasContent() {
		return nil
	}
	content, err := t.content(*i)
	if err != nil {
		return unreadable(err)
	}
	defer content.Close()
	if script, cleaned := content.(profile); cleaned {
		i.Size = script.Size()
	}
	sum := sha256.New()
	n, err := io.CopyBuffer(sum, io.LimitReader(content, i.Size), buffer)
	if err == nil && n != i.Size {
		err = fmt.Errorf("%s changed during the push; push again", i.Path)
	}
	sum.Sum(i.Hash[:0])
	return err
}
