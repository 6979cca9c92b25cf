// Package runcinit takes over when libcontainer runs this binary again to set a container up. It is a package of its
// own, with no import that libcontainer lacks, because Go initialises a package as soon as its imports are done: a
// container is then spared the initialisers of net/http and of all that builds on it.
package runcinit

import (
	"os"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // joins the namespaces before Go's runtime starts
)

func init() {
	if len(os.Args) == 2 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		libcontainer.Init()
	}
}
