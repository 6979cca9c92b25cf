package droplet

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	keepUnused = time.Hour
	syncAfter  = time.Minute // the kernel has written most of a layer by then, so a flush costs little
)

// Reap deletes droplets that nobody has held for an hour, then the longest unused while the disk is under pressure,
// and flushes new ones to disk. It can take seconds, and delays no Acquire of a cached droplet. Call it now and then.
func (s *Store) Reap() error { return s.reap(false) }

// Purge is Reap for every droplet that nobody holds.
func (s *Store) Purge() error { return s.reap(true) }

func (s *Store) reap(all bool) error {
	err := s.emptyTrash()
	for {
		evicted, evictErr := s.evictOldest(all || s.UnderPressure())
		if err = errors.Join(err, evictErr, s.emptyTrash()); !evicted {
			return errors.Join(err, s.syncLayers())
		}
	}
}

// UnderPressure says whether the store's disk is past either threshold.
func (s *Store) UnderPressure() bool {
	var disk unix.Statfs_t
	if unix.Statfs(s.config.Dir, &disk) != nil {
		return false
	}
	past := func(used, free uint64, threshold float64) bool { return float64(used) > threshold*float64(used+free) }
	return past(disk.Blocks-disk.Bfree, disk.Bavail, s.config.BlockThreshold) ||
		past(disk.Files-disk.Ffree, disk.Ffree, s.config.InodeThreshold)
}

func (s *Store) evictOldest(pressed bool) (evicted bool, err error) {
	s.naming.Lock()
	defer s.naming.Unlock()
	oldest := s.takeOldest(pressed)
	if oldest == nil {
		return false, nil
	}
	if err := s.discard(oldest.droplet.SHA1); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.layers[oldest.droplet.SHA1] = oldest
		return false, err
	}
	return true, nil
}

func (s *Store) takeOldest(pressed bool) (oldest *layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.layers {
		if l.holders == 0 && (oldest == nil || l.released.Before(oldest.released)) {
			oldest = l
		}
	}
	if oldest == nil || !pressed && time.Since(oldest.released) < keepUnused {
		return nil
	}
	delete(s.layers, oldest.droplet.SHA1)
	return oldest
}

func (s *Store) discard(sum string) error {
	scratch := s.scratchPath()
	if err := os.Rename(s.path(sum), scratch); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trash = append(s.trash, scratch)
	return nil
}

func (s *Store) emptyTrash() error {
	s.mu.Lock()
	trash := s.trash
	s.trash = nil
	s.mu.Unlock()
	if len(trash) == 0 {
		return nil
	}
	// The renames reach the disk first, or a power cut could bring back a trusted name for half a layer.
	err := s.flush(unix.Fsync)
	if err == nil {
		for _, path := range trash {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.trash = append(s.trash, trash...)
	}
	return err
}

func (s *Store) syncLayers() error {
	var due []*layer
	s.mu.Lock()
	for _, l := range s.layers {
		if !l.synced && time.Since(l.added) >= syncAfter {
			due = append(due, l)
		}
	}
	s.mu.Unlock()
	if len(due) == 0 {
		return nil
	}
	err := s.flush(unix.Syncfs)
	if err != nil {
		return err
	}
	for _, l := range due {
		err = errors.Join(err, s.markSynced(l))
	}
	return err
}

func (s *Store) markSynced(l *layer) error {
	s.naming.Lock()
	defer s.naming.Unlock()
	s.mu.Lock()
	l.synced = s.layers[l.droplet.SHA1] == l // else it was evicted during the flush
	marked := l.synced
	s.mu.Unlock()
	if !marked {
		return nil
	}
	return os.WriteFile(s.path(l.droplet.SHA1, syncedMarker), nil, 0o600)
}

func (s *Store) flush(call func(fd int) error) error {
	dir, err := os.Open(s.config.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("sync the droplet store", call(int(dir.Fd())))
}
