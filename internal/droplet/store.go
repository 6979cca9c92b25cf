package droplet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"dea/internal/archive"
	"dea/internal/form"
	"dea/internal/stack"
	"dea/internal/transfer"
)

// Config is a Store's.
type Config struct {
	Dir      string // the store's alone; only root may enter it
	Transfer transfer.Client

	// The shares of the disk's blocks and inodes, from 0 to 1, past which unused droplets go early.
	BlockThreshold, InodeThreshold float64
}

// Store holds droplets by the sha1 of their archives.
type Store struct {
	config     Config
	bootMarker string
	fetchers   sync.WaitGroup

	// naming makes a rename on disk one step with its change to layers. A cached Acquire never waits for it.
	naming sync.Mutex

	mu      sync.Mutex
	layers  map[string]*layer
	fetches map[string]*fetch
	trash   []string // folders that are no longer layers
}

type layer struct {
	droplet  Droplet
	holders  int
	added    time.Time
	released time.Time
	synced   bool
}

// A droplet's folder holds the layer, and empty files whose names say whether it is whole.
const (
	layerName    = "home"
	syncedMarker = "synced"
)

var sha1Form = form.Of(`^[0-9a-f]{40}$`)

// Open creates the store's folder, or takes over the droplets in it. It deletes nothing; Reap does.
func Open(config Config) (*Store, error) {
	s := &Store{config: config, layers: map[string]*layer{}, fetches: map[string]*fetch{}}
	if err := s.load(); err != nil {
		return nil, fmt.Errorf("open the droplet store: %w", err)
	}
	return s, nil
}

func (s *Store) load() (err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	s.bootMarker = "boot-" + strings.TrimSpace(string(boot))
	if s.config.Dir, err = filepath.Abs(s.config.Dir); err != nil {
		return err
	}
	dir := s.config.Dir
	// Some user of the host may have vcap's uid, and would own every layer.
	if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chown(dir, 0, 0), os.Chmod(dir, 0o700)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, scratchPrefix):
			s.trash = append(s.trash, s.path(name))
		case sha1Form.MatchString(name) && !s.adopt(name):
			if err := s.discard(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) adopt(sum string) bool {
	_, unsynced := os.Stat(s.path(sum, syncedMarker))
	if _, otherBoot := os.Stat(s.path(sum, s.bootMarker)); unsynced != nil && otherBoot != nil {
		return false
	}
	home, err := os.OpenRoot(s.path(sum, layerName))
	if err != nil {
		return false
	}
	defer home.Close()
	droplet, err := describe(home)
	if err != nil {
		return false
	}
	droplet.SHA1, droplet.Dir = sum, home.Name()
	s.layers[sum] = &layer{droplet: droplet, released: time.Now(), synced: unsynced == nil}
	return true
}

// Close waits for abandoned downloads to clear up. Call it once every Acquire has returned.
func (s *Store) Close() { s.fetchers.Wait() }

func (s *Store) path(names ...string) string {
	return filepath.Join(s.config.Dir, filepath.Join(names...))
}

const scratchPrefix = "scratch-"

func (s *Store) scratchPath() string { return s.path(scratchPrefix + rand.Text()) }

// Hold returns a droplet that is here already, or nil. A restarted agent calls it for each instance that it adopts.
func (s *Store) Hold(sum string) *Droplet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holdLocked(sum)
}

func (s *Store) holdLocked(sum string) *Droplet {
	l := s.layers[sum]
	if l == nil {
		return nil
	}
	l.holders++
	droplet := l.droplet
	droplet.release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.holders--
		l.released = time.Now()
	})
	return &droplet
}

// Add makes a droplet of everything in home, a staging container's /home/vcap, into which it first writes info.
// One pass writes the archive to tgz and fills the layer. Limits.Unpacked should not exceed the container's quota.
func (s *Store) Add(ctx context.Context, home *os.Root, info StagingInfo, tgz io.Writer, limits archive.Limits) (*Droplet, error) {
	if err := info.write(home); err != nil {
		return nil, fmt.Errorf("write %s: %w", stagingInfoName, err)
	}
	return s.build(func(layer *os.Root) (string, error) {
		hash := sha1.New()
		_, err := archive.Pack(ctx, io.MultiWriter(hash, tgz), home, layer, archive.Options{Limits: limits, Owner: stack.UserID})
		return hex.EncodeToString(hash.Sum(nil)), err
	})
}

// build has fill write a layer and name its sha1, and returns the layer held. A failure leaves nothing.
func (s *Store) build(fill func(layer *os.Root) (sum string, err error)) (*Droplet, error) {
	scratch := s.scratchPath()
	defer os.RemoveAll(scratch)
	if err := os.MkdirAll(filepath.Join(scratch, layerName), 0o755); err != nil {
		return nil, err
	}
	home, err := os.OpenRoot(filepath.Join(scratch, layerName))
	if err != nil {
		return nil, err
	}
	defer home.Close()
	sum, err := fill(home)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(furnish(home), os.WriteFile(filepath.Join(scratch, s.bootMarker), nil, 0o600)); err != nil {
		return nil, err
	}
	droplet, err := describe(home)
	if err != nil {
		return nil, err
	}
	droplet.SHA1, droplet.Dir = sum, s.path(sum, layerName)
	return s.install(scratch, droplet)
}

func (s *Store) install(scratch string, droplet Droplet) (*Droplet, error) {
	s.naming.Lock()
	defer s.naming.Unlock()
	if same := s.Hold(droplet.SHA1); same != nil {
		return same, nil
	}
	if err := os.Rename(scratch, s.path(droplet.SHA1)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers[droplet.SHA1] = &layer{droplet: droplet, added: time.Now()}
	return s.holdLocked(droplet.SHA1), nil
}
