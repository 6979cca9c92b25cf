package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"dea/internal/testbed"
)

func TestOthersFilesInADataFolderAreLeftAlone(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dea := func(args ...string) testbed.Outcome {
			return testbed.Finish(t, exec.Command(testbed.Binary(t, "dea"), args...))
		}
		files := func(dir string) string { return testbed.Shell(t, `find "$1" -type f -printf '%P '`, dir) }
		for _, name := range []string{"secrets.json", "client.json", "nats/server.conf"} {
			dir := testbed.Folder(t, map[string]string{name: "theirs"})
			wantRefusal(t, dea("up", "--data", dir), 1, "would take for its own")
			wantRefusal(t, dea("restore", "-", "--data", dir), 1, "would take for its own")
			wantEqual(t, "the status of cleaning", dea("clean", "--delete-data", "--data", dir).Status, 0)
			wantEqual(t, "what is left", files(dir), name)
		}

		// No platform has run here, but a stack was added.
		dir := testbed.Folder(t, map[string]string{"stacks/trees/1/root/sh": "", "stacks/names/base": "", "stacks/base.tar.gz": "theirs"})
		wantEqual(t, "the status of cleaning", dea("clean", "--delete-data", "--data", dir).Status, 0)
		wantEqual(t, "what is left", files(dir), "stacks/base.tar.gz")
	})
}

func TestCommandsFindTheDataFolderThatIsMeant(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		units := testbed.Folder(t, map[string]string{"dea-node/agent.json": ""})
		settings := testbed.Folder(t, map[string]string{"dea": "DEA_DATA=" + units + "\n"})
		testbed.Shell(t, `mount --bind "$1" /etc/default; mount -t tmpfs none /var/lib`, settings)
		clean := func(env ...string) testbed.Outcome {
			cmd := exec.Command(testbed.Binary(t, "dea"), "clean", "--delete-data")
			cmd.Env = append(env, "HOME="+t.TempDir())
			return testbed.Finish(t, cmd)
		}

		// The first run has deleted that platform's folder, and a second must not turn to another.
		wantRefusal(t, clean("DEA_CONFIG="+filepath.Join(t.TempDir(), "client.json")), 2, "--data")
		testbed.Shell(t, `test -e "$1/dea-node/agent.json"`, units)

		wantEqual(t, "the status of cleaning", clean().Status, 0)
		testbed.Shell(t, `test ! -e "$1"`, units)
	})
}
