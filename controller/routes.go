package controller

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"

	"regexp"
	"slices"
	"strconv"
	"strings"

	"dea/internal/api"
	"dea/internal/form"
	"dea/internal/protocol"
)

const (
	maxRoutes     = 200 // of one app
	maxRouteBytes = 512
	apiLabel      = "api"
)

var (
	hostForm       = form.Of(`^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?(\.[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?)*$`)
	pathForm       = form.Of(`^(/([a-z0-9._~!$'()*+,;=:@-]|%[0-9a-f]{2})+)*$`)
	directoryLabel = form.Of(`^[0-9a-f]{32}$`)
	notInLabel     = regexp.MustCompile(`[^a-z0-9]+`)
	defaultPorts   = map[string]int{"http": 80, "https": 443}
)

func outsideKey(route string) string { return fmt.Sprintf("route.%x", sha256.Sum256([]byte(route))) }

// parseRoute gives the one spelling of all that the router takes for the same route. It also takes a URL that we printed.
func (c *Controller) parseRoute(text string) (string, error) {
	route := strings.ToLower(strings.TrimSpace(text))
	route = strings.TrimPrefix(strings.TrimPrefix(route, "http://"), "https://")
	host, path, _ := strings.Cut(route, "/")
	host = strings.TrimSuffix(strings.TrimSuffix(host, ":"+strconv.Itoa(c.cfg.RouterPort)), ".")
	path = strings.TrimRight("/"+path, "/")
	if !strings.Contains(host, ".") && host != c.cfg.Domain && !strings.Contains(host, ":") {
		host += "." + c.cfg.Domain
	}
	name, wildcard := strings.CutPrefix(host, "*.")
	label, underDomain := strings.CutSuffix(host, "."+c.cfg.Domain)
	switch {
	case len(host)+len(path) > maxRouteBytes:
		return "", invalidf("the route %.80q is over the limit of %d bytes", text, maxRouteBytes)
	case strings.Contains(host, ":"):
		return "", invalidf("the route %q has a port, and only HTTP routes on the router's own port are served", text)
	case !hostForm.MatchString(name) || !pathForm.MatchString(path):
		return "", invalidf("%q is not a route such as shop.example.com, *.example.com or shop.example.com/cart", text)
	case underDomain && (label == apiLabel || directoryLabel.MatchString(label)):
		return "", refusef(http.StatusConflict, "the host %s is reserved for the platform; choose another route", host)
	case wildcard && strings.HasSuffix("."+c.cfg.Domain, "."+name):
		// It would be handed tokens and signed URLs whenever the API or a directory server is away.
		return "", refusef(http.StatusConflict, "%s covers the platform's own hosts; use a wildcard beneath a name of your own, such as *.shop.%s", host, c.cfg.Domain)
	}
	return host + path, nil
}

func (c *Controller) routeURL(route string) string {
	host, path, _ := strings.Cut(route, "/")
	if port := c.cfg.RouterPort; port != 0 && port != defaultPorts[c.cfg.RouterScheme] {
		host += ":" + strconv.Itoa(port)
	}
	return strings.TrimSuffix(c.cfg.RouterScheme+"://"+host+"/"+path, "/")
}

// lookUpRoute says what a route leads to.
func (l *leader) lookUpRoute(route string) (found api.Route, owner *app, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found = api.Route{Route: route, URL: l.routeURL(route)}
	if owner = l.routeOwners[route]; owner != nil {
		found.App = owner.name
	} else if outside, ok := l.outside[route]; ok {
		found.Address = net.JoinHostPort(outside.Host, strconv.Itoa(int(outside.Port)))
	}
	return found, owner, found.App != "" || found.Address != ""
}

func errTaken(found api.Route) error {
	return refusef(http.StatusConflict, "the route %s leads to %s; choose another, or free it with dea route remove %s",
		found.Route, cmp.Or(found.App, found.Address), found.Route)
}

// claim adds a route to a record. It holds only if the caller holds l.writing until the record is stored.
func (l *leader) claim(who *caller, record *appRecord, route string) error {
	if slices.Contains(record.Routes, route) {
		return nil
	}
	if !who.isOperator() && l.overlapsOthers(who, route) {
		return refusef(http.StatusConflict, "the route %s shares a host with one that the token %s is not for; choose another, or ask an operator", route, who.name)
	}
	if found, _, taken := l.lookUpRoute(route); taken && found.App != record.Name {
		return errTaken(found)
	}
	if len(record.Routes) >= maxRoutes {
		return invalidf("%s is at the limit of %d routes; a wildcard can stand for many", record.Name, maxRoutes)
	}
	record.Routes, record.RoutesChosen = append(record.Routes, route), true
	return nil
}

// overlapsOthers says whether a route could take requests that now go to somebody else: by a longer path, say, or a
// name beneath their wildcard.
func (l *leader) overlapsOthers(who *caller, route string) bool {
	overlaps := func(other string) bool { return hostCovers(route, other) || hostCovers(other, route) }
	l.mu.Lock()
	defer l.mu.Unlock()
	for other, owner := range l.routeOwners {
		if !who.has(owner.name) && overlaps(other) {
			return true
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(l.outside)), overlaps)
}

func hostCovers(route, other string) bool {
	host, _, _ := strings.Cut(route, "/")
	otherHost, _, _ := strings.Cut(other, "/")
	suffix, wildcard := strings.CutPrefix(host, "*")
	return host == otherHost || wildcard && strings.HasSuffix(otherHost, suffix)
}

