package store

import (
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// A stream that once fails to write takes nothing more until NATS restarts, so writes leave some of the disk free.
// Blobs leave more, so that an app can still be deleted.
const (
	blobReserve   = 64 << 20
	recordReserve = 2 << 20
)

func (s *Store) checkRoom(reserve uint64) error {
	if s.Dir == "" {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(s.Dir, &disk); err != nil {
		return fmt.Errorf("measure the disk of %s: %w", s.Dir, err)
	}
	if disk.Bavail*uint64(disk.Frsize) < reserve {
		return ErrFull
	}
	return nil
}

// WhileRoom ends a blob's content before it fills the disk.
func (s *Store) WhileRoom(content io.Reader) io.Reader { return whileRoom{content, s} }

type whileRoom struct {
	io.Reader
	store *Store
}

func (r whileRoom) Read(buffer []byte) (int, error) {
	if err := r.store.checkRoom(blobReserve); err != nil {
		return 0, err
	}
	return r.Reader.Read(buffer)
}
