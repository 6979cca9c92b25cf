package controller

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"dea/controller/service"
	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/form"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	maxTagBytes     = 2048
	lookUpLimit     = 5 * time.Second
	resolveInterval = 15 * time.Second
)

// serviceRecord is a service that a user supplied. One that others can see is never changed, only replaced.
type serviceRecord struct {
	Name        string                `json:"name"`
	Credentials service.Credentials   `json:"credentials"`
	Tags        []string              `json:"tags,omitempty"`
	Variable    string                `json:"variable,omitempty"`
	Egress      []protocol.EgressRule `json:"egress,omitempty"` // what its addresses last resolved to
	Updated     time.Time             `json:"updated"`
}

// The name is in hex, since it may have dots.
func serviceKey(name string) string { return "service." + hex.EncodeToString([]byte(name)) }

// serviceBook's lock is taken last. A writer holds leader.writing.
type serviceBook struct {
	mu     sync.Mutex
	byName map[string]*serviceRecord
}

func (b *serviceBook) get(name string) *serviceRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byName[name]
}

func (b *serviceBook) set(name string, record *serviceRecord) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byName[name] = record; record == nil {
		delete(b.byName, name)
	}
}

func (b *serviceBook) all() []*serviceRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.byName), func(a, b *serviceRecord) int { return strings.Compare(a.Name, b.Name) })
}

func (l *leader) loadServices() error {
	l.services.byName = map[string]*serviceRecord{}
	return store.Load(l.ctx, l.term.Store, "service.*", func(_ string, record *serviceRecord) { l.services.set(record.Name, record) })
}

func errNoService(name string) error {
	return refusef(http.StatusNotFound, "there is no service %.80q; dea service list shows them, and dea service create adds one", name)
}

// replaceService stores a service, unless another change has come since the old one was read.
func (l *leader) replaceService(old, next *serviceRecord) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.services.get(next.Name) != old {
		return refusef(http.StatusConflict, "the service %s was changed meanwhile; try again", next.Name)
	}
	if err := l.term.Put(serviceKey(next.Name), next); err != nil {
		return err
	}
	l.services.set(next.Name, next)
	return nil
}

func (l *leader) createService(r *http.Request, settings api.ServiceSettings) (api.Service, error) {
	name := r.PathValue("service")
	switch {
	case !nameForm.MatchString(name): // not repeated: it may be the URL, given in the name's place
		return api.Service{}, invalidf("a service's name has up to 63 letters, digits, dots, hyphens and underscores, and begins with a letter or a digit")
	case l.services.get(name) != nil:
		return api.Service{}, refusef(http.StatusConflict, "there is a service %s already; dea service update %[1]s changes it", name)
	}
	return l.saveService(r, nil, serviceRecord{Name: name}, settings)
}

func (l *leader) updateService(r *http.Request, settings api.ServiceSettings) (api.Service, error) {
	old := l.services.get(r.PathValue("service"))
	if old == nil {
		return api.Service{}, errNoService(r.PathValue("service"))
	}
	return l.saveService(r, old, *old, settings)
}

var variableForm = form.Of(`^([A-Za-z_]\w{0,127})?$`)

