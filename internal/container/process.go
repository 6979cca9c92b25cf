package container

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
)

// Process is a command, run as vcap.
type Process struct {
	Args      []string // the first is looked up in Env's PATH
	Otherwise []string // run instead, if Args cannot be
	Env       []string // nil means the app's
	Dir       string
	Private   bool // umask 077, not 022
	// With none of the three set, the output goes to the container's logs.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exit is how a process ended.
type Exit = initproto.Exit

// ErrGone means that the container was killed as a whole.
var ErrGone = initproto.ErrGone

func (c *Container) runRequest(p Process, app bool) initproto.Request {
	limits := c.Handle().Limits
	run := &initproto.Run{
		Args: p.Args, Otherwise: p.Otherwise, Env: p.Env, Dir: p.Dir, Umask: 0o022,
		FDs: limits.FDs, Processes: limits.Processes, App: app,
	}
	if p.Private {
		run.Umask = 0o077
	}
	return initproto.Request{Run: run}
}

// Run returns when the process exits, even if a child of its still holds its output. Ending the context kills its
// process group.
func (c *Container) Run(ctx context.Context, p Process) (Exit, error) {
	streams, err := openStreams(p, c.Owner())
	if err != nil {
		return Exit{}, err
	}
	conn, _, err := c.request(ctx, c.runRequest(p, false), streams.theirs...)
	streams.closeTheirs()
	var exit *Exit
	if err == nil {
		exit, err = readReply(ctx, conn)
		conn.Close()
	}
	if err := errors.Join(err, streams.finish()); err != nil {
		return Exit{}, err
	}
	return *exit, nil
}

// App is the container's main process.
type App struct {
	conn *initproto.Conn
	done chan struct{}
	exit *Exit
}

// Done is closed once the app and all its processes have ended, and their output is in the logs.
func (a *App) Done() <-chan struct{} { return a.done }

// Exit is nil until Done, and also then if the container was killed as a whole.
func (a *App) Exit() *Exit {
	select {
	case <-a.done:
		return a.exit
	default:
		return nil
	}
}

// Forget stops watching the app, which runs on.
func (a *App) Forget() {
	a.conn.Close()
	<-a.done
}

// Launch starts the container's one app. It outlives the context, and us.
func (c *Container) Launch(ctx context.Context, p Process) (*App, error) {
	conn, _, err := c.request(ctx, c.runRequest(p, true))
	if err != nil {
		return nil, err
	}
	app := &App{conn: conn, done: make(chan struct{})}
	go app.await()
	return app, nil
}

// await reads until the exit, or the end of the container.
func (a *App) await() {
	defer close(a.done)
	defer a.conn.Close()
	for err := error(nil); a.exit == nil && err == nil; {
		a.exit, err = a.conn.ReadReply()
	}
}

// Rejoin finds the app of an adopted container. If it ended meanwhile, it is Done already. A dea-init that has not
// answered when the context ends is only slow: its app is taken to be running, and is watched all the same.
func (c *Container) Rejoin(ctx context.Context) (*App, error) {
	conn, err := initproto.Dial(c.socket())
	if err != nil {
		return nil, err
	}
	if err := conn.Request(initproto.Request{Watch: true}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	app, running := &App{conn: conn, done: make(chan struct{})}, make(chan struct{})
	go func() {
		var err error
		if app.exit, err = conn.ReadReply(); app.exit == nil && err == nil {
			close(running)
		}
		app.await()
	}()
	select {
	case <-running:
	case <-app.done:
	case <-ctx.Done():
	}
	return app, nil
}

// Stop sends SIGTERM to every process and SIGKILL after the grace, and returns when none is left.
func (c *Container) Stop(ctx context.Context, grace time.Duration) error {
	return c.ask(ctx, initproto.Request{Stop: &initproto.Stop{Grace: grace}})
}

// KillAll returns when no process is left. More may be run afterwards.
func (c *Container) KillAll(ctx context.Context) error { return c.Stop(ctx, 0) }

// alive is cheap, and only meant for our own children.
func (c *Container) alive() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, c.Handle().Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo == 0
}

func (c *Container) ask(ctx context.Context, request initproto.Request, fds ...int) error {
	conn, _, err := c.request(ctx, request, fds...)
	if err == nil {
		conn.Close()
	}
	return err
}

// request returns the connection after its first reply.
func (c *Container) request(ctx context.Context, request initproto.Request, fds ...int) (*initproto.Conn, *Exit, error) {
	conn, err := initproto.Dial(c.socket())
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		return nil, nil, ErrGone
	} else if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err = conn.Request(request, fds...)
	stop()
	var exit *Exit
	if err == nil || ctx.Err() != nil {
		exit, err = readReply(ctx, conn)
	}
	if err != nil {
		conn.Close()
		return nil, nil, err
	}
	return conn, exit, nil
}

func readReply(ctx context.Context, conn *initproto.Conn) (*Exit, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	exit, err := conn.ReadReply()
	if !stop() || ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return exit, err
}
