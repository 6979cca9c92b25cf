package stager

import _ "embed"

// The shell text that the stager runs in a container. It is constant: what users wrote goes in arguments.
var (
	//go:embed shell/git.sh
	gitScript string
	//go:embed shell/run.sh
	runScript string
	//go:embed shell/supplied.sh
	suppliedScript string
	//go:embed shell/supplied-build.sh
	suppliedBuildScript string
	//go:embed shell/supplied-start.sh
	suppliedStartScript string
)

func bash(script string, args ...string) []string {
	return append([]string{"bash", "-c", script, "bash"}, args...)
}
