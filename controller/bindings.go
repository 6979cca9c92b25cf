package controller

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"dea/internal/api"
	"dea/internal/appenv"
	"dea/internal/protocol"
)

// A release holds only the names of its services. Their credentials are looked up at each start, so no old release
// keeps a password, and a rollback brings none back.

const maxBindings = 32

// bindings names the services that the app has or is about to.
func (s state) bindings() []string {
	if s.trial == nil {
		return s.base().Services
	}
	return withNames(s.base().Services, s.trial.release.Services...)
}

func withNames(names []string, more ...string) []string {
	names = slices.Clone(names)
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// unfilled is a release's services as a message has them until supply fills them in.
func (r *release) unfilled() []protocol.Service {
	services := []protocol.Service{}
	for _, name := range r.Services {
		services = append(services, protocol.Service{Name: name})
	}
	return services
}

// supply fills in the services of a message. Their variables come first in the environment, so a user's own wins.
func (l *leader) supply(named []protocol.Service, own []string) (services []protocol.Service, env []string, egress []protocol.EgressRule) {
	services = []protocol.Service{}
	for _, binding := range named {
		if record := l.services.get(binding.Name); record != nil {
			binding.Label, binding.Tags, binding.Credentials = "user-provided", append([]string{}, record.Tags...), record.Credentials.JSON
			services, egress = append(services, binding), append(egress, record.Egress...)
			if record.Variable != "" {
				env = append(env, record.Variable+"="+record.Credentials.URL())
			}
		}
	}
	return services, append(env, own...), egress
}

func (l *leader) checkServices(r *release) error {
	if len(r.Services) > maxBindings {
		return invalidf("the app is over the limit of %d services", maxBindings)
	}
	for _, name := range r.Services {
		if l.services.get(name) == nil {
			return errNoService(name)
		}
	}
	services, env, egress := l.supply(r.unfilled(), r.environment())
	if len(services) == 0 {
		return nil
	}
	if err := cmp.Or(protocol.ValidateEnv(append(appenv.Services(services), env...)), protocol.ValidateEgress(egress)); err != nil {
		return invalidf("with its services, %s", err)
	}
	return nil
}

// admitBindings lets a limited token's push name only what is bound already. It then binds nothing, so that an unbind
// during its build holds.
func (p *push) admitBindings(who *caller, now state) error {
	if len(p.Services) > maxBindings {
		return invalidf("the app is over the limit of %d services", maxBindings)
	}
	if who.isOperator() {
		return nil
	}
	if unbound := without(p.Services, now.base().Services); len(unbound) > 0 {
		return who.checkOperator(fmt.Sprintf("bind the service %.80q; have one run dea service bind, after a push with --no-start and no services if the app is new", unbound[0]))
	}
	p.Services = nil
	return nil
}

func (op *operation) bind(binding api.Binding) error {
	return op.inTurn(func(now state) error {
		record, base := op.services.get(binding.Service), now.base()
		if record == nil {
			return errNoService(binding.Service)
		}
		next := base.draft("bind " + record.Name)
		if slices.Contains(base.Services, record.Name) {
			if next.Description = "update " + record.Name; base.Adopted && base.Created.After(record.Updated) {
				op.out.stepf("%s is already bound to %s", record.Name, op.app.name)
				return nil
			}
		}
		next.Services, next.Prepared = withNames(base.Services, record.Name), false
		op.warnOfHiddenURL(next, record)
		return op.redeploy(now, next)
	})
}

// warnOfHiddenURL is for a binding that would seem to do nothing.
func (op *operation) warnOfHiddenURL(r *release, record *serviceRecord) {
	databaseURL := func(services ...protocol.Service) string {
		services, _, _ = op.supply(services, nil)
		return appenv.LookUp(appenv.Services(services), "DATABASE_URL")
	}
	variable, own := record.Variable, databaseURL(protocol.Service{Name: record.Name})
	if variable == "" && own != "" {
		variable = "DATABASE_URL"
	}
	if _, chosen := r.Env[variable]; chosen {
		op.out.stepf("Warning: the app's own %s hides the service's; to use the service's: dea env unset %s %[1]s", variable, op.app.name)
	} else if record.Variable == "" && own != "" && own != databaseURL(r.unfilled()...) {
		op.out.stepf("Warning: DATABASE_URL stays the first database's; give this one a variable with dea service update %s --variable NAME", record.Name)
	}
}

func (op *operation) unbind(binding api.Binding) error {
	return op.inTurn(func(now state) error {
		if !slices.Contains(now.base().Services, binding.Service) {
			return refusef(http.StatusNotFound, "%.80q is not bound to %s; dea service list shows what is", binding.Service, op.app.name)
		}
		next := now.base().draft("unbind " + binding.Service)
		next.Services = without(next.Services, []string{binding.Service})
		err := op.redeploy(now, next)
		if failure, ok := errors.AsType[*refusal](err); ok && slices.Contains(op.stateOf(op.app).base().Services, binding.Service) {
			failure.message += fmt.Sprintf(". %s is still bound; to unbind it all the same, first run dea stop %s", binding.Service, op.app.name)
		}
		return err
	})
}

// localhostHint is for a release that failed while a variable of its own leads to a server on loopback. That is the
// container's own, so no rule refuses the call, and nothing else would explain it.
func (r *release) localhostHint() string {
	for _, pair := range r.environment() {
		name, value, _ := strings.Cut(pair, "=")
		u, err := url.Parse(strings.TrimPrefix(value, "jdbc:"))
		if err == nil && u.Scheme != "" && !strings.HasPrefix(u.Scheme, "http") && u.Hostname() != protocol.HostName && protocol.IsHostLoopback(u.Hostname()) {
			return fmt.Sprintf(". %.64s names localhost, which to an app is its own container: unset it, and give the URL to dea service create and dea service bind", name)
		}
	}
	return ""
}
