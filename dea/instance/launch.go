package instance

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"dea/internal/appenv"
	"dea/internal/container"
	"dea/internal/droplet"
)

const bash = "/bin/bash"

// The launchers take the command and the operator's post_setup_hook as arguments, so neither is pasted into shell
// text. Profile scripts read unset variables and return early: there is no set -e or -u.
const (
	takeArguments = `readonly __command=$1 __post_setup=$2; set --; `
	becomeApp     = `exec /bin/bash -c "$__command"`

	diegoProfile = `
for __script in ../profile.d/* .profile.d/* .profile; do [ -f "$__script" ] && . "` + container.AppDir + `/$__script"; done
`
	diegoLauncher = takeArguments + diegoProfile + `eval "$__post_setup"
` + becomeApp

	profile2017 = `
unset GEM_PATH
for __script in app/.profile.d/*.sh; do [ -r "$__script" ] && . "` + container.HomeDir + `/$__script"; done
`
	launcher2017 = takeArguments + profile2017 + `eval "$__post_setup"
echo $$ >>` + container.HomeDir + `/run.pid
cd ` + container.AppDir + ` && ` + becomeApp
)

// plainCommand is words that a shell would pass on untouched, the first of which is no assignment.
var plainCommand = regexp.MustCompile(`^[\w./+-]+( +[\w./+=:,@%-]+)*$`)

func (in *Instance) appProcess() (container.Process, error) {
	process := container.Process{Env: in.env, Dir: container.HomeDir, Private: true}
	command := cmp.Or(in.order.Command, in.droplet.StartCommand)
	postSetup := in.node.Scripts.PostSetup
	switch {
	case command == "" && in.droplet.Layout == droplet.Layout2013:
		process.Args = []string{bash, "-c", `exec ./startup -p "$1"`, "startup", fmt.Sprint(in.box.Handle().Port)}
	case strings.TrimSpace(command) == "":
		return process, errNoCommand
	case in.droplet.Layout != droplet.LayoutDiego:
		process.Args = []string{bash, "-c", launcher2017, "launcher", command, postSetup}
	case postSetup != "" || hasProfile(in.box.Home()):
		process.Dir, process.Args = container.AppDir, []string{bash, "-c", diegoLauncher, "launcher", command, postSetup}
	default:
		process.Dir, process.Args = container.AppDir, []string{bash, "-c", command}
		// Starting bash takes as long as all the rest of a start. It is still there for a builtin, or to word an error.
		if plainCommand.MatchString(command) && appenv.LookUp(in.env, "BASH_ENV") == "" {
			process.Args, process.Otherwise = strings.Fields(command), process.Args
		}
	}
	return process, nil
}

// hasProfile errs towards yes: only the container can follow a link that leaves its home.
func hasProfile(home *os.Root) bool {
	for _, name := range []string{"app/.profile", "app/.profile.d"} {
		if _, err := home.Lstat(name); !os.IsNotExist(err) {
			return true
		}
	}
	dir, err := home.OpenFile("profile.d", os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return !os.IsNotExist(err)
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) > 0
}