func (l *leader) saveService(r *http.Request, old *serviceRecord, next serviceRecord, settings api.ServiceSettings) (_ api.Service, err error) {
	if settings.Credentials != nil || old == nil {
		if next.Credentials, err = service.Parse(settings.Credentials); err != nil {
			return api.Service{}, invalidf("%s", err)
		}
	}
	if set(&next.Variable, settings.Variable); settings.Tags != nil {
		next.Tags = settings.Tags
	}
	switch {
	case len(strings.Join(next.Tags, ",")) > maxTagBytes:
		return api.Service{}, invalidf("the tags are over the limit of %d bytes", maxTagBytes)
	case !variableForm.MatchString(next.Variable):
		return api.Service{}, invalidf("the variable must be a name such as REDIS_URL, with no value")
	case next.Variable != "" && next.Credentials.URL() == "":
		return api.Service{}, invalidf("the credentials have no uri for %s to hold", next.Variable)
	}
	var unknown []string
	if next.Egress, unknown, err = l.resolve(r.Context(), &next); err != nil {
		return api.Service{}, err
	}
	next.Updated = time.Now().UTC()
	if err := l.replaceService(old, &next); err != nil {
		return api.Service{}, err
	}
	l.log.Info("service saved", "service", next.Name, "by", callerOf(r).name)
	view := next.view(l.boundApps(callerOf(r))[next.Name])
	for _, host := range unknown {
		view.Warnings = append(view.Warnings, fmt.Sprintf("%s has no IPv4 address now; it is opened once it has one", host))
	}
	if len(next.Credentials.Addresses) == 0 {
		view.Warnings = append(view.Warnings, "the credentials have no URL, nor a host and a port, so binding them opens no private address")
	}
	onLoopback := slices.ContainsFunc(next.Credentials.Addresses, func(a service.Address) bool { return protocol.IsHostLoopback(a.Host) })
	if onLoopback && len(l.scheduler.Nodes()) > 1 {
		view.Warnings = append(view.Warnings, "localhost is whichever node an instance runs on; for a server on one machine, give that machine's address")
	}
	return view, nil
}

func (l *leader) resolve(ctx context.Context, record *serviceRecord) (rules []protocol.EgressRule, unknown []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpLimit)
	defer cancel()
	if rules, unknown, err = service.Resolve(ctx, record.Credentials.Addresses); err != nil {
		return nil, nil, invalidf("%s", err)
	}
	for _, rule := range rules {
		if err := l.checkOpens(rule); err != nil {
			return nil, nil, err
		}
	}
	return rules, unknown, nil
}

// followServiceNames keeps a database open whose name has moved to another address, as at a fail-over.
func (l *leader) followServiceNames() {
	for wait.Sleep(l.ctx, resolveInterval) {
		for _, old := range l.services.all() {
			rules, unknown, err := l.resolve(l.ctx, old)
			if err != nil || len(unknown) > 0 || slices.Equal(rules, old.Egress) {
				continue // the last answer stands
			}
			next := *old
			if next.Egress = rules; l.replaceService(old, &next) == nil {
				for _, a := range l.appsWhere(func(a *app) bool { return slices.Contains(a.bindings(), next.Name) }) {
					l.sendPeers(a)
				}
			}
		}
	}
}

func (l *leader) deleteService(_ http.ResponseWriter, r *http.Request) (none struct{}, err error) {
	name := r.PathValue("service")
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.services.get(name) == nil {
		return none, errNoService(name)
	}
	if apps := l.boundApps(callerOf(r))[name]; len(apps) > 0 {
		return none, refusef(http.StatusConflict, "%s is bound to %.200s; first run dea service unbind %s %[1]s", name, strings.Join(apps, ", "), apps[0])
	}
	if err = l.term.Delete(serviceKey(name)); err == nil {
		l.services.set(name, nil)
		l.log.Info("service deleted", "service", name, "by", callerOf(r).name)
	}
	return none, err
}

// boundApps gives the names of a caller's apps, by service.
func (l *leader) boundApps(who *caller) map[string][]string {
	bound := map[string][]string{}
	for _, a := range l.appsOf(who) {
		for _, name := range l.stateOf(a).bindings() {
			bound[name] = append(bound[name], a.name)
		}
	}
	return bound
}

func (s *serviceRecord) view(apps []string) api.Service {
	view := api.Service{
		Name: s.Name, Addresses: []string{}, Tags: append([]string{}, s.Tags...), Variable: s.Variable,
		Apps: append([]string{}, apps...), Updated: s.Updated,
	}
	for _, address := range s.Credentials.Addresses {
		view.Addresses = append(view.Addresses, address.String())
	}
	return view
}

func (l *leader) serveServices(_ http.ResponseWriter, r *http.Request) ([]api.Service, error) {
	views, bound := []api.Service{}, l.boundApps(callerOf(r))
	for _, record := range l.services.all() {
		if callerOf(r).isOperator() || len(bound[record.Name]) > 0 {
			views = append(views, record.view(bound[record.Name]))
		}
	}
	return views, nil
}
