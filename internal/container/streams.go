package container

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// streams joins a process to readers and writers of ours, always through pipes: no file of the host's goes in.
type streams struct {
	theirs  []int
	ours    []*os.File
	copying errgroup.Group
}

// lastOutput is how long a process's children have to finish writing after it has exited.
const lastOutput = 250 * time.Millisecond

func openStreams(p Process, owner int) (s *streams, err error) {
	s = &streams{}
	if p.Stdin == nil && p.Stdout == nil && p.Stderr == nil {
		return s, nil
	}
	defer func() {
		if err != nil {
			s.closeTheirs()
			err = errors.Join(err, s.finish())
		}
	}()
	input, err := s.pipe(0, owner)
	if err != nil {
		return s, err
	}
	s.copying.Go(func() error {
		defer input.Close()
		_, err := io.Copy(input, cmp.Or[io.Reader](p.Stdin, strings.NewReader("")))
		if errors.Is(err, unix.EPIPE) || errors.Is(err, os.ErrDeadlineExceeded) {
			return nil // a process need not read its input
		}
		return err
	})
	for i, writer := range []io.Writer{p.Stdout, p.Stderr} {
		if i == 1 && p.Stderr == p.Stdout { // one pipe keeps the order
			fd, err := unix.FcntlInt(uintptr(s.theirs[1]), unix.F_DUPFD_CLOEXEC, 0)
			if err == nil {
				s.theirs = append(s.theirs, fd)
			}
			return s, err
		}
		output, err := s.pipe(1, owner)
		if err != nil {
			return s, err
		}
		s.copying.Go(func() error { return copyOutput(cmp.Or(writer, io.Discard), output) })
	}
	return s, nil
}

// pipe returns our end. The process owns the pipe, or it could not open /dev/stdout.
func (s *streams) pipe(theirEnd, owner int) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	err := errors.Join(unix.Fchown(ends[theirEnd], owner, owner), unix.SetNonblock(ends[1-theirEnd], true))
	ours := os.NewFile(uintptr(ends[1-theirEnd]), "pipe")
	s.theirs, s.ours = append(s.theirs, ends[theirEnd]), append(s.ours, ours)
	return ours, err
}

func copyOutput(writer io.Writer, pipe *os.File) error {
	defer pipe.Close()
	_, err := io.Copy(writer, pipe)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	// The wait for more is over, but what is in the pipe already must not be lost to a slow writer.
	raw, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	var waiting int
	if controlErr := raw.Control(func(fd uintptr) { waiting, err = unix.IoctlGetInt(int(fd), unix.TIOCINQ) }); errors.Join(controlErr, err) != nil {
		return errors.Join(controlErr, err)
	}
	// A child could read the pipe empty under us, so this wait has its limit too.
	rest := make([]byte, waiting)
	_ = pipe.SetReadDeadline(time.Now().Add(lastOutput))
	n, _ := io.ReadFull(pipe, rest)
	_, err = writer.Write(rest[:n])
	return err
}

func (s *streams) closeTheirs() {
	for _, fd := range s.theirs {
		unix.Close(fd)
	}
}

func (s *streams) finish() error {
	for _, pipe := range s.ours {
		_ = pipe.SetDeadline(time.Now().Add(lastOutput)) // fails if its copy has closed it
	}
	err := s.copying.Wait()
	for _, pipe := range s.ours {
		pipe.Close()
	}
	return err
}
