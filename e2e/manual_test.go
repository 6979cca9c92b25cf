package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"dea/internal/testbed"
)

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	testbed.Must(t, err)
	return string(text)
}

// In a console block, a line after $ is typed, and the lines beneath it are printed, with ... for any text.
func TestGettingStartedWorksAsWritten(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		home := testbed.Folder(t, map[string]string{"bin/sudo": "#!/bin/sh\nexec \"$@\"\n"})
		// The page uses the default data folder, so this machine's is hidden, with the setting that could name another.
		testbed.Shell(t, `"$1/scripts/install" install "$2" "$3"; mkdir "$3/lib-of-var"; mount --bind "$3/lib-of-var" /var/lib; mount -t tmpfs none /etc/default`,
			testbed.Repo(), filepath.Dir(testbed.Binary(t, "dea")), home)
		var up *testbed.Daemon
		typed := 0
		page := readPage(t, filepath.Join(testbed.Repo(), "docs", "getting-started.md"))
		for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(page, -1) {
			for _, step := range strings.Split(block[1], "\n$ ")[1:] {
				lines := strings.Split(step, "\n")
				cmd := exec.Command("bash", "-c", "exec "+lines[0])
				cmd.Dir, cmd.Env = testbed.Repo(), []string{"HOME=" + home, "PATH=" + home + "/bin:/usr/sbin:/usr/bin"}
				if strings.HasPrefix(lines[0], "sudo dea clean") {
					wantEqual(t, "the status after Ctrl-C", up.End(syscall.SIGINT), 0)
				}
				var outcome testbed.Outcome
				if lines[0] == "sudo dea up" {
					up = testbed.StartCommand(t, cmd)
					outcome.Stdout = up.Ready
				} else if outcome = testbed.Finish(t, cmd); outcome.Status != 0 {
					t.Fatalf("%s gave %+v", lines[0], outcome)
				}
				for _, line := range lines[1:] {
					if !regexp.MustCompile("(?m)^" + strings.ReplaceAll(regexp.QuoteMeta(line), `\.\.\.`, ".*") + "$").MatchString(outcome.Stdout) {
						t.Errorf("%s does not print %q, but:\n%s", lines[0], line, outcome.Stdout)
					}
				}
				typed++
			}
		}
		wantEqual(t, "commands typed", typed, strings.Count(page, "\n$ "))
		wantEqual(t, "what is left", testbed.Shell(t, `find /var/lib "$1/.config" -mindepth 1`, home), "")
	})
}
