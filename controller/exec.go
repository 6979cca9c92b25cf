package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/attach"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	// oneOffProcess is the process type of dea run. Its instances are in a partition that the scheduler leaves alone.
	oneOffProcess = "run"
	// greetingLimit is for a node to take up a session. One that is not ours never does.
	greetingLimit = 10 * time.Second
)

func (l *leader) serveExec(w http.ResponseWriter, r *http.Request) error {
	a, err := l.findApp(r.PathValue("app"))
	if err != nil {
		return err
	}
	instances := l.view(a).Instances
	i := slices.IndexFunc(instances, func(in api.Instance) bool { return in.ID == r.PathValue("instance") })
	if i < 0 {
		return errNoInstance(a, r.PathValue("instance"))
	}
	in := instances[i]
	if in.State == string(protocol.Crashed) {
		return refusef(http.StatusConflict, "%s.%d has crashed: %s. dea run %s gives a new container", in.Process, in.Index, in.ExitDescription, a.name)
	}
	defer l.keepAwake(a)()
	return l.hold(w, r, a, in.Node, protocol.Exec{Instance: in.ID}, fmt.Sprintf("%s.%d", in.Process, in.Index))
}

// serveRun also runs a release that has never served, so that a first push which failed can be looked into.
func (l *leader) serveRun(w http.ResponseWriter, r *http.Request) error {
	a, err := l.findApp(r.PathValue("app"))
	if err != nil {
		return err
	}
	base := l.stateOf(a).base()
	if base.Droplet == nil {
		return errNotBuilt(a)
	}
	group := base.group(a.name, api.ProcessWeb, randomName(8), 1)
	group.Version.Process = oneOffProcess
	start := &group.Start
	for name, limit := range map[string]*int{"memory_mb": &start.Limits.MemoryMB, "disk_mb": &start.Limits.DiskMB} {
		if r.URL.Query().Has(name) {
			*limit, _ = strconv.Atoi(r.URL.Query().Get(name)) // zero is refused below
		}
	}
	if err := start.Limits.Validate(); err != nil {
		return invalidf("memory_mb and disk_mb must be numbers from 1")
	}
	start.App, start.Version, start.Index, start.Partition = a.id, group.Version.String(), new(0), l.install.Partition+"-"+oneOffProcess
	node, err := l.placeOneOff(r.Context(), &group)
	if err != nil {
		return err
	}
	defer l.scheduler.EndOneOff(node, &group)
	*start = l.completeStart(scheduler.Start{Node: node, Process: oneOffProcess, Message: *start})
	start.LogTicket = "" // its output goes to its client alone
	return l.hold(w, r, a, node, protocol.Exec{Start: start}, "a one-off container")
}

func (l *leader) placeOneOff(ctx context.Context, group *scheduler.Group) (string, error) {
	for began := time.Now(); ; {
		node, err := l.scheduler.PlaceOneOff(group)
		if err == nil {
			return node, nil
		}
		if time.Since(began) > stagerPatience || !wait.Sleep(ctx, 10*time.Millisecond) {
			return "", failedf("%s; ask for less with -m or -k, or use dea exec", err)
		}
	}
}

// hold upgrades the request, and returns when the session has ended. A stop or a delete of the app ends it.
func (l *leader) hold(w http.ResponseWriter, r *http.Request, a *app, node string, order protocol.Exec, where string) error {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil // it has answered
	}
	client := attach.NewSocket(conn)
	defer client.CloseNow() //nolint:errcheck // nothing is left to say
	op := l.begin(callerOf(r), a, nil, false)
	defer op.end()
	defer context.AfterFunc(r.Context(), func() { op.abort(context.Cause(r.Context())) })()

	// The socket's library closes it when a context ends, and the client is still to be told why.
	socket, closeSocket := context.WithCancel(context.WithoutCancel(op.firm))
	defer closeSocket()
	defer context.AfterFunc(op.firm, func() { time.AfterFunc(shutdownLimit, closeSocket) })()

	first, err := attach.Await(socket, client)
	if err != nil {
		return nil
	}
	if order.Command, err = bus.Decode[protocol.Command](first); err == nil {
		op.record(a, "command", "%s was run in %s", programOf(order.Command), where)
		err = op.passFrames(socket, client, node, order)
	}
	if err != nil && client.Send(socket, attach.JSON(attach.Exit, attach.Failuref("%.500s", err))) == nil {
		client.Close(websocket.StatusNormalClosure, "")
	}
	return nil
}

// programOf leaves out the arguments, and whatever was meant as one: they may hold secrets.
func programOf(command protocol.Command) string {
	name := command.Args[0]
	if end := strings.IndexAny(name, "= \t\n"); end >= 0 {
		name = name[:end]
	}
	return fmt.Sprintf("%.64q", path.Base(name))
}

// passFrames returns nil once the client has had the node's Exit, or has gone.
func (op *operation) passFrames(socket context.Context, client attach.Socket, node string, order protocol.Exec) error {
	order.Session = rand.Text()
	agent, err := attach.Subscribe(op.bus.Conn, protocol.SubjectSessionOut(node, order.Session), protocol.SubjectSessionIn(node, order.Session))
	if err != nil {
		return err
	}
	defer agent.Close()
	defer agent.Send(socket, attach.Frame{byte(attach.HangUp)}) //nolint:errcheck // failing that, the node hears silence
	if err := op.bus.Ask(protocol.SubjectExec(node), "", order); err != nil {
		return fmt.Errorf("the command was not sent to its node: %w", err)
	}
	greeting, cancel := context.WithTimeout(op.firm, greetingLimit)
	frame, err := agent.Receive(greeting)
	if cancel(); err != nil {
		return cmp.Or(context.Cause(op.firm), errors.New("the instance's node does not answer; an operator can check dea nodes"))
	}

	if err := agent.Send(socket, attach.Frame{byte(attach.Alive)}); err != nil {
		return err
	}

	clientGone := errors.New("the client has gone")
	go func() {
		for frame, err := attach.Await(socket, client); err == nil && agent.Send(socket, frame) == nil; {
			frame, err = attach.Await(socket, client)
		}
		op.abort(clientGone)
	}()
	for client.Send(socket, frame) == nil {
		if frame.Kind() == attach.Exit {
			<-op.firm.Done() // closing first could reset the connection under output that is still on its way
			break
		}
		if frame, err = attach.Await(op.firm, agent); errors.Is(err, clientGone) {
			break
		} else if err != nil {
			return fmt.Errorf("the command was ended: %w", err)
		}
	}
	return nil
}
