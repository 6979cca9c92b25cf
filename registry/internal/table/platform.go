package table

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"dea/internal/protocol"
	"dea/registry/eureka"
	"dea/registry/internal/listing"
)

// Origin is the platform's instance that made a registration. It is zero for a client outside the platform.
type Origin struct {
	App      protocol.AppID `json:"app"`
	Instance string         `json:"instance"`
}

// platform is the instances that agents run. Each that is routed and serves the web is listed once: by its own
// registration while it has one, and otherwise by a stand-in. Stand-ins have no lease and are not stored, since every
// registry hears the agents.
type platform struct {
	runners map[string]*runner      // by instance id
	claims  map[string][]eureka.Key // an instance's registrations
	named   tally                   // the apps that have runners under each name
	holders tally                   // the apps that have registrations under each name; "" is everybody outside

	answersTo map[eureka.Key][]string // namesOf each registration that an instance made
}

type runner struct {
	protocol.Endpoint
	key     eureka.Key
	standIn *listing.Item // nil unless it is to be listed
}

type tally map[string]map[protocol.AppID]int

func (t tally) add(name string, app protocol.AppID, change int) {
	if t[name] == nil {
		t[name] = map[protocol.AppID]int{}
	}
	if t[name][app] += change; t[name][app] == 0 {
		delete(t[name], app)
	}
	if len(t[name]) == 0 {
		delete(t, name)
	}
}

func (t tally) hasOther(name string, app protocol.AppID) bool {
	return len(t[name]) > min(t[name][app], 1)
}

func newPlatform() platform {
	return platform{
		runners: map[string]*runner{}, claims: map[string][]eureka.Key{}, named: tally{}, holders: tally{}, answersTo: map[eureka.Key][]string{},
	}
}

// Endpoint finds a platform's instance.
func (t *Table) Endpoint(id string) (protocol.Endpoint, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r := t.runners[id]; r != nil {
		return r.Endpoint, true
	}
	return protocol.Endpoint{}, false
}

// SetEndpoint takes in a change that an agent announced.
func (t *Table) SetEndpoint(before, after *protocol.Endpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var touched []*runner
	if before != nil {
		if r := t.runners[before.ID]; r != nil {
			delete(t.runners, r.ID)
			t.named.add(r.key.App, r.App, -1)
			touched = append(touched, r)
		}
	}
	newName := false
	if after != nil {
		r := newRunner(*after)
		newName = before == nil && t.named[r.key.App] == nil
		t.runners[r.ID] = r
		t.named.add(r.key.App, r.App, 1)
		touched = append(touched, r)
	}
	for _, r := range touched {
		for _, key := range slices.Clone(t.claims[r.ID]) {
			if after == nil || after.Ending {
				t.evict(t.entries[key])
			} else {
				t.relist(key)
			}
		}
		t.relist(r.key)
	}
	if newName {
		t.evictSquatters(strings.ToUpper(after.Name))
	}
	if before == nil && after != nil { // its registrations may have been loaded from the store
		for _, key := range slices.Clone(t.claims[after.ID]) {
			if slices.ContainsFunc(t.answersTo[key], func(name string) bool { return t.named[name] != nil && t.named[name][after.App] == 0 }) {
				t.cancel(key)
			}
		}
	}
}

// namesOf is all that an instance answers to. Spring's clients find a service by its VIP, in any letter case.
func namesOf(in *eureka.Instance) []string {
	return append(strings.FieldsFunc(strings.ToUpper(in.VIP+","+in.SecureVIP), isComma), in.App)
}

// evictSquatters removes what other apps registered under a name while its own app was not running.
func (t *Table) evictSquatters(name string) {
	var squatters []eureka.Key
	for key, names := range t.answersTo {
		if !slices.Contains(names, name) {
			continue
		}
		// An instance that has not been announced yet may turn out to share the name.
		if origin := t.entries[key].origin; t.runners[origin.Instance] != nil && t.named[name][origin.App] == 0 {
			squatters = append(squatters, key)
		}
	}
	for _, key := range squatters {
		t.cancel(key)
	}
}

func newRunner(endpoint protocol.Endpoint) *runner {
	r := &runner{Endpoint: endpoint, key: eureka.Key{App: strings.ToUpper(endpoint.Name), ID: endpoint.ID}}
	if endpoint.Web && endpoint.Routed {
		now := time.Now().UnixMilli()
		in := eureka.Instance{
			App: r.key.App, ID: r.key.ID, VIP: endpoint.Name, Status: eureka.Up, Override: eureka.Unknown, CountryID: 1,
			HomePageURL: "http://" + endpoint.Address.String() + "/", Dirty: now, Updated: now, Action: eureka.Added,
			Metadata: map[string]string{"cfAppGuid": string(endpoint.App), "cfInstanceIndex": strconv.Itoa(endpoint.Index)},
			Lease: eureka.Lease{
				RenewalSeconds: eureka.DefaultRenewalSeconds, DurationSeconds: eureka.DefaultLeaseSeconds,
				Registered: now, Renewed: now, ServiceUp: now,
			},
		}
		setAddress(&in, endpoint.Address)
		r.standIn = listing.NewItem(&in)
	}
	return r
}

