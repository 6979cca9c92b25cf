// Command dea-init is pid 1 of every container. It spawns every process, so that all are under its seccomp filter,
// reaps them, writes the app's logs and keeps its exit status. It needs no agent to go on doing so.
package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"dea/internal/initproto"
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "dea-init runs inside dea's containers. Keep it beside the dea command.")
		os.Exit(2)
	}
	dropSignals()
	if err := serve(newSupervisor()); err != nil {
		fmt.Fprintln(os.Stderr, "dea-init:", err)
		os.Exit(1)
	}
}

func serve(s *supervisor) error {
	syscall.CloseOnExec(initproto.ListenerFD)
	if err := syscall.SetNonblock(initproto.ListenerFD, true); err != nil {
		return err
	}
	listener, err := os.NewFile(initproto.ListenerFD, "listener").SyscallConn()
	if err != nil {
		return err
	}
	return listener.Read(func(fd uintptr) bool {
		for {
			conn, _, err := syscall.Accept4(int(fd), syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK)
			if err != nil {
				return false
			}
			go answer(s, initproto.NewConn(conn))
		}
	})
}

// answer ignores a reply that cannot be written: its agent has gone, and the next one will ask again.
func answer(s *supervisor, conn *initproto.Conn) {
	defer conn.Close()
	request, fds, err := conn.ReadRequest()
	var started *process
	switch {
	case err != nil:
	case request.Setup != nil:
		err = s.setUp(request.Setup, fds)
	case request.Run != nil:
		started, err = s.spawn(request.Run, fds)
	case request.Watch:
		started, err = s.theApp()
	case request.Stop != nil:
		s.stopAll(request.Stop.Grace)
	case request.Remark != "":
		err = s.remark(request.Remark)
	case request.Signal != 0:
		err = s.signalApp(request.Signal)
	default:
		err = errors.New("unknown request")
	}
	closeAll(fds)
	if started == nil {
		_ = conn.Reply(nil, err)
		return
	}
	_ = conn.Reply(started.exitSoFar(), nil)

	hungUp := make(chan struct{})
	go func() {
		for sig, err := conn.ReadSignal(); err == nil; sig, err = conn.ReadSignal() {
			s.signalGroup(started, syscall.Signal(sig))
		}
		close(hungUp)
	}()
	select {
	case <-started.ended:
		_ = conn.Reply(&started.exit, nil)
	case <-hungUp:
		s.signalGroup(started, syscall.SIGKILL)
	}
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = syscall.Close(fd)
	}
}
