package stack

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// trees is the folder that holds every version of every stack's files, each under a random id.
//
// Beside a name, two things keep a tree from being swept.
// A process that is writing it or handing it out holds a shared lock on it.
// And a container's mount of it shows in /proc, which holds for containers that outlive the agent and its locks.
type trees string

// A tree is one locked version.
type tree struct {
	id, dir string
	lock    *os.File
}

// private is the mode of the data folder and of ours. A tree has folders that anyone could write to.
const private = 0o700

// handoverTime is how long a replaced tree stays locked, for a container that is being made from it just then.
const handoverTime = time.Minute

func lockFolder(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return file, nil
}

// create makes an empty tree.
func (ts trees) create() (*tree, error) {
	if err := os.MkdirAll(string(ts), private); err != nil {
		return nil, err
	}
	// A sweep must not see the tree before it is locked.
	noSweep, err := lockFolder(string(ts), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer noSweep.Close()
	id := rand.Text()
	if err := os.MkdirAll(ts.root(id), 0o755); err != nil {
		return nil, err
	}
	return ts.hold(id)
}

func (ts trees) root(id string) string { return filepath.Join(string(ts), id, "root") }

func (ts trees) hold(id string) (*tree, error) {
	dir := filepath.Join(string(ts), id)
	lock, err := lockFolder(dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return &tree{id, dir, lock}, nil
}

func (t *tree) root() string { return filepath.Join(t.dir, "root") }

func (t *tree) writeEtc(files etcFiles) error {
	root, err := os.OpenRoot(t.root())
	if err != nil {
		return err
	}
	defer root.Close()
	if err := makePublicDir(root, "etc"); err != nil {
		return err
	}
	etc, err := root.OpenRoot("etc")
	if err != nil {
		return err
	}
	defer etc.Close()
	return files.write(etc)
}

// discard deletes a tree that was never handed out.
func (t *tree) discard() {
	_ = os.RemoveAll(t.dir) // a sweep tries again
	t.lock.Close()
}

// retire lets go of a tree that was handed out, if there is one.
func (t *tree) retire() {
	if t != nil {
		time.AfterFunc(handoverTime, func() { t.lock.Close() })
	}
}

// sweep deletes the trees that are not named, held or mounted.
func (ts trees) sweep(named func() ([]string, error)) error {
	keep, err := named()
	if err != nil {
		return err
	}
	unheld, err := ts.claimUnheld(keep)
	for _, t := range unheld {
		defer t.lock.Close()
	}
	if err != nil || len(unheld) == 0 {
		return err
	}
	// A tree may have been named, and let go, since the first look.
	if keep, err = named(); err != nil {
		return err
	}
	for _, t := range withoutMounted(unheld) {
		if !slices.Contains(keep, t.id) {
			err = errors.Join(err, os.RemoveAll(t.dir))
		}
	}
	return err
}

// claimUnheld locks, for this process alone, each tree that no other holds.
func (ts trees) claimUnheld(except []string) ([]*tree, error) {
	noCreate, err := lockFolder(string(ts), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer noCreate.Close()
	ids, err := noCreate.Readdirnames(0)
	var unheld []*tree
	for _, id := range ids {
		if slices.Contains(except, id) {
			continue
		}
		dir := filepath.Join(string(ts), id)
		if lock, err := lockFolder(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			unheld = append(unheld, &tree{id, dir, lock})
		}
	}
	return unheld, err
}

// withoutMounted leaves out the trees that any process has mounted. A bind mount's line names its source folder.
func withoutMounted(candidates []*tree) []*tree {
	unused := slices.Clone(candidates)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		mounts, _ := os.ReadFile(process + "/mountinfo") // a process that has just ended has none
		unused = slices.DeleteFunc(unused, func(t *tree) bool { return bytes.Contains(mounts, []byte(t.id)) })
		if len(unused) == 0 {
			break
		}
	}
	return unused
}