// setAddress overrules the client. Libraries guess the container's own address, or its route, and callers are let
// through to this one alone.
func setAddress(in *eureka.Instance, address netip.AddrPort) {
	in.HostName = address.Addr().String()
	in.IPAddr, in.Port = in.HostName, eureka.Port{Number: address.Port(), Enabled: true}
	in.SecurePort, in.SecureHealthCheckURL = eureka.Port{Number: 443}, ""
	for _, link := range []*string{&in.HomePageURL, &in.StatusPageURL, &in.HealthCheckURL} {
		if u, err := url.Parse(*link); err == nil && u.Host != "" {
			u.Scheme, u.Host = "http", address.String()
			*link = u.String()
		}
	}
}

// admit decides on a registration. One from an instance that is on its way out is neither listed nor refused.
func (t *Table) admit(caller Caller, in *eureka.Instance) (listed bool, err error) {
	key := in.Key()
	if err := t.checkOwner(caller, key); err != nil {
		return false, err
	}
	if caller.Instance == "" {
		return true, nil
	}
	r := t.runners[caller.Instance]
	if r == nil || r.Ending {
		return false, nil
	}
	for _, name := range namesOf(in) {
		if name != r.key.App && (t.named.hasOther(name, r.App) || t.holders.hasOther(name, r.App)) {
			return false, fmt.Errorf("%w: the name %.128q is another's; to share it, set DEA_REGISTRY_NAME on this app", ErrForbidden, name)
		}
	}
	if other := t.runners[key.ID]; other != nil && other != r {
		return false, fmt.Errorf("%w: the id is another instance's", ErrForbidden)
	}
	setAddress(in, r.Address)
	for _, earlier := range slices.Clone(t.claims[r.ID]) {
		if earlier != key {
			t.cancel(earlier)
		}
	}
	return true, nil
}

func (t *Table) checkOwner(caller Caller, key eureka.Key) error {
	owner := caller.App
	if r := t.runners[key.ID]; r != nil && r.key == key {
		owner = r.App
	} else if e := t.entries[key]; e != nil {
		owner = e.origin.App
	}
	switch {
	case owner == caller.App:
		return nil
	case caller.App == "":
		return fmt.Errorf("%w: the platform keeps this entry; stop or scale its app instead", ErrForbidden)
	}
	return fmt.Errorf("%w: the entry is not this app's", ErrForbidden)
}

// writable finds an entry of the caller's own. An app's instances may take an id over from each other, and to the one
// that had it the entry is then unknown.
func (t *Table) writable(caller Caller, key eureka.Key) (*entry, error) {
	e := t.entries[key]
	if e != nil && e.origin == caller.Origin {
		return e, nil
	}
	if err := t.checkOwner(caller, key); err != nil {
		return nil, err
	}
	return nil, ErrUnknown
}

// reclaim follows the replacement of a key's entry. Either may be nil.
func (t *Table) reclaim(key eureka.Key, before, after *entry) {
	var instances []string
	if before != nil {
		t.holders.add(key.App, before.origin.App, -1)
		delete(t.answersTo, key)
		if id := before.origin.Instance; id != "" {
			if t.claims[id] = slices.DeleteFunc(t.claims[id], func(k eureka.Key) bool { return k == key }); len(t.claims[id]) == 0 {
				delete(t.claims, id)
			}
			instances = append(instances, id)
		}
	}
	if after != nil {
		t.holders.add(key.App, after.origin.App, 1)
		if id := after.origin.Instance; id != "" {
			t.claims[id], t.answersTo[key] = append(t.claims[id], key), namesOf(&after.Instance)
			instances = append(instances, id)
		}
	}
	t.relist(key)
	for _, id := range instances {
		if r := t.runners[id]; r != nil {
			t.relist(r.key)
		}
	}
}

// local is what this region lists under a key. A registration shows only while its instance is known to run.
func (t *Table) local(key eureka.Key) *listing.Item {
	if r := t.runners[key.ID]; r != nil && r.key == key && len(t.claims[r.ID]) == 0 {
		return r.standIn
	}
	e := t.entries[key]
	if e == nil {
		return nil
	}
	if id := e.origin.Instance; id != "" && (t.runners[id] == nil || t.runners[id].Ending) {
		return nil
	}
	return &e.Item
}
