package main

import (
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A guest's processes are told from the app's by their limit on file locks. Linux no longer enforces it, and a child
// inherits it even when it leaves its session and its parent, as a daemon does.
const markLimit = unix.RLIMIT_LOCKS

// markChildren gives the children to come a mark that no earlier guest had. It needs the lock.
func (s *supervisor) markChildren() (mark uint64, err error) {
	s.guests++
	return lowerMarkLimit(s.guests)
}

func unmarkChildren() { _, _ = lowerMarkLimit(0) } // a soft limit can always go back to the hard one

func lowerMarkLimit(by uint64) (uint64, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(markLimit, &limit); err != nil {
		return 0, err
	}
	limit.Cur = limit.Max - by
	return limit.Cur, unix.Setrlimit(markLimit, &limit)
}

// killMarked looks again until it finds none that is new, since one may have forked meanwhile. It needs the lock,
// which keeps the orphans' pids from being reused.
func killMarked(mark uint64) {
	killed := map[int]bool{}
	for before := -1; before < len(killed); {
		before = len(killed)
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			var limit unix.Rlimit
			if pid, err := strconv.Atoi(entry.Name()); err == nil && unix.Prlimit(pid, markLimit, nil, &limit) == nil && limit.Cur == mark {
				killed[pid] = true
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just exited
			}
		}
	}
}

// signalApp reaches the main process alone: a server passes on what its workers should get.
func (s *supervisor) signalApp(sig int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.app == nil || s.running[s.app.pid] != s.app {
		return errors.New("the app is not running")
	}
	return syscall.Kill(s.app.pid, syscall.Signal(sig))
}

// signalGroup reaches a process's group, as a terminal would, unless it is the app.
func (s *supervisor) signalGroup(p *process, sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p != s.app && s.running[p.pid] == p {
		_ = syscall.Kill(-p.pid, sig) // it may have just exited
	}
}
