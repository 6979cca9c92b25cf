// Package stack owns the root filesystems that containers run on: the host's /usr with a made-up /etc, and those
// unpacked from tarballs and OCI images, all under "stacks" in the data folder.
//
// A Store is safe for concurrent use, also beside other processes that change the same folder. A stack's files never
// change once it is handed out: a new version is a new tree, and an old tree is deleted only when no container has it
// mounted. A crash leaves at most an unnamed tree, which the next sweep deletes.
package stack

import (
	"errors"
	"fmt"
	"regexp"
)

const (
	// Host names the default stack.
	Host = "host"
	// UserID is the uid and gid of vcap, the user that apps and buildpacks run as.
	UserID = 2000
)

// ErrUnknown means that this node has no stack of that name.
var ErrUnknown = errors.New("no such stack")

// Stack is a root filesystem. It is shared, so never change one. Its etc holds passwd and group with vcap, and plain
// files hosts and resolv.conf to be mounted over.
type Stack struct {
	Name string
	// Tree is equal for stacks with the same Dirs, Links and Masked, such as two names for the host stack.
	// A container that was made for one serves the other.
	Tree     string
	Dirs     map[string]string // top-level name to host folder, bound read-only; never proc, sys, dev, tmp, home, app or run
	Links    map[string]string // top-level symlinks, such as "bin" to "usr/bin"
	Masked   []string          // folders to hide, as absolute paths in the container; each exists
	Env      []string          // PATH, LANG and an image's ENV
	Platform string            // distribution, release and architecture: a droplet runs only where this is equal

	HerokuStack, CFStack string // the STACK and CF_STACK that buildpacks see
}

// Spec is a stack as dea.yml names it.
type Spec struct {
	Name                 string
	PackagePath          string // a root filesystem or an image, as a tarball or a folder; with none, the name is another one for the host stack
	HerokuStack, CFStack string // empty means what suits the stack's distribution
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// CheckName refuses what cannot name a stack.
func CheckName(name string) error {
	if len(name) > 63 || !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot name a stack: use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}
