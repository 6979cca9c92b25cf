package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Repo is the root of the source tree.
func Repo() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

var builds sync.Map // a command's name to its func() error

// Binary is the path of a built command, such as "dea". make test names the folder; a bare go test builds it.
func Binary(t testing.TB, name string) string {
	t.Helper()
	if dir := os.Getenv("DEA_TEST_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	if name == "dea" { // it needs the others beside it
		Binary(t, "dea-init")
		Binary(t, "dea-static")
	}
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error { return buildCommand(name) }))
	Must(t, build.(func() error)())
	return filepath.Join(Repo(), "bin", name)
}

func buildCommand(name string) error {
	// Test processes take turns, so that none runs a binary that another is writing.
	lock, err := os.Open(filepath.Join(Repo(), "cmd"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", "bin/", "./cmd/"+name)
	cmd.Dir = Repo()
	if name != "dea" { // it runs inside containers, on any stack
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	return nil
}
