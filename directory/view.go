package directory

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
)

const (
	home     = "/home/vcap"
	logsName = "logs"
	maxSteps = 1024 // names looked up for one path, those in symlinks included
)

// view is a Tree as its app sees it. It has descriptors of its own, so the Tree's may be closed during a request.
type view struct {
	root, logs *os.File
	logsRoot   *os.Root // the Tree's own
	done       <-chan struct{}
}

func openView(lookup Lookup, id string) (*view, error) {
	tree, err := lookup(id)
	if err != nil {
		return nil, err
	}
	v := &view{logsRoot: tree.Logs, done: tree.Done}
	if tree.Root != nil {
		v.root, err = tree.Root.Open(".")
	}
	if tree.Logs != nil && err == nil {
		v.logs, err = tree.Logs.Open(".")
	}
	if err != nil {
		v.close()
		if errors.Is(err, fs.ErrClosed) || errors.Is(err, fs.ErrNotExist) {
			err = ErrUnavailable
		}
		return nil, err
	}
	return v, nil
}

func (v *view) close() {
	v.root.Close() // a nil file only returns an error
	v.logs.Close()
}

// node is what a name turned out to be.
type node struct {
	place
	name   string // from /home/vcap; "." for that
	isDir  bool
	size   int64
	target string // a symlink's
}

// lookUp describes a name whose parents are real folders.
func (v *view) lookUp(name string) (node, error) {
	n := node{name: name, place: place{top: v.root, path: name}}
	if name == "." || name == logsName && v.logs != nil {
		n.isDir = true
		return n, nil
	}
	places := []place{n.place}
	log := place{top: v.logs, inLogs: true}
	if topLevel(name) == logsName && !isTimes(path.Base(name)) {
		log.path = strings.TrimPrefix(name, logsName+"/")
		places = []place{log, log.rotated(), n.place}
	}
	for _, at := range places {
		info, target, err := at.lstat()
		if errors.Is(err, errNotFound) {
			continue
		}
		if err != nil {
			return n, err
		}
		if at.inLogs {
			n.place = log
		}
		n.isDir, n.size, n.target = info.IsDir(), info.Size(), target
		return n, nil
	}
	return n, errNotFound
}

// resolve follows a path from /home/vcap as the container would, where /app leads to /home/vcap/app.
// Nothing else outside /home/vcap can be seen, not even whether it exists.
func (v *view) resolve(name string) (node, error) {
	steps := maxSteps
	return v.resolveWithin(name, &steps)
}

func (v *view) resolveWithin(name string, steps *int) (node, error) {
	at, pending := home, name
	found := node{isDir: true}
	for pending != "" {
		if *steps--; *steps < 0 {
			return node{}, errForbidden
		}
		if !found.isDir {
			return node{}, errNotFound
		}
		var next string
		next, pending, _ = strings.Cut(pending, "/")
		parent := at
		if at = path.Join(at, next); at == "/app" {
			at, pending = home, "app/"+pending
		}
		relative, inside := fromHome(at)
		if !inside {
			if at != "/" && at != path.Dir(home) {
				return node{}, errForbidden
			}
			continue
		}
		var err error
		if found, err = v.lookUp(relative); err != nil {
			return node{}, err
		}
		if found.target != "" {
			at, pending = parent, strings.TrimSuffix(found.target+"/"+pending, "/")
			if path.IsAbs(found.target) {
				at = "/"
			}
			found = node{isDir: true}
		}
	}
	relative, inside := fromHome(at)
	switch {
	case !inside:
		return node{}, errForbidden
	case found.name != relative:
		return v.lookUp(relative)
	}
	return found, nil
}

func fromHome(absolute string) (relative string, inside bool) {
	relative, inside = strings.CutPrefix(absolute+"/", home+"/")
	return cmp.Or(strings.TrimSuffix(relative, "/"), "."), inside
}

// isTimes is true of the hidden files in Tree.Logs.
func isTimes(name string) bool { return strings.HasPrefix(name, ".") }
