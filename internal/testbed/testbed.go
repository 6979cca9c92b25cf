// Package testbed gives tests and benchmarks a machine of their own, real NATS and the built binaries.
package testbed

import (
	"bytes"
	"flag"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const insideVariable = "DEA_TEST_INSIDE"

// The shell stays as pid 1, to reap the orphans of an agent that a test kills.
const bootScript = `set -e
mount -t tmpfs -o mode=755 run /run
ip link set lo up
"$@"
exit`

// Isolated runs a test's body in a process with network, mount and pid namespaces of its own: loopback is its only
// interface, /run is empty, and every process that it leaves is killed. Code before the call runs twice.
func Isolated(t *testing.T, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		body(t)
		return
	}
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root: run it with make test")
	}
	self, err := os.Executable()
	Must(t, err)
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	cmd := exec.Command("unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", bootScript, "sh",
		self, "-test.v", "-test.run="+strings.Join(levels, "/"))
	if deadline, ok := t.Deadline(); ok {
		// The inner process times out first, so that the stacks that are printed are the useful ones.
		cmd.Args = append(cmd.Args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			cmd.Args = append(cmd.Args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")):
		t.Fatalf("the isolated test did not run:\n%s", output)
	case testing.Verbose():
		t.Logf("\n%s", output)
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Patience is how long a test waits for something that should happen. It is long because test machines are busy.
const Patience = 60 * time.Second

// Eventually polls until check returns nil, and ends the test with the last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// Logger writes to the test's output.
func Logger(t testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}
