package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
)

// spawn holds the lock throughout, so that reap cannot see the child before it is recorded.
func (s *supervisor) spawn(run *initproto.Run, stdio []int) (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stdout == nil:
		return nil, errors.New("setup must come first")
	case run.App && s.app != nil:
		return nil, errors.New("the container already has its app")
	case len(run.Args) == 0:
		return nil, errors.New("no command")
	}
	if err := limitFDs(run.FDs); err != nil {
		return nil, err
	}
	if run.Env == nil && s.app != nil {
		run.Env = s.app.env
	}
	p := &process{env: run.Env, ended: make(chan struct{})}
	if len(stdio) == 0 {
		stdio = []int{0} // /dev/null
		for _, log := range []*logFile{s.stdout, s.stderr} {
			fd, err := p.pipeTo(log)
			if err != nil {
				return nil, err
			}
			defer syscall.Close(fd)
			stdio = append(stdio, fd)
		}
	}
	syscall.Umask(run.Umask)
	var err error
	s.asChild(run, func() {
		if run.Guest {
			p.mark, err = s.markChildren()
			defer unmarkChildren()
		}
		if err != nil {
			return
		}
		if p.pid, err = forkExec(run.Args, run, stdio); err != nil && len(run.Otherwise) > 0 {
			p.pid, err = forkExec(run.Otherwise, run, stdio)
		}
	})
	if err != nil {
		return nil, err
	}
	s.running[p.pid] = p
	if run.App {
		s.app = p
	}
	select {
	case s.spawned <- struct{}{}:
	default:
	}
	return p, nil
}

// pipeTo returns the writing end of a pipe that is copied to the log until its last writer closes it.
func (p *process) pipeTo(log *logFile) (int, error) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return 0, err
	}
	if err := syscall.SetNonblock(ends[0], true); err != nil {
		closeAll(ends[:])
		return 0, err
	}
	p.logging.Go(func() {
		pipe := os.NewFile(uintptr(ends[0]), log.name)
		defer pipe.Close()
		log.copyFrom(pipe)
	})
	return ends[1], nil
}

func forkExec(args []string, run *initproto.Run, stdio []int) (int, error) {
	attr := &syscall.ProcAttr{Dir: run.Dir, Env: run.Env, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: run.Terminal}}
	for _, fd := range stdio {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	path, err := lookPath(args[0], run)
	if err != nil {
		return 0, err
	}
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, fmt.Errorf("run %s in %s: %w", path, run.Dir, err)
	}
	return pid, nil
}

// lookPath searches the child's PATH from the child's folder, as its shell would.
func lookPath(name string, run *initproto.Run) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var path string
	if i := slices.IndexFunc(run.Env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }); i >= 0 {
		path = run.Env[i][len("PATH="):]
	}
	for _, dir := range filepath.SplitList(path) {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(run.Dir, dir)
		}
		candidate := filepath.Join(dir, name)
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() && unix.Access(candidate, unix.X_OK) == nil {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("%s: command not found", name)
}
