package instance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"dea/internal/attach"
	"dea/internal/container"
	"dea/internal/droplet"
	"dea/internal/promise"
	"dea/internal/protocol"
)

// A guest gets what the app's launcher gives the app. The scripts are kept from its input and its output, and its
// words are never part of the shell's text.
const (
	guestPrologue = `readonly __term=$1 __post_setup=$2 __words=("${@:3}"); set --; [ -z "$__term" ] || export TERM="$__term"; {`
	guestEpilogue = `eval "$__post_setup"; } </dev/null >&2; cd ` + container.AppDir + ` && exec -- "${__words[@]}"`
)

// NewOneOff makes an instance that has no app, and runs only its guests. No later agent adopts it.
func NewOneOff(node *Node, order protocol.Start) *Instance {
	in := New(node, order)
	in.oneOff = true
	return in
}

// host is a one-off's whole life.
func (in *Instance) host(ctx context.Context) error {
	if err := promise.Serial(in.prepare(), promise.New("open", func(context.Context) error {
		return in.moveTo(protocol.Running)
	})).Resolve(ctx); err != nil {
		return err
	}
	in.order = nil
	close(in.launched)
	<-ctx.Done()
	return context.Cause(ctx)
}

// Signal reaches the app's main process. It waits for dea-init.
func (in *Instance) Signal(ctx context.Context, number int) error {
	box := in.files.Load()
	if box == nil || !in.Record().Live() {
		return errors.New("the app is not running")
	}
	return box.SignalApp(ctx, number)
}

// Exec runs a user's command, once there is an app or a one-off is ready, and returns when all its output is sent.
// It is killed if the context ends or the instance does.
func (in *Instance) Exec(ctx context.Context, command protocol.Command, session *attach.Session) attach.Outcome {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(in.told, func() { cancel(context.Cause(in.told)) })()
	select {
	case <-in.launched:
	case <-in.quiet:
	case <-ctx.Done():
		return attach.Failuref("%s", context.Cause(ctx))
	}
	box, record := in.files.Load(), in.Record()
	if box == nil || !record.Live() {
		return attach.Failuref("the instance is %s: %s", record.State, record.Ending.Description)
	}
	var size *protocol.Size
	if command.Terminal != nil {
		size = &command.Terminal.Size
	}
	var killsBefore uint64 // in a one-off, every kill is this command's
	if !in.oneOff {
		killsBefore = box.MemoryKills()
	}
	guest, err := box.Admit(ctx, in.guestProcess(command), size)
	if err != nil {
		if in.oneOff && box.MemoryKills() > killsBefore {
			err = errOutOfMemory(record)
		}
		return attach.Failuref("the command did not start: %s", err)
	}
	defer guest.Close()
	defer context.AfterFunc(ctx, guest.Close)()

	go feed(guest, session)
	go steer(guest, session)
	var sending sync.WaitGroup
	for kind, output := range map[attach.Kind]io.Reader{attach.Stdout: guest.Stdout, attach.Stderr: guest.Stderr} {
		if output != nil {
			sending.Go(func() {
				if err := session.Stream(ctx, kind, output); err != nil {
					cancel(err)
				}
			})
		}
	}
	exit, err := guest.Wait(ctx)
	if err != nil {
		if in.oneOff && box.MemoryKills() > killsBefore { // dea-init was the one killed
			err = errOutOfMemory(record)
		}
		cancel(err)
	}
	outOfMemory := exit != nil && exit.Status != 0 && !exit.WithApp && in.excuseMemoryKills(box, killsBefore)
	if sending.Wait(); ctx.Err() != nil {
		return attach.Failuref("the command was ended: %s", context.Cause(ctx))
	}
	outcome := attach.Outcome{Status: exit.Status}
	switch {
	case outOfMemory:
		outcome.Error = errOutOfMemory(record).Error()
	case exit.WithApp:
		outcome.Error = "the command was ended, because the app exited"
	case exit.Status != 0 && in.oneOff:
		outcome.Error = strings.TrimPrefix(in.withTroubles("", box, ""), "; ")
	}
	return outcome
}

func errOutOfMemory(record *Record) error {
	return fmt.Errorf("out of memory: the container passed its limit of %d MB; dea run -m gives a command more", record.Limits.MemoryMB)
}

func (in *Instance) guestProcess(command protocol.Command) container.Process {
	process, profile, term := container.Process{Dir: container.AppDir, Private: true}, diegoProfile, ""
	if in.droplet != nil && in.droplet.Layout != droplet.LayoutDiego {
		process.Dir, profile = container.HomeDir, profile2017
	}
	if in.oneOff {
		process.Env = in.env
	}
	if command.Terminal != nil {
		term = command.Terminal.Type
	}
	process.Args = append([]string{bash, "-c", guestPrologue + profile + guestEpilogue, "dea", term, in.node.Scripts.PostSetup}, command.Args...)
	return process
}

// feed ends with the session, or when the guest takes no more input. The client then waits with the rest.
func feed(guest *container.Guest, session *attach.Session) {
	for frame, err := session.Next(); err == nil; frame, err = session.Next() {
		if len(frame.Body()) == 0 {
			guest.Stdin.Close()
		} else if _, err := guest.Stdin.Write(frame.Body()); err != nil {
			return
		}
	}
}

// steer ends with the session. What it does fails only once the guest has gone.
func steer(guest *container.Guest, session *attach.Session) {
	for frame := range session.Controls() {
		var size protocol.Size
		if frame.Kind() == attach.Resize && json.Unmarshal(frame.Body(), &size) == nil {
			_ = guest.Resize(size)
		} else if number, err := protocol.Signal(frame.Body()).Number(); err == nil {
			_ = guest.Signal(number)
		}
	}
}
