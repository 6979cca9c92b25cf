package container

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const killPatience = time.Minute

var errSurvives = errors.New("its processes survive SIGKILL")

// killInit returns once dea-init has ended. The kernel kills the rest with it.
func (c *Container) killInit() error {
	if c.child == nil {
		return c.killAdoptedInit()
	}
	// c.runc would take it for dead, and send nothing, whenever /proc cannot be read, as when descriptors have run out.
	_ = c.child.Signal(unix.SIGKILL) // fails only if it has ended
	reaped := make(chan struct{})
	go func() {
		_, _ = c.child.Wait() // the status is always "killed"
		close(reaped)
	}()
	select {
	case <-reaped:
		return nil
	case <-time.After(killPatience):
		return errSurvives
	}
}

// killAdoptedInit waits on a pidfd, since the process is not our child.
func (c *Container) killAdoptedInit() error {
	pidfd, openErr := unix.PidfdOpen(c.Handle().Pid, 0)
	if openErr == nil {
		defer unix.Close(pidfd)
	}
	if c.runc.Signal(unix.SIGKILL) != nil || openErr != nil {
		return nil // already dead; if not, Destroy fails
	}
	for {
		switch ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(killPatience.Milliseconds())); {
		case errors.Is(err, unix.EINTR):
		case err == nil && ready == 0:
			return errSurvives
		default:
			return err
		}
	}
}
