// Package archive reads zip and tar archives, unpacks them and packs folders. Every archive and every folder is taken
// to be hostile: no symlink is ever followed, no name leaves its root, and everything is counted against Limits.
//
// Walk builds on every system. Unpack and Pack are for Linux, and for root. Calls share nothing, so they are safe
// concurrently. Nothing is synced, and a failed call leaves what it wrote: the caller owns the folder and removes it.
package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

var (
	// ErrLimit marks an archive or a folder that passes a limit.
	ErrLimit = errors.New("over the limit")
	// ErrEscape marks an entry that would land outside the root.
	ErrEscape = errors.New("leaves the archive's folder")
	// ErrFormat marks input that is damaged or is no archive.
	ErrFormat = errors.New("not a readable zip, tar or tgz archive")
)

// Kind is what an entry is. Devices, FIFOs and sockets are left out of everything.
type Kind int

// The kinds of entry.
const (
	File Kind = iota
	Dir
	Symlink
	HardLink
)

// Entry describes one name in an archive.
type Entry struct {
	Name    string // clean, relative and slash-separated; never "."
	Kind    Kind
	Mode    fs.FileMode // the permission bits, and a folder's sticky bit; never setuid or setgid
	Size    int64       // of a File
	ModTime time.Time
	Link    string // a Symlink's target as it was written, or the Name of the earlier entry that a HardLink shares
}

// Totals is what an archive holds.
type Totals struct {
	Files int   // entries of every kind
	Bytes int64 // unpacked
}

const (
	maxNameBytes = 4095
	maxDepth     = 256 // each level holds a descriptor open
	stickyBit    = 0o1000
)

// cleanName turns a name from an archive into an Entry's, or into "." for the root.
func cleanName(name string) (string, error) {
	clean := path.Clean(name)
	switch {
	case clean == "/":
		return ".", nil
	case path.IsAbs(name) || strings.Contains(name, "..") && slices.Contains(strings.Split(name, "/"), ".."):
		return "", fmt.Errorf("%.200q %w", name, ErrEscape)
	case strings.ContainsRune(name, 0):
		return "", fmt.Errorf("%w: the name %.200q holds a NUL byte", ErrFormat, name)
	}
	return clean, nil
}

// safeMode reads Unix mode bits.
func safeMode(kind Kind, bits int64) fs.FileMode {
	mode := fs.FileMode(bits) & fs.ModePerm
	if kind == Dir && bits&stickyBit != 0 {
		mode |= fs.ModeSticky
	}
	return mode
}
