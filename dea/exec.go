package dea

import (
	"context"
	"errors"
	"time"

	"dea/dea/instance"
	"dea/internal/attach"
	"dea/internal/protocol"
)

// signalLimit is for a dea-init to answer.
const signalLimit = 3 * time.Second

var errAgentLeft = errors.New("the node's agent is restarting")

// onExec holds a session until its command has ended or its client has gone.
func (a *Agent) onExec(order protocol.Exec, _ string) {
	link, err := attach.Subscribe(a.config.Bus.Conn, protocol.SubjectSessionIn(a.ID(), order.Session), protocol.SubjectSessionOut(a.ID(), order.Session))
	if err != nil {
		a.config.Log.Error("command not run", "error", err)
		return
	}
	in := a.instances.get(order.Instance)
	if order.Start != nil {
		in = a.admit(*order.Start, nil, instance.NewOneOff)
	}
	a.working.Go(func() {
		defer link.Close()
		session := attach.Open(context.Background(), link)
		defer session.Close()
		ctx, cancel := context.WithCancelCause(session.Context())
		defer cancel(nil)
		defer context.AfterFunc(a.work, func() { cancel(errAgentLeft) })()

		outcome := attach.Failuref("the instance is gone, or its node is leaving; try again")
		if session.Answered(ctx) && in != nil { // an order that came too late is not to run with nobody to see it
			outcome = in.Exec(ctx, order.Command, session)
		}
		if in != nil && order.Start != nil {
			in.Stop(protocol.ReasonStopped, 0)
			in.Discard()
		}
		// Past the session, which may have ended: the controller may still be listening.
		if err := link.Send(ctx, attach.JSON(attach.Exit, outcome)); err != nil {
			a.config.Log.Warn("a command's outcome was not sent", "error", err)
		}
	})
}

func (a *Agent) onSignal(order protocol.SendSignal, reply string) {
	number, _ := order.Signal.Number() // the message was validated
	instances := a.instances.matching(order.Filter)
	a.working.Go(func() {
		done := protocol.Signalled{Instances: []string{}}
		for _, in := range instances {
			ctx, cancel := context.WithTimeout(a.work, signalLimit)
			if in.Signal(ctx, number) == nil {
				done.Instances = append(done.Instances, in.Record().ID)
			}
			cancel()
		}
		a.config.Bus.Send(reply, done)
	})
}
