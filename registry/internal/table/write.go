package table

import (
	"cmp"
	"maps"
	"time"

	"dea/registry/eureka"
)

const (
	// maxRecordBytes leaves room for what is stored with a record in one NATS message.
	maxRecordBytes = 1<<20 - 8<<10
	// overrideLife is how long an override outlasts the instance's last call.
	overrideLife = time.Hour
	// maxSiblings bounds the search for an instance with the same metadata.
	maxSiblings = 8
)

// Caller is who asks for a write. The zero value is a client outside the platform.
type Caller struct {
	Origin
	Peer bool // a Eureka server that passes on its clients' calls
}

// Register stores an instance, which it may change, and begins a new lease.
func (t *Table) Register(caller Caller, in *eureka.Instance) error {
	if tooLarge(in) {
		return ErrTooLarge
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if listed, err := t.admit(caller, in); !listed {
		return err
	}
	now := time.Now().UnixMilli()
	in.Dirty = cmp.Or(in.Dirty, now)
	in.Lease.ServiceUp = 0
	var stored eureka.Status
	if before := t.entries[in.Key()]; before != nil && before.origin == caller.Origin {
		if in.Dirty < before.Dirty {
			*in = before.Instance
		}
		stored, in.Lease.ServiceUp = before.Status, before.Lease.ServiceUp
		if before.Override != eureka.Unknown && t.silence(before) < overrideLife {
			in.Override = before.Override
		}
	}
	in.Status = effectiveStatus(in, stored, caller.Peer)
	in.Lease.Registered, in.Lease.Evicted = now, 0
	t.write(caller, in, eureka.Added)
	return nil
}

func tooLarge(in *eureka.Instance) bool {
	text, _ := in.MarshalJSON() // it never fails
	// The name and id are stored again, as the record's key.
	return len(text)+6*(len(in.App)+len(in.ID)) > maxRecordBytes
}

// effectiveStatus trusts an instance that says it is not ready, then an operator. Only an operator or a peer moves
// an instance between UP and OUT_OF_SERVICE.
func effectiveStatus(in *eureka.Instance, stored eureka.Status, fromPeer bool) eureka.Status {
	ready := func(status eureka.Status) bool { return status == eureka.Up || status == eureka.OutOfService }
	switch {
	case !ready(in.Status):
		return in.Status
	case in.Override != eureka.Unknown:
		return in.Override
	case !fromPeer && ready(stored):
		return stored
	}
	return in.Status
}

func (t *Table) write(caller Caller, in *eureka.Instance, action eureka.Action) {
	now := time.Now().UnixMilli()
	in.Action, in.Updated, in.Lease.Renewed = action, now, now
	if in.Status == eureka.Up && in.Lease.ServiceUp == 0 {
		in.Lease.ServiceUp = now
	}
	t.put(t.newEntry(in, t.nextVersion(), caller.Origin))
	t.changed(in.Key())
}

func (t *Table) newEntry(in *eureka.Instance, version Version, origin Origin) *entry {
	e := &entry{version: version, origin: origin}
	e.Instance = *in
	t.borrow(&e.Instance)
	e.Renewed.Store(in.Lease.Renewed)
	e.since.Store(int64(t.now()))
	return e
}

// borrow keeps once what an app's instances have in common. Nothing changes a stored map.
func (t *Table) borrow(in *eureka.Instance) {
	siblings, tried := t.apps[in.App], 0
	if siblings == nil {
		return
	}
	for sibling := range siblings.All() {
		if sibling.VIP == in.VIP && sibling.SecureVIP == in.SecureVIP {
			in.VIP, in.SecureVIP = sibling.VIP, sibling.SecureVIP
		}
		if a, b := sibling.DataCenter, in.DataCenter; a != nil && b != nil && a.Name == b.Name && maps.Equal(a.Metadata, b.Metadata) {
			in.DataCenter = a
		}
		if len(in.Metadata) > 0 && maps.Equal(sibling.Metadata, in.Metadata) {
			in.Metadata = sibling.Metadata
			return
		}
		if tried++; tried == maxSiblings {
			return
		}
	}
}

// Renew extends a lease. Dirty is the caller's stamp, or 0.
func (t *Table) Renew(caller Caller, key eureka.Key, dirty int64) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e, err := t.writable(caller, key)
	if err != nil {
		return err
	}
	if e.Status == eureka.Unknown {
		return ErrUnknown
	}
	t.renew(e)
	switch {
	case dirty > e.Dirty:
		return ErrBehind
	case dirty != 0 && dirty < e.Dirty:
		return ErrAhead
	}
	return nil
}

func (t *Table) renew(e *entry) {
	now := time.Now()
	e.since.Store(int64(now.Sub(t.began)))
	e.Renewed.Store(now.UnixMilli())
	e.viaPeer.Store(false)
	if !e.unshared.Swap(true) {
		t.sharing.Lock()
		t.unshared = append(t.unshared, e)
		t.sharing.Unlock()
	}
}

// Cancel removes an instance.
func (t *Table) Cancel(caller Caller, key eureka.Key) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.writable(caller, key)
	if err == nil {
		t.cancel(key)
	}
	return err
}

func (t *Table) cancel(key eureka.Key) {
	t.bury(key, t.nextVersion(), 0)
	t.changed(key)
}

// Override sets a status that registering again does not undo.
func (t *Table) Override(caller Caller, key eureka.Key, status eureka.Status, dirty int64) error {
	return t.edit(caller, key, eureka.Modified, func(in *eureka.Instance) (bool, error) {
		changes := in.Status != status
		in.Status, in.Override, in.Dirty = status, status, max(in.Dirty, dirty)
		return changes, nil
	})
}

// ClearOverride ends an override, and leaves the instance with the status given.
func (t *Table) ClearOverride(caller Caller, key eureka.Key, status eureka.Status, dirty int64) error {
	return t.edit(caller, key, eureka.Modified, func(in *eureka.Instance) (bool, error) {
		changes := in.Override != eureka.Unknown
		in.Status, in.Override, in.Dirty = status, eureka.Unknown, max(in.Dirty, dirty)
		return changes, nil
	})
}

// MergeMetadata adds keys and replaces values.
func (t *Table) MergeMetadata(caller Caller, key eureka.Key, metadata map[string]string) error {
	return t.edit(caller, key, eureka.Added, func(in *eureka.Instance) (bool, error) {
		merged := make(map[string]string, len(in.Metadata)+len(metadata))
		maps.Copy(merged, in.Metadata)
		maps.Copy(merged, metadata)
		if in.Metadata = merged; tooLarge(in) {
			return false, ErrTooLarge
		}
		return true, nil
	})
}

// edit renews the lease, and stores the copy that it hands to change if that says so.
func (t *Table) edit(caller Caller, key eureka.Key, action eureka.Action, change func(*eureka.Instance) (bool, error)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.writable(caller, key)
	if err != nil {
		return err
	}
	t.renew(e)
	in := e.Instance
	changed, err := change(&in)
	if changed {
		t.write(caller, &in, action)
	}
	return err
}
