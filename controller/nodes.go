package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/version"
	"dea/internal/wait"
)

const (
	rulesKey = "node-rules"
	// leastNodeMB is the default of the policy: less holds hardly one instance.
	leastNodeMB  = 64
	adoptLimit   = 10 * time.Second
	commandLimit = 2 * time.Minute // a clean-up may have many files to delete
)

func (l *leader) loadRules() error {
	rules := scheduler.Rules{Policy: api.NodePolicy{Placement: api.Spread, MinMemoryMB: leastNodeMB}}
	_, err := l.term.Get(l.ctx, rulesKey, &rules)
	l.scheduler.SetRules(rules)
	return err
}

// changeRules returns once the change is stored and its first messages are sent.
func (l *leader) changeRules(edit func(*scheduler.Rules) error) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	rules := l.scheduler.Rules()
	rules.Nodes = cloneMap(rules.Nodes)
	if err := edit(&rules); err != nil {
		return err
	}
	if err := l.term.Put(rulesKey, rules); err != nil {
		return err
	}
	l.scheduler.SetRules(rules)
	l.dispatch()
	return nil
}

// fromNode takes the sender's id from the subject, which is what its credential vouches for.
func fromNode[T any](b *bus.Bus, handle func(id string, message T)) nats.MsgHandler {
	return func(msg *nats.Msg) {
		id := strings.Split(msg.Subject, ".")[1]
		handler(b, func(message T) { handle(id, message) })(msg)
	}
}

// unlessRegistered spares the decoding of what a node's numbered heartbeats have told already.
func unlessRegistered(handle nats.MsgHandler) nats.MsgHandler {
	return func(msg *nats.Msg) {
		if msg.Header.Get(protocol.HeaderRegistered) == "" {
			handle(msg)
		}
	}
}

// subjectFor is a node's own subject, or with no node the one that all agents hear.
func subjectFor(node string, own func(string) string, all string) string {
	if node == "" {
		return all
	}
	return own(node)
}

// doubtNodes spares requests the wait for the instances of nodes that were given up. Their routes are not removed,
// since a node that is only cut off from NATS may have an app's last instances.
func (l *leader) doubtNodes(ids []string) {
	nodes, heard := l.scheduler.AllNodes(), map[string]bool{"": true}
	for _, n := range nodes {
		heard[n.IP] = heard[n.IP] || n.State != api.NodeSilent
	}
	var doubt protocol.Doubt
	for _, n := range nodes {
		if !heard[n.IP] && slices.Contains(ids, n.ID) {
			doubt.Hosts = append(doubt.Hosts, n.IP)
		}
	}
	l.log.Warn("nodes given up; their instances are started elsewhere", "nodes", ids)
	if len(doubt.Hosts) > 0 {
		l.bus.Send(protocol.SubjectDoubt, doubt)
	}
}

func (l *leader) findNode(name string) (api.Node, error) {
	found := l.scheduler.FindNodes(name)
	switch len(found) {
	case 0:
		return api.Node{}, refusef(http.StatusNotFound, "there is no node %.80q; dea nodes lists them", name)
	case 1:
		return found[0], nil
	}
	return api.Node{}, refusef(http.StatusConflict, "%.80q fits %d nodes, such as %s and %s; give the id", name, len(found), found[0].ID, found[1].ID)
}

func (l *leader) serveNodes(http.ResponseWriter, *http.Request) ([]api.Node, error) {
	return l.scheduler.AllNodes(), nil
}

func (l *leader) serveNode(_ http.ResponseWriter, r *http.Request) (api.Node, error) {
	return l.findNode(r.PathValue("node"))
}

func errTakesNoCommand(n api.Node) error {
	if n.State == api.NodeSilent {
		return refusef(http.StatusConflict, "node %s is silent; check its machine, and see its log", n.Name)
	}
	return refusef(http.StatusConflict, "node %s speaks only the original DEA protocol, which has no such command", n.Name)
}

