package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
)

// setUp shuts the app out of this process and puts every process to come under the filter.
func (s *supervisor) setUp(setup *initproto.Setup, fds []int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stdout != nil || len(fds) != 1 || len(setup.Seccomp) == 0 {
		return errors.New("setup comes once, with a filter and the log folder")
	}
	var err error
	// Once this process is hidden, it cannot open its own files in /proc.
	if s.oomScore, err = os.OpenFile("/proc/self/oom_score_adj", os.O_WRONLY, 0); err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("hide pid 1: %w", err)
	}
	program := unix.SockFprog{
		Len:    uint16(len(setup.Seccomp) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(&setup.Seccomp[0])),
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("load the seccomp filter: %w", errno)
	}
	dir, err := unix.FcntlInt(uintptr(fds[0]), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	stdout, stderr := &logFile{dir: dir, name: initproto.StdoutLog}, &logFile{dir: dir, name: initproto.StderrLog}
	if err := errors.Join(stdout.open(), stderr.open()); err != nil {
		return err
	}
	s.stdout, s.stderr = stdout, stderr
	return nil
}

// minFDs is what this process needs itself: a child can only inherit its limit.
const minFDs = 32

func limitFDs(fds int) error {
	limit := uint64(max(fds, minFDs))
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		return fmt.Errorf("the limit of %d descriptors is above the agent's own: %w", fds, err)
	}
	return nil
}

// asChild runs fork with the settings that a child must inherit: it is to meet the process and memory limits before
// this process does, so that its exit status and last lines survive. Set afterwards, they would come too late for a
// child that forks at once. The cgroup enforces both limits anyway, so an app that undoes these hurts only itself.
func (s *supervisor) asChild(run *initproto.Run, fork func()) {
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil && unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: uint64(run.Processes), Max: own.Max}) == nil {
		defer unix.Setrlimit(unix.RLIMIT_NPROC, &own) //nolint:errcheck // the hard limit is unchanged
	}
	score := "500"
	if run.Guest {
		score = "1000"
	}
	if _, err := s.oomScore.WriteAt([]byte(score), 0); err == nil {
		defer s.oomScore.WriteAt([]byte("0"), 0) //nolint:errcheck // at worst we are as likely a victim as the app
	}
	fork()
}

// releaseSharedMemory frees what would hold memory for as long as a crashed container is kept.
func releaseSharedMemory() {
	_ = filepath.WalkDir("/dev/shm", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // the top one is not ours to change, and need not be
		}
		return nil
	})
	entries, _ := os.ReadDir("/dev/shm")
	for _, entry := range entries {
		_ = os.RemoveAll("/dev/shm/" + entry.Name())
	}
}
