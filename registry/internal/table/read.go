package table

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"dea/registry/eureka"
	"dea/registry/internal/listing"
)

// views is what is listed, in each of the ways that it is asked for.
type views struct {
	home                   *listing.View
	apps, vips, secureVIPs listing.Index
	appsOfID               map[string][]string

	regions map[string]map[eureka.Key]*listing.Item
	merged  map[string]*mergedView // made when first asked for, by their regions' names
}

// mergedView is this region and some others. Where they share a key, the first has it.
type mergedView struct {
	*listing.View
	regions []string
}

func newViews() views {
	return views{
		home: listing.NewView(), apps: listing.Index{}, vips: listing.Index{}, secureVIPs: listing.Index{},
		appsOfID: map[string][]string{}, regions: map[string]map[eureka.Key]*listing.Item{}, merged: map[string]*mergedView{},
	}
}

// relist brings every view up to date for one key.
func (t *Table) relist(key eureka.Key) {
	item := t.local(key)
	if before := t.home.Set(key, item); before != item {
		t.reindex(key, before, item)
	}
	for _, view := range t.merged {
		view.Set(key, t.firstOf(view.regions, key))
	}
}

func (v *views) reindex(key eureka.Key, before, after *listing.Item) {
	if before != nil {
		v.eachIndex(before, func(index listing.Index, name string) { index.Remove(name, key) })
		if v.appsOfID[key.ID] = slices.DeleteFunc(v.appsOfID[key.ID], func(app string) bool { return app == key.App }); len(v.appsOfID[key.ID]) == 0 {
			delete(v.appsOfID, key.ID)
		}
	}
	if after != nil {
		v.eachIndex(after, func(index listing.Index, name string) { index.Put(name, after) })
		v.appsOfID[key.ID] = append(v.appsOfID[key.ID], key.App)
	}
}

func isComma(r rune) bool { return r == ',' }

func (v *views) eachIndex(item *listing.Item, visit func(index listing.Index, name string)) {
	visit(v.apps, item.App)
	for name := range strings.FieldsFuncSeq(item.VIP, isComma) {
		visit(v.vips, name)
	}
	for name := range strings.FieldsFuncSeq(item.SecureVIP, isComma) {
		visit(v.secureVIPs, name)
	}
}

func (v *views) firstOf(regions []string, key eureka.Key) *listing.Item {
	item := v.home.Get(key)
	for _, region := range regions {
		if item == nil {
			item = v.regions[region][key]
		}
	}
	return item
}

func (v *views) expireDeltas() {
	v.home.Expire()
	for _, view := range v.merged {
		view.Expire()
	}
}

func (v *views) trimIndexes() {
	for _, index := range []listing.Index{v.apps, v.vips, v.secureVIPs} {
		for _, l := range index {
			l.Trim()
		}
	}
}

// SetRegion replaces the copy of a remote region. It is called from one goroutine for each.
func (t *Table) SetRegion(name string, instances []eureka.Instance) {
	t.mu.RLock()
	before := t.regions[name] // replaced, never changed
	t.mu.RUnlock()
	after := make(map[eureka.Key]*listing.Item, len(instances))
	var changed []eureka.Key
	for _, in := range instances {
		item := before[in.Key()]
		if item != nil {
			item.Renewed.Store(in.Lease.Renewed)
			in.Lease.Renewed = item.Lease.Renewed
		}
		if in.Action = eureka.Added; item == nil || !reflect.DeepEqual(item.Instance, in) {
			item = listing.NewItem(&in)
			changed = append(changed, in.Key())
		}
		after[in.Key()] = item
	}
	for key := range before {
		if after[key] == nil {
			changed = append(changed, key)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.regions[name] = after
	for _, key := range changed {
		t.relist(key)
	}
}

// Listing is every instance, or with delta the recent changes, of this region and the others named.
func (t *Table) Listing(regions []string, delta bool, shape listing.Shape) listing.Document {
	view := t.home
	if len(regions) > 0 {
		view = t.merge(slices.Compact(slices.Sorted(slices.Values(regions))))
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if delta {
		return view.Delta(shape)
	}
	return view.Full(shape)
}

func (t *Table) merge(regions []string) *listing.View {
	name := strings.Join(regions, ",")
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.merged[name] == nil {
		view := &mergedView{View: listing.NewView(), regions: regions}
		for item := range t.home.All() {
			view.Set(item.Key(), item)
		}
		for _, region := range regions {
			for key := range t.regions[region] {
				view.Set(key, t.firstOf(regions, key))
			}
		}
		t.merged[name] = view
	}
	return t.merged[name].View
}

// Application is false if the app has no instance.
func (t *Table) Application(name string, shape listing.Shape) (listing.Document, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.apps.Application(name, shape)
}

// VIP is the instances that have a virtual address.
func (t *Table) VIP(name string, secure bool, shape listing.Shape) listing.Document {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if secure {
		return t.secureVIPs.VIP(name, shape)
	}
	return t.vips.VIP(name, shape)
}

// Instance finds one, in any app if the key names none. A lease that is about to be evicted is not found.
func (t *Table) Instance(key eureka.Key) (*eureka.Instance, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	apps := []string{key.App}
	if key.App == "" {
		apps = t.appsOfID[key.ID]
	}
	for _, key.App = range apps {
		if item, e := t.home.Get(key), t.entries[key]; item != nil && (e == nil || !t.doomed(e)) {
			return new(item.Current()), nil
		}
	}
	return nil, ErrUnknown
}

// Instances is an app's, in order.
func (t *Table) Instances(app string) []*listing.Item {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if l := t.apps[app]; l != nil {
		return slices.Collect(l.All())
	}
	return nil
}

// Overrides is the statuses that operators have set, by instance id.
func (t *Table) Overrides() map[string]eureka.Status {
	t.mu.RLock()
	defer t.mu.RUnlock()
	overrides := map[string]eureka.Status{}
	for key, e := range t.entries {
		if e.Override != eureka.Unknown {
			overrides[key.ID] = e.Override
		}
	}
	return overrides
}

// Summary is the table in figures.
type Summary struct {
	Instances  int
	Apps       map[string]eureka.Counts
	Preserving bool
}

// Summary is how things stand now.
func (t *Table) Summary() Summary {
	t.mu.RLock()
	defer t.mu.RUnlock()
	summary := Summary{Instances: t.home.Len(), Apps: make(map[string]eureka.Counts, len(t.apps)), Preserving: t.partition.holding}
	for name, l := range t.apps {
		summary.Apps[name] = maps.Clone(l.Counts())
	}
	return summary
}
