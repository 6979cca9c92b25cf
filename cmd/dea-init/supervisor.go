package main

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
)

// supervisor knows the container's processes.
type supervisor struct {
	mu             sync.Mutex
	stdout, stderr *logFile // nil before setUp
	oomScore       *os.File
	running        map[int]*process
	app            *process
	guests         uint64 // how many there have been
	stopping       bool
	awaitingEmpty  []chan struct{}
	spawned        chan struct{} // wakes reapAll
}

type process struct {
	pid     int
	env     []string
	mark    uint64 // a guest's
	logging sync.WaitGroup
	ended   chan struct{} // closed once exit is set
	exit    initproto.Exit
}

func (p *process) exitSoFar() *initproto.Exit {
	select {
	case <-p.ended:
		return &p.exit
	default:
		return nil
	}
}

func newSupervisor() *supervisor {
	s := &supervisor{running: map[int]*process{}, spawned: make(chan struct{}, 1)}
	go s.reapAll()
	return s
}

// reapAll waits in the kernel for as long as there is a child. Once there is none, only spawn can make one.
func (s *supervisor) reapAll() {
	for range s.spawned {
		for !errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
			s.reap()
		}
	}
}

func (s *supervisor) theApp() (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.app == nil {
		return nil, errors.New("no app was started")
	}
	return s.app, nil
}

func (s *supervisor) remark(text string) error {
	s.mu.Lock()
	log := s.stderr
	s.mu.Unlock()
	if log == nil {
		return errors.New("setup must come first")
	}
	line := initproto.RemarkLine(text)
	log.mu.Lock()
	if log.midLine {
		line = "\n" + line
	}
	log.mu.Unlock()
	log.write([]byte(line))
	return nil
}

// reap collects every child that has exited. Orphans become our children too, so having none means that the
// container is empty.
func (s *supervisor) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if errors.Is(err, syscall.ECHILD) {
			for _, waiter := range s.awaitingEmpty {
				close(waiter)
			}
			s.awaitingEmpty = nil
		}
		if pid <= 0 {
			return
		}
		if p := s.running[pid]; p != nil {
			delete(s.running, pid)
			s.finish(p, status)
		}
	}
}

func (s *supervisor) finish(p *process, status syscall.WaitStatus) {
	p.exit = initproto.Exit{Status: status.ExitStatus()}
	if status.Signaled() {
		p.exit = initproto.Exit{Status: 128 + int(status.Signal()), Signal: int(status.Signal())}
	}
	if p.mark != 0 {
		killMarked(p.mark)
		p.exit.WithApp = status.Signal() == syscall.SIGKILL && s.app != nil && s.running[s.app.pid] != s.app
	}
	if p != s.app {
		close(p.ended)
		return
	}
	// During a stop, a shell that dies at once must not cut short the grace of the server beneath it.
	if !s.stopping {
		signalAll(syscall.SIGKILL)
	}
	empty := s.whenEmpty()
	go func() {
		<-empty
		p.logging.Wait() // whoever hears of the exit can read the last line
		releaseSharedMemory()
		close(p.ended)
	}()
}

// whenEmpty needs the lock, and a reap to follow.
func (s *supervisor) whenEmpty() <-chan struct{} {
	empty := make(chan struct{})
	s.awaitingEmpty = append(s.awaitingEmpty, empty)
	return empty
}

func (s *supervisor) stopAll(grace time.Duration) {
	s.mu.Lock()
	s.stopping = true
	empty := s.whenEmpty()
	s.mu.Unlock()
	s.reap()
	if grace > 0 {
		signalAll(syscall.SIGTERM)
		signalAll(syscall.SIGCONT)
	}
	select {
	case <-empty:
	case <-time.After(grace):
		signalAll(syscall.SIGKILL)
		<-empty
	}
}

// signalAll reaches every process of the pid namespace but this one. It fails only if there is none.
func signalAll(sig syscall.Signal) { _ = syscall.Kill(-1, sig) }
