package controller

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/cluster"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const clusterKey = "cluster"

var errNoCluster = refusef(http.StatusConflict, "no other machine can reach this platform: start dea up with --advertise and this machine's address")

// resumeRoster makes the store and this machine agree on who belongs.
func (c *Controller) resumeRoster(term *store.Term) error {
	machine := c.cfg.Cluster
	if machine == nil {
		return nil
	}
	var stored cluster.Roster
	if _, err := term.Get(term.Context(), clusterKey, &stored); err != nil {
		return err
	}
	roster := machine.Resume(stored)
	if roster.Pin != stored.Pin || roster.Version != stored.Version {
		if err := term.Put(clusterKey, roster); err != nil {
			return err
		}
	}
	machine.Adopt(roster)
	return c.giveUpPredecessor(term)
}

// giveUpPredecessor spares a new leader its wait for the node that died with the old one. The election was wait enough.
func (c *Controller) giveUpPredecessor(term *store.Term) error {
	const restartTime = 3 * time.Second // within which it may come back, with its instances still running
	url, ago := c.forwarder.takeLast()
	id, known := c.cfg.Cluster.Roster().ControllerAt(url)
	if !known || ago < restartTime || c.cfg.Cluster.IsUp(id) {
		return nil
	}
	if member, ok := c.cfg.Cluster.Roster().Member(id); ok {
		c.bus.Send(protocol.SubjectDoubt, protocol.Doubt{Hosts: []string{member.Address.String()}})
	}
	var awaited []string
	if _, err := term.Get(term.Context(), rosterKey, &awaited); err != nil {
		return err
	}
	return term.Put(rosterKey, slices.DeleteFunc(awaited, func(node string) bool { return node == id }))
}

func (l *leader) expectMembers(roster cluster.Roster) {
	addresses := map[string]string{}
	for _, member := range roster.Members {
		addresses[member.ID] = member.Address.String()
	}
	l.scheduler.Expect(addresses)
}

func (l *leader) announceRoster() {
	for l.cfg.Cluster != nil {
		if l.cfg.Cluster.Announce(); !wait.Sleep(l.ctx, cluster.AnnounceInterval) {
			return
		}
	}
}

// changeRoster stores a change before any machine hears of it.
func (l *leader) changeRoster(change func(cluster.Roster) (cluster.Roster, error)) (cluster.Roster, error) {
	machine := l.cfg.Cluster
	if machine == nil {
		return cluster.Roster{}, errNoCluster
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	before := machine.Roster()
	after, err := change(before)
	if refused, ok := errors.AsType[cluster.RefusedError](err); ok {
		// A machine that is told it was revoked stops its instances, so this must not be a former leader's word.
		if err = l.term.Assure(); err == nil {
			err = refusef(http.StatusConflict, "%s", refused)
		}
	}
	if err != nil || after.Version == before.Version {
		return before, err
	}
	if err := l.term.Put(clusterKey, after); err != nil {
		return before, err
	}
	machine.Adopt(after)
	l.expectMembers(after)
	machine.Announce()
	return after, nil
}

func (l *leader) createJoinToken(r *http.Request, asked api.NewJoinToken) (api.JoinToken, error) {
	var token cluster.Token
	roster, err := l.changeRoster(func(roster cluster.Roster) (_ cluster.Roster, err error) {
		roster, token, err = roster.Invite(asked.Controller)
		return roster, err
	})
	if err != nil {
		return api.JoinToken{}, err
	}
	l.log.Info("join token made", "controller", asked.Controller, "by", callerOf(r).name)
	return api.JoinToken{Token: token.Text(), Expires: roster.Invites[len(roster.Invites)-1].Expires}, nil
}

// admitMachine needs no API token: the application holds a join token, or a member's own secret.
func (l *leader) admitMachine(_ *http.Request, application cluster.Application) (welcome cluster.Welcome, err error) {
	welcome.Roster, err = l.changeRoster(func(roster cluster.Roster) (cluster.Roster, error) { return roster.Admit(application) })
	if err != nil {
		return cluster.Welcome{}, err
	}
	if member, _ := welcome.Roster.Member(application.ID); application.Token != "" {
		l.log.Info("machine joined", "node", member.ID, "address", member.Address, "controller", member.Seat != 0)
		if member.Seat != 0 {
			welcome.AuthorityKey, welcome.APIToken = l.cfg.Cluster.Authority().Key, l.cfg.Token
		}
	}
	return welcome, nil
}

func (l *leader) serveMembers(http.ResponseWriter, *http.Request) ([]api.Member, error) {
	if l.cfg.Cluster == nil {
		return nil, errNoCluster
	}
	var members []api.Member
	for _, member := range l.cfg.Cluster.Roster().Members {
		members = append(members, l.viewMember(member))
	}
	return members, nil
}

func (l *leader) viewMember(member cluster.Member) api.Member {
	view := api.Member{ID: member.ID, Address: member.Address.String(), Role: api.RoleWorker}
	if member.ID == l.cfg.Cluster.ID() {
		view.Role = api.RoleLeader
	} else if member.Seat != 0 {
		view.Role = api.RoleStandby
	}
	return view
}

func (l *leader) revokeMember(_ http.ResponseWriter, r *http.Request) (api.Member, error) {
	var member cluster.Member
	_, err := l.changeRoster(func(roster cluster.Roster) (_ cluster.Roster, err error) {
		if member, err = l.findMember(roster, r.PathValue("node")); err != nil {
			return roster, err
		}
		return roster.Without(member.ID), l.cfg.Cluster.CheckRevocable(member)
	})
	if err != nil {
		return api.Member{}, err
	}
	l.log.Info("machine revoked", "node", member.ID, "address", member.Address, "by", callerOf(r).name)
	return l.viewMember(member), nil
}

// findMember takes an address, an id or enough of its start, or the name that dea nodes shows.
func (l *leader) findMember(roster cluster.Roster, given string) (cluster.Member, error) {
	const shortestPrefix = 4
	named := slices.DeleteFunc(l.scheduler.FindNodes(given), func(n api.Node) bool { return !strings.EqualFold(n.Name, given) })
	found := slices.DeleteFunc(slices.Clone(roster.Members), func(m cluster.Member) bool {
		return m.Address.String() != given && (len(given) < shortestPrefix || !strings.HasPrefix(m.ID, given)) &&
			!slices.ContainsFunc(named, func(n api.Node) bool { return n.ID == m.ID })
	})
	if len(found) != 1 {
		return cluster.Member{}, refusef(http.StatusNotFound, "%.64q names %d machines; dea members lists their ids and addresses", given, len(found))
	}
	return found[0], nil
}