func (l *leader) changeNode(r *http.Request, change api.NodeChange) (api.Node, error) {
	n, err := l.findNode(r.PathValue("node"))
	if err != nil {
		return n, err
	}
	if n.MemoryMB == nil && (change.MemoryMB != nil || change.DiskMB != nil) {
		return n, errTakesNoCommand(n)
	}
	var settings api.NodeSettings
	if err := l.changeRules(func(rules *scheduler.Rules) error {
		settings = rules.Nodes[n.ID]
		set(&settings.Drained, change.Drained)
		set(&settings.Denied, change.Denied)
		set(&settings.MemoryMB, change.MemoryMB)
		set(&settings.DiskMB, change.DiskMB)
		set(&settings.MaxStarts, change.MaxStarts)
		if err := settings.Validate(); err != nil {
			return invalidf("%s", err)
		}
		if least := rules.Policy.MinMemoryMB; change.MemoryMB != nil && settings.MemoryMB != 0 && settings.MemoryMB < least {
			return invalidf("a node with less than %d MB of memory is refused; to empty this one, use dea drain", least)
		}
		if rules.Nodes[n.ID] = settings; settings == (api.NodeSettings{}) {
			delete(rules.Nodes, n.ID)
		}
		return nil
	}); err != nil {
		return n, err
	}
	l.log.Info("node changed", "node", n.ID, "by", callerOf(r).name, "settings", settings)
	// The answer shows the node's new room, unless the node is slow to tell of it.
	ctx, cancel := context.WithTimeout(r.Context(), adoptLimit)
	defer cancel()
	for l.scheduler.Adopting(n.ID) && ctx.Err() == nil {
		wait.Sleep(ctx, 5*time.Millisecond)
	}
	return l.findNode(n.ID)
}

func (l *leader) commandNode(r *http.Request, command protocol.NodeCommand) (api.Node, error) {
	if err := command.Validate(); err != nil {
		return api.Node{}, invalidf("%s", err)
	}
	n, err := l.findNode(r.PathValue("node"))
	if err != nil {
		return n, err
	}
	if n.MemoryMB == nil || n.State == api.NodeSilent {
		return n, errTakesNoCommand(n)
	}
	l.log.Info("node commanded", "node", n.ID, "by", callerOf(r).name, "action", command.Action)
	if err := l.askNode(r.Context(), protocol.SubjectNodeCommand(n.ID), command, commandLimit); err != nil {
		return n, failedf("node %s: %s", n.Name, err)
	}
	return n, nil
}

// askNode waits for the Outcome of a command.
func (l *leader) askNode(ctx context.Context, subject string, command any, limit time.Duration) error {
	replies, err := l.bus.SubscribeSync(l.bus.NewInbox())
	if err != nil {
		return err
	}
	defer replies.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	if err := l.bus.Ask(subject, replies.Subject, command); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	reply, err := replies.NextMsgWithContext(ctx)
	if err != nil {
		return fmt.Errorf("it did not answer (%w); see its log", err)
	}
	outcome, err := bus.Decode[protocol.Outcome](reply.Data)
	if err == nil && outcome.Error != "" {
		err = errors.New(outcome.Error)
	}
	return err
}

func (l *leader) serveNodePolicy(http.ResponseWriter, *http.Request) (api.NodePolicy, error) {
	return l.scheduler.Rules().Policy, nil
}

func (l *leader) changeNodePolicy(r *http.Request, change api.NodePolicyChange) (policy api.NodePolicy, err error) {
	err = l.changeRules(func(rules *scheduler.Rules) error {
		set(&rules.Policy.Placement, change.Placement)
		set(&rules.Policy.MinVersion, change.MinVersion)
		set(&rules.Policy.MinMemoryMB, change.MinMemoryMB)
		switch policy = rules.Policy; {
		case policy.Placement != api.Spread && policy.Placement != api.Pack:
			return invalidf("the placement %.32q is not %s or %s", policy.Placement, api.Spread, api.Pack)
		case policy.MinVersion != "" && !version.Valid(policy.MinVersion):
			return invalidf("%.32q is not a version such as %s", policy.MinVersion, version.Current)
		case policy.MinMemoryMB < 0:
			return invalidf("the least memory cannot be negative")
		}
		return nil
	})
	if err == nil {
		l.log.Info("node policy changed", "by", callerOf(r).name, "policy", policy)
	}
	return policy, err
}
