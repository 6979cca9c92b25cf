package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// By default a disk is full when less than a tenth is free, and also less than these: a large one still has room then.
const (
	ampleMB     = 1024
	ampleInodes = 10_000
)

func (w *Watch) checkWrites() string {
	return cmp.Or(checkWrite(w.config.DataDir), checkWrite(w.config.RunDir))
}

func checkRoom(dir string, leastMB int) string {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return fmt.Sprintf("the disk of %s cannot be measured: %s", dir, err)
	}
	leastMB = cmp.Or(leastMB, min(megabytes(disk.Blocks, &disk)/10, ampleMB))
	switch {
	case megabytes(disk.Bavail, &disk) < leastMB:
		return fmt.Sprintf("the disk of %s has less than %d MB free", dir, leastMB)
	case disk.Ffree < min(disk.Files/10, ampleInodes):
		return fmt.Sprintf("the disk of %s is running out of inodes", dir)
	}
	return ""
}

func checkWrite(dir string) string {
	path := filepath.Join(dir, "disk-check")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	if err == nil {
		_, err = file.WriteString("ok\n")
		err = cmp.Or(err, file.Close(), os.Remove(path))
	}
	if err != nil {
		return fmt.Sprintf("%s takes no writes: %s", dir, errors.Unwrap(err))
	}
	return ""
}

// runScript follows YARN: a line that begins with ERROR is a fault, and a failing status alone is not, so that a
// mistake in a script which every node shares cannot empty the cluster of room.
func (w *Watch) runScript(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, w.config.Timeout)
	defer cancel()
	var found errorLine
	cmd := exec.CommandContext(ctx, w.config.Script)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &found, &found, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := cmd.Start(); err != nil {
		return "the health script cannot be run: " + err.Error()
	}
	err := cmd.Wait()
	_, _ = io.WriteString(&found, "\n") // ends a last line that has no end
	switch {
	case found.first != "":
		return "the health script says: " + found.first
	case ctx.Err() != nil:
		return fmt.Sprintf("the health script did not end within %s", w.config.Timeout)
	case err != nil:
		w.config.Log.Warn("the health script failed, but printed no line that begins with ERROR", "error", err)
	}
	return ""
}

// errorLine keeps the start of the first line that begins with ERROR, however much is written.
type errorLine struct {
	line  []byte
	first string
}

const maxLineBytes = 200 // it rides in every heartbeat

func (e *errorLine) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		e.line = append(e.line, part[:min(len(part), maxLineBytes-len(e.line))]...)
		if !bytes.HasSuffix(part, []byte("\n")) {
			continue
		}
		if e.first == "" && bytes.HasPrefix(e.line, []byte("ERROR")) {
			e.first = strings.ToValidUTF8(strings.TrimSpace(string(e.line)), "")
		}
		e.line = e.line[:0]
	}
	return len(data), nil
}
