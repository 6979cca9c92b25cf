package directory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

const (
	maxEntries   = 100_000
	shortListing = 2000      // entries; only a few longer listings are in memory at once
	latestTime   = 1<<33 - 1 // an app may set any, and JSON and tar have their limits
	listingSteps = 20_000    // for all the symlinks of one listing; the rest are shown as themselves
)

var errLongListing = refusal{http.StatusUnprocessableEntity, "The folder has over 100000 entries; ask for a file in it by name"}

type entry struct {
	name          string
	isDir, isLink bool
	size          int64
	mode          uint32 // permissions
	modified      time.Time
}

// list gives a folder's entries in order. The caller calls release when it has sent them.
func (s *Server) list(ctx context.Context, files *view, dir node) (_ []entry, release func(), err error) {
	entries, err := files.list(dir, shortListing)
	if !errors.Is(err, errLongListing) {
		return entries, func() {}, err
	}
	select {
	case s.longListings <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	release = func() { <-s.longListings }
	if entries, err = files.list(dir, maxEntries); err != nil {
		release()
	}
	return entries, release, err
}

func (v *view) list(dir node, limit int) ([]entry, error) {
	byName := map[string]entry{}
	err := readFolder(dir.place, byName, limit)
	merged := dir.name == "." || dir.name == logsName && v.logs != nil
	if merged && (errors.Is(err, errNotFound) || errors.Is(err, errForbidden)) {
		err = nil // the logs stay readable, whatever the app has done to its own folder
	}
	switch {
	case err != nil || v.logs == nil:
	case dir.name == ".":
		byName[logsName] = entry{name: logsName, isDir: true, mode: 0o755, modified: byName[logsName].modified}
	case dir.name == logsName:
		ours := map[string]entry{}
		err = readFolder(place{top: v.logs, path: "."}, ours, limit)
		maps.DeleteFunc(ours, func(name string, _ entry) bool { return isTimes(name) })
		maps.Copy(byName, ours)
	}
	if err != nil {
		return nil, err
	}
	entries := slices.SortedFunc(maps.Values(byName), func(a, b entry) int { return strings.Compare(a.name, b.name) })
	steps := listingSteps
	for i, e := range entries {
		if !e.isLink {
			continue
		}
		if target, err := v.resolveWithin(path.Join(dir.name, e.name), &steps); err == nil {
			entries[i].isDir, entries[i].size = target.isDir, target.size
		}
	}
	return entries, nil
}

func readFolder(at place, into map[string]entry, limit int) error {
	dir, err := at.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer dir.Close()
	fd := int(dir.Fd())
	for read := 0; ; {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if read += len(names); read > limit {
			return errLongListing
		}
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil { // else it has just been removed
				kind := stat.Mode & unix.S_IFMT
				into[name] = entry{
					name: name, isDir: kind == unix.S_IFDIR, isLink: kind == unix.S_IFLNK, size: stat.Size, mode: stat.Mode & 0o777, modified: time.Unix(min(max(stat.Mtim.Sec, 0), latestTime), 0).UTC(),
				}
			}
		}
	}
}

func serveListing(w http.ResponseWriter, entries []entry, lastNewline string) {
	w.Header().Set(headerListing, "true")
	for i, e := range entries {
		name, size, newline := printable(e.name), formatSize(e.size), "\n"
		if e.isDir {
			name, size = name+"/", "-"
		}
		if i == len(entries)-1 {
			newline = lastNewline
		}
		if _, err := fmt.Fprintf(w, "%-35s %10s%s", name, size, newline); err != nil {
			return
		}
	}
}

// listedEntry is an entry in JSON.
type listedEntry struct {
	Name     string    `json:"name"`
	Type     string    `json:"type"` // file, dir or link
	Size     int64     `json:"size"`
	Mode     string    `json:"mode"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"`
}

func serveJSONListing(w http.ResponseWriter, files *view, dir node, entries []entry) {
	w.Header().Set(headerListing, "true")
	w.Header().Set("Content-Type", "application/json")
	// One entry at a time, since each link's target may be 4 KB.
	out, separator := json.NewEncoder(w), ""
	_, err := io.WriteString(w, "[")
	for i := 0; i < len(entries) && err == nil; i++ {
		e := entries[i]
		listed := listedEntry{Name: e.name, Type: "file", Size: e.size, Mode: fmt.Sprintf("%04o", e.mode), Modified: e.modified}
		if e.isLink {
			link, _ := files.lookUp(path.Join(dir.name, e.name)) // one that has just been removed has no target
			listed.Type, listed.Target = "link", link.target
		} else if e.isDir {
			listed.Type, listed.Size = "dir", 0
		}
		_, _ = io.WriteString(w, separator) // the next write fails too
		err, separator = out.Encode(listed), ","
	}
	_, _ = io.WriteString(w, "]\n") // the client may have gone
}

// printable quotes a name that could forge a line or command a terminal.
func printable(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return strconv.Quote(name)
	}
	return name
}

func formatSize(size int64) string {
	if size < 1024 {
		return fmt.Sprintf("%dB", size)
	}
	value, units := float64(size)/1024, "KMGT"
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return fmt.Sprintf("%.1f%c", value, units[0])
}