// claimPushed adds a push's routes, or else the default one.
func (l *leader) claimPushed(record *appRecord, p *push, hasWeb bool) error {
	if p.NoRoute {
		return nil
	}
	for _, route := range p.routes {
		if err := l.claim(p.caller, record, route); err != nil {
			return err
		}
	}
	if len(record.Routes) > 0 || !hasWeb || record.RoutesChosen && !p.DefaultRoute && !p.RandomRoute {
		return nil
	}
	label := strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(record.Name), "-"), "-")
	if p.RandomRoute {
		label = fmt.Sprintf("%.54s-%s", label, randomName(8))
	}
	route, err := l.parseRoute(label + "." + l.cfg.Domain)
	if err == nil {
		err = l.claim(p.caller, record, route)
	}
	if err != nil {
		return refusef(http.StatusConflict, "%s cannot have its default route: %s (under routes in manifest.yml), or name the app otherwise", record.Name, err)
	}
	return nil
}

func (l *leader) routes(_ http.ResponseWriter, r *http.Request) ([]api.Route, error) {
	l.mu.Lock()
	names := slices.AppendSeq(slices.Collect(maps.Keys(l.routeOwners)), maps.Keys(l.outside))
	l.mu.Unlock()
	slices.Sort(names)
	routes := []api.Route{}
	for _, name := range names {
		if found, _, taken := l.lookUpRoute(name); taken && callerOf(r).has(found.App) {
			routes = append(routes, found)
		}
	}
	return routes, nil
}

func (l *leader) addRoute(r *http.Request, asked api.Route) (api.Route, error) {
	route, err := l.parseRoute(asked.Route)
	switch {
	case err != nil:
	case (asked.App == "") == (asked.Address == ""):
		err = invalidf("a route leads to an app or to an address: give one of the two")
	case asked.App != "":
		err = l.addAppRoute(r, route, asked.App)
	default:
		if err = callerOf(r).checkOperator("add a route to an address"); err == nil {
			err = l.addOutsideRoute(route, asked.Address)
		}
	}
	if err != nil {
		return asked, err
	}
	l.greetRouters()
	found, _, _ := l.lookUpRoute(route)
	return found, nil
}

func (l *leader) addAppRoute(r *http.Request, route, name string) error {
	a, err := l.findAppFor(callerOf(r), name)
	if err != nil {
		return err
	}
	if err := l.update(a, func(s *state) error { return l.claim(callerOf(r), &s.record, route) }); err != nil {
		return err
	}
	l.recordBy(callerOf(r), a, "route", "the route %s was added", route)
	l.awaitUpdate(r.Context(), a)
	return nil
}

func (l *leader) addOutsideRoute(route, address string) error {
	host, portText, _ := net.SplitHostPort(strings.ToLower(address))
	port, notPort := strconv.ParseUint(portText, 10, 16)
	if _, notIP := netip.ParseAddr(host); notPort != nil || port == 0 || notIP != nil && !hostForm.MatchString(host) {
		return invalidf("%.80q is not an address such as 10.0.0.5:3000", address)
	}
	if l.isRouter(host, int(port)) {
		return invalidf("%s is the router itself, so requests would go round for ever; give the address of the server behind it", address)
	}
	outside := outsideRoute{Route: route, Host: host, Port: uint16(port)}
	l.writing.Lock()
	defer l.writing.Unlock()
	if found, _, taken := l.lookUpRoute(route); taken && found.Address != net.JoinHostPort(host, portText) {
		return errTaken(found)
	}
	if err := l.term.Put(outsideKey(route), outside); err != nil {
		return err
	}
	l.mu.Lock()
	l.outside[route] = outside
	l.mu.Unlock()
	l.bus.Send(protocol.SubjectRegister, outside.registration())
	return nil
}

// isRouter knows the router's ports at its configured address, on this machine and under the platform's domain.
func (c *Controller) isRouter(host string, port int) bool {
	plainHost, plainPort, _ := net.SplitHostPort(c.cfg.RouterAddr)
	if port != cmp.Or(c.cfg.RouterPort, defaultPorts[c.cfg.RouterScheme]) && strconv.Itoa(port) != plainPort {
		return false
	}
	ip := net.ParseIP(host)
	own, _ := net.InterfaceAddrs() // without them, only the other tests apply
	return host == plainHost || strings.HasSuffix("."+host, ".localhost") || strings.HasSuffix("."+host, "."+c.cfg.Domain) ||
		ip.IsLoopback() || ip.IsUnspecified() || slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

func (l *leader) removeRoute(_ http.ResponseWriter, r *http.Request) (api.Route, error) {
	route, err := l.parseRoute(r.URL.Query().Get("route"))
	if err != nil {
		return api.Route{}, err
	}
	found, owner, taken := l.lookUpRoute(route)
	switch {
	case !taken || !callerOf(r).has(found.App):
		return api.Route{}, refusef(http.StatusNotFound, "there is no route %s; dea routes lists them", route)
	case owner == nil:
		err = l.removeOutsideRoute(route)
	default:
		err = l.update(owner, func(s *state) error { s.record.Routes = without(s.record.Routes, []string{route}); return nil })
		if err == nil {
			l.recordBy(callerOf(r), owner, "route", "the route %s was removed", route)
			l.awaitUpdate(r.Context(), owner)
		}
	}
	l.greetRouters()
	return found, err
}

func (l *leader) removeOutsideRoute(route string) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.term.Delete(outsideKey(route)); err != nil {
		return err
	}
	l.mu.Lock()
	outside, ok := l.outside[route]
	delete(l.outside, route)
	l.mu.Unlock()
	if ok {
		l.bus.Send(protocol.SubjectUnregister, outside.registration())
	}
	return nil
}
