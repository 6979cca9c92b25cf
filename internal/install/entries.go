package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// A data folder may hold others' files too. These are the names that dea makes in it.
const workName, lockName = "dea-node", "lock"

var (
	// stateNames are made only in a folder that has been opened.
	stateNames = []string{"nats", "nats-replica", "cluster.json", "secrets.json", "client.json"}
	// stackNames may come before that, and their folder is where an operator may well keep tarballs.
	stackNames = []string{"stacks/names", "stacks/configured.json", "stacks/trees"}
)

func (in *Install) holds(name string) bool {
	_, err := os.Lstat(filepath.Join(in.Dir, name))
	return err == nil
}

func (in *Install) wasOpened() bool { return in.holds(workName) || in.holds(lockName) }

// HasData says whether Delete would find anything.
func (in *Install) HasData() bool {
	return in.holds(workName) || slices.ContainsFunc(stackNames, in.holds)
}

// checkNames refuses a new data folder in which dea would overwrite or delete what somebody else has made.
func (in *Install) checkNames() error {
	if i := slices.IndexFunc(stateNames, in.holds); i >= 0 && !in.wasOpened() {
		return fmt.Errorf("%s is not a data folder yet, and has a %s that dea would take for its own: choose an empty folder, or move that away", in.Dir, stateNames[i])
	}
	return nil
}

// Delete removes all that is dea's from an open folder, and the folder if that empties it. It names what is left.
func (in *Install) Delete() (others []string, err error) {
	// What marks the folder as ours goes last, so that a removal which was cut short can be run again.
	for _, name := range slices.Concat(stateNames, stackNames, []string{workName, lockName}) {
		if err := os.RemoveAll(filepath.Join(in.Dir, name)); err != nil {
			return nil, err
		}
	}
	_ = unix.Rmdir(filepath.Join(in.Dir, "stacks")) // it stays if it holds more
	entries, err := os.ReadDir(in.Dir)
	for _, entry := range entries {
		others = append(others, entry.Name())
	}
	_ = unix.Rmdir(in.Dir) // so does this, and a mount point
	return others, err
}
