// Package install is one data folder's place on the host: its lock, its id, and the names that it has claimed so
// that other installs avoid them. Claims live under /run, so they outlast a killed process but not a reboot.
package install

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// SharedDir holds what all installs on a host agree through.
const SharedDir = "/run/dea"

// Install is a locked data folder.
type Install struct {
	Dir    string // absolute
	Work   string // within Dir, for what the agent sweeps: nothing of anyone else's can be there
	ID     string // eight hex digits; names cgroups, interfaces and the nftables table
	RunDir string // for what lives exactly as long as containers do
	// Occupied is true while containers, or what they need of the host, may exist. It starts as the last run left it.
	Occupied bool

	lock *os.File
}

// Find names a folder's install, and neither makes nor locks anything. The result is not to be closed.
func Find(dir string) (*Install, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = resolve(dir)
	}
	if err != nil {
		return nil, err
	}
	// An id made from the path cannot be lost or copied, so leftovers are found even after the folder is deleted.
	sum := sha256.Sum256([]byte(dir))
	in := &Install{Dir: dir, Work: filepath.Join(dir, workName), ID: hex.EncodeToString(sum[:4])}
	in.RunDir = filepath.Join(SharedDir, in.ID)
	in.Occupied = unix.Access(in.RunDir, unix.F_OK) == nil
	return in, nil
}

// resolve follows the links in as much of an absolute path as exists.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	parent, err := resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// InUse says whether some process has the folder open.
func (in *Install) InUse() bool {
	lock, err := os.Open(filepath.Join(in.Dir, lockName))
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Open makes the folder if need be, and locks it.
func Open(dir string) (*Install, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("containers need root: run this command with sudo")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	in, err := Find(dir)
	if err != nil {
		return nil, err
	}
	dir = in.Dir
	if err := cmp.Or(CheckOwner(dir), in.checkNames()); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(dir, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, fmt.Errorf("another dea is using %s: stop it, or choose another data folder", dir)
	}
	in.lock = lock
	in.Occupied = unix.Access(in.RunDir, unix.F_OK) == nil // the last holder may have just let go
	for _, dir := range []string{SharedDir, in.RunDir} {
		// A container's root, which is not ours, has to pass through to its root filesystem.
		if err := errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711)); err != nil {
			lock.Close()
			return nil, err
		}
	}
	return in, os.MkdirAll(in.Work, 0o700)
}

// CheckOwner refuses a folder in which a user who is not root already could swap what root reads and runs.
func CheckOwner(dir string) error {
	var info unix.Stat_t
	if err := unix.Stat(dir, &info); err != nil {
		return err
	}
	if info.Uid != 0 && fmt.Sprint(info.Uid) != os.Getenv("SUDO_UID") || info.Mode&0o002 != 0 {
		return fmt.Errorf("others could tamper with the data folder %s: give it to root with chown, and close it with chmod o-w", dir)
	}
	return nil
}

// Close unlocks the folder. Unless it is Occupied, it also gives up every claim and the run folder.
func (in *Install) Close() error {
	defer in.lock.Close()
	if in.Occupied {
		return nil
	}
	return in.vacate()
}

// Claim returns the index of the name that this install holds already, or else takes the first that is free and usable.
func (in *Install) Claim(names []string, usable func(index int) bool) (int, error) {
	for i, name := range names {
		if Holder(name) == in.ID {
			return i, nil
		}
	}
	for i, name := range names {
		if !usable(i) {
			continue
		}
		if err := os.Symlink(in.ID, claimPath(name)); !errors.Is(err, fs.ErrExist) {
			return i, err
		}
	}
	return 0, errors.New("all are in use")
}

// Holder is the id of the install that has claimed a name, or "".
func Holder(name string) string {
	id, _ := os.Readlink(claimPath(name))
	return id
}

func (in *Install) vacate() error {
	claims, err := filepath.Glob(claimPath("*"))
	for _, claim := range claims {
		if owner, _ := os.Readlink(claim); owner == in.ID {
			err = errors.Join(err, os.Remove(claim))
		}
	}
	return errors.Join(err, os.RemoveAll(in.RunDir))
}

func claimPath(name string) string { return filepath.Join(SharedDir, "claim-"+name) }
