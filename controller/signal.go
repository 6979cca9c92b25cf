package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
)

// serveSignal answers once every node has, or has had its time.
func (l *leader) serveSignal(r *http.Request, request api.Signal) ([]api.Instance, error) {
	a, err := l.findApp(r.PathValue("app"))
	if err != nil {
		return nil, err
	}
	if _, err := request.Signal.Number(); err != nil {
		return nil, invalidf("%s", err)
	}
	byNode := map[string][]string{}
	toAll := request.Process == "" && request.Instance == "" // which must not cut a migration short
	targets := slices.DeleteFunc(l.view(a).Instances, func(in api.Instance) bool {
		return in.ID == "" || in.State == string(protocol.Crashed) || in.Process == api.ProcessRelease && toAll ||
			cmp.Or(request.Process, in.Process) != in.Process || cmp.Or(request.Instance, in.ID) != in.ID
	})
	for _, in := range targets {
		byNode[in.Node] = append(byNode[in.Node], in.ID)
	}
	if len(targets) == 0 {
		return nil, refusef(http.StatusConflict, "%s has no such instance running; dea app %[1]s lists those that are", a.name)
	}
	var asking sync.WaitGroup
	var reached sync.Map
	for node, ids := range byNode {
		asking.Go(func() {
			for _, id := range l.signalOn(r.Context(), node, protocol.SendSignal{Filter: protocol.Filter{App: a.id, Instances: ids}, Signal: request.Signal}) {
				reached.Store(id, true)
			}
		})
	}
	asking.Wait()
	var missed []string
	for _, in := range targets {
		if _, ok := reached.Load(in.ID); !ok {
			missed = append(missed, fmt.Sprintf("%s.%d", in.Process, in.Index))
		}
	}
	l.recordBy(callerOf(r), a, "signalled", "signal %s was sent to %d of %d instances", request.Signal, len(targets)-len(missed), len(targets))
	if len(missed) > 0 {
		return nil, failedf("the signal reached %d of %d instances, and not %.500s: the app does not run there, or its node does not answer",
			len(targets)-len(missed), len(targets), strings.Join(missed, ", "))
	}
	return targets, nil
}

func (l *leader) signalOn(ctx context.Context, node string, order protocol.SendSignal) (reached []string) {
	ctx, cancel := context.WithTimeout(ctx, greetingLimit)
	defer cancel()
	body, _ := json.Marshal(order) // plain data cannot fail
	reply, err := l.bus.RequestWithContext(ctx, protocol.SubjectSignal(node), body)
	if err != nil {
		return nil
	}
	answer, _ := bus.Decode[protocol.Signalled](reply.Data) // what cannot be read names none
	return answer.Instances
}
