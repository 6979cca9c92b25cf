package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
	"dea/internal/protocol"
)

// Guest is a user's command beside the app. When it exits, or we hang up or die, all that it started is killed.
type Guest struct {
	Stdin          io.WriteCloser
	Stdout, Stderr io.Reader // with a terminal, Stderr is nil

	conn     *initproto.Conn
	ours     []*os.File
	terminal *os.File
}

// Admit starts a guest, on a terminal if a size is given. The process's own streams are not used. Close must follow.
func (c *Container) Admit(ctx context.Context, p Process, size *protocol.Size) (*Guest, error) {
	g, s := &Guest{}, &streams{}
	request := c.runRequest(p, false)
	request.Run.Guest, request.Run.Terminal = true, size != nil
	var err error
	if size != nil {
		err = g.openTerminal(c, s, *size)
	} else {
		err = g.openPipes(c, s)
	}
	if g.ours = s.ours; err == nil {
		g.conn, _, err = c.request(ctx, request, s.theirs...)
	}
	s.closeTheirs()
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Guest) openPipes(c *Container, s *streams) error {
	var failures [3]error
	g.Stdin, failures[0] = s.pipe(0, c.Owner())
	g.Stdout, failures[1] = s.pipe(1, c.Owner())
	g.Stderr, failures[2] = s.pipe(1, c.Owner())
	return errors.Join(failures[:]...)
}

// openTerminal takes one of the container's own, so that it has a name there. The app cannot change what /dev holds.
func (g *Guest) openTerminal(c *Container, s *streams, size protocol.Size) error {
	master, err := unix.Open(c.procPath("root/dev/pts/ptmx"), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("the container has no terminal left; close one, or pass -T")
	} else if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	g.terminal = os.NewFile(uintptr(master), "terminal")
	g.Stdin, g.Stdout, s.ours = terminalEnd{g.terminal}, terminalEnd{g.terminal}, []*os.File{g.terminal}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return fmt.Errorf("unlock a terminal: %w", err)
	}
	for range 3 {
		peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return fmt.Errorf("open a terminal's other end: %w", errno)
		}
		s.theirs = append(s.theirs, int(peer))
	}
	// Without IUTF8, a backspace would take back one byte of a character.
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return fmt.Errorf("read a terminal's modes: %w", err)
	}
	modes.Iflag |= unix.IUTF8
	return errors.Join(unix.IoctlSetTermios(master, unix.TCSETS, modes), unix.Fchown(s.theirs[0], c.Owner(), c.Owner()), g.Resize(size))
}

// terminalEnd behaves as a pipe's ends do.
type terminalEnd struct{ master *os.File }

func (t terminalEnd) Write(data []byte) (int, error) { return t.master.Write(data) }

// Close types Ctrl-D, since closing the file would lose the output.
func (t terminalEnd) Close() error {
	_, err := t.master.Write([]byte{4})
	return err
}

func (t terminalEnd) Read(buffer []byte) (int, error) {
	n, err := t.master.Read(buffer)
	if errors.Is(err, unix.EIO) { // no process has it open any more
		err = io.EOF
	}
	return n, err
}

// Resize does nothing without a terminal.
func (g *Guest) Resize(size protocol.Size) error {
	if g.terminal == nil {
		return nil
	}
	raw, err := g.terminal.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
	return errors.Join(controlErr, err)
}

// Signal reaches the guest's process group.
func (g *Guest) Signal(number int) error { return g.conn.Request(initproto.Request{Signal: number}) }

// Wait returns when the guest has exited, and ending the context kills it. Output may still be waiting to be read.
func (g *Guest) Wait(ctx context.Context) (*Exit, error) { return readReply(ctx, g.conn) }

// Close kills the guest, and ends any read or write.
func (g *Guest) Close() {
	if g.conn != nil {
		g.conn.Close()
	}
	for _, file := range g.ours {
		file.Close()
	}
}

// SignalApp reaches the app's main process.
func (c *Container) SignalApp(ctx context.Context, number int) error {
	return c.ask(ctx, initproto.Request{Signal: number})
}
