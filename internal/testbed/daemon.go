package testbed

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Daemon is a running server command of the built binary.
type Daemon struct {
	Cmd     *exec.Cmd
	Ready   string // the line that it printed on standard output
	t       testing.TB
	stdout  *os.File
	logPath string
	exited  chan struct{}
}

// StartDaemon runs dea with the arguments until it is ready. It is stopped when the test ends, and its log is shown
// if the test failed.
func StartDaemon(t testing.TB, args ...string) *Daemon {
	t.Helper()
	cmd := exec.Command(Binary(t, "dea"), args...)
	// dea up fills the user's config folder.
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+t.TempDir(), "SUDO_UID=")
	return StartCommand(t, cmd)
}

// StartCommand is StartDaemon for a command that the caller has prepared.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := LaunchCommand(t, cmd)
	Must(t, d.stdout.SetReadDeadline(time.Now().Add(Patience)))
	var err error
	d.Ready, err = bufio.NewReader(d.stdout).ReadString('\n')
	if !strings.HasPrefix(d.Ready, "ready") {
		t.Fatalf("%s printed %q, not ready: %v", cmd.Args, d.Ready, err)
	}
	return d
}

// LaunchCommand is StartCommand, but does not wait for the daemon to be ready.
func LaunchCommand(t testing.TB, cmd *exec.Cmd) *Daemon {
	t.Helper()
	d := &Daemon{Cmd: cmd, t: t, logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(d.logPath)
	Must(t, err)
	defer log.Close()
	stdout, stdoutWriter, err := os.Pipe()
	Must(t, err)
	cmd.Stdout, cmd.Stderr = stdoutWriter, log
	Must(t, cmd.Start())
	stdoutWriter.Close()
	go func() {
		_ = cmd.Wait() // the status is read from ProcessState
		close(d.exited)
	}()
	t.Cleanup(func() {
		defer stdout.Close()
		if t.Failed() {
			t.Logf("log of %s:\n%s", strings.Join(cmd.Args, " "), d.Log())
		}
		d.End(syscall.SIGTERM)
	})
	d.stdout = stdout
	return d
}

// End sends a signal and returns the exit status.
func (d *Daemon) End(signal syscall.Signal) int {
	d.t.Helper()
	_ = d.Cmd.Process.Signal(signal) // it may have exited
	return d.Wait()
}

// Wait returns the exit status.
func (d *Daemon) Wait() int {
	d.t.Helper()
	select {
	case <-d.exited:
	case <-time.After(Patience):
		_ = d.Cmd.Process.Signal(syscall.SIGABRT) // prints its stacks
		<-d.exited
		d.t.Fatalf("%s did not exit:\n%s", d.Cmd.Args, d.Log())
	}
	return d.Cmd.ProcessState.ExitCode()
}

// Log is what it has written to standard error.
func (d *Daemon) Log() string {
	d.t.Helper()
	log, err := os.ReadFile(d.logPath)
	Must(d.t, err)
	return string(log)
}
