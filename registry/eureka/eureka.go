// Package eureka is Eureka's wire format: the records, read as leniently as its clients write them, and written as
// strictly as they read them, in JSON and XML. It holds no state.
package eureka

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Status says whether an instance wants traffic.
type Status string

// Only Up gets traffic. As an override, Unknown means none.
const (
	Up           Status = "UP"
	Down         Status = "DOWN"
	Starting     Status = "STARTING"
	OutOfService Status = "OUT_OF_SERVICE"
	Unknown      Status = "UNKNOWN"
)

// ParseStatus takes any letter case, and gives Unknown and false for other text.
func ParseStatus(text string) (Status, bool) {
	for _, status := range []Status{Up, Down, Starting, OutOfService, Unknown} {
		if strings.EqualFold(text, string(status)) {
			return status, true
		}
	}
	return Unknown, false
}

// Action is what last happened to an instance. In a delta it says how to apply the record.
type Action string

// Added and Modified both mean "keep this record".
const (
	Added    Action = "ADDED"
	Modified Action = "MODIFIED"
	Deleted  Action = "DELETED"
)

// The data centres that Eureka knows.
const (
	MyOwn   = "MyOwn"
	Amazon  = "Amazon"
	Netflix = "Netflix"
)

// The lease of an instance that names none.
const (
	DefaultRenewalSeconds = 30
	DefaultLeaseSeconds   = 90
)

// DeltaWindow is how long a change stays in the delta.
const DeltaWindow = 3 * time.Minute

// Instance is one registration. Its timestamps are Unix milliseconds.
type Instance struct {
	App      string // upper case
	ID       string // unique within App
	HostName string
	IPAddr   string

	Port, SecurePort Port
	VIP, SecureVIP   string // names, with commas between them
	Status, Override Status
	Metadata         map[string]string
	Lease            Lease

	HomePageURL, StatusPageURL           string
	HealthCheckURL, SecureHealthCheckURL string

	DataCenter         *DataCenter // nil is written as MyOwn
	AppGroup, ASG, SID string
	CountryID          int32
	Coordinating       bool

	Dirty   int64 // the client's version stamp for this record
	Updated int64
	Action  Action
}

// Port is a port that clients use only if it is enabled.
type Port struct {
	Number  uint16
	Enabled bool
}

// DataCenter is where an instance runs. Only Amazon has metadata.
type DataCenter struct {
	Name     string
	Metadata map[string]string
}

// Lease is two periods that the client chooses, and four timestamps that the server fills in.
type Lease struct {
	RenewalSeconds, DurationSeconds         int32
	Registered, Renewed, Evicted, ServiceUp int64
}

// Renewal is how often the instance renews.
func (l Lease) Renewal() time.Duration { return time.Duration(l.RenewalSeconds) * time.Second }

// Duration is how long the instance stays listed without a renewal.
func (l Lease) Duration() time.Duration { return time.Duration(l.DurationSeconds) * time.Second }

// Key names an instance.
type Key struct {
	App string `json:"app"`
	ID  string `json:"id"`
}

// Key names the instance.
func (in *Instance) Key() Key { return Key{in.App, in.ID} }

// Compare orders by app, then by id.
func (k Key) Compare(other Key) int {
	if order := strings.Compare(k.App, other.App); order != 0 {
		return order
	}
	return strings.Compare(k.ID, other.ID)
}

// Counts is the number of instances in each status.
type Counts map[Status]int

// Hash is apps__hashcode, with which a client checks its copy after a delta.
func (c Counts) Hash() string {
	var hash strings.Builder
	for _, status := range slices.Sorted(maps.Keys(c)) {
		if c[status] > 0 {
			hash.WriteString(string(status) + "_" + strconv.Itoa(c[status]) + "_")
		}
	}
	return hash.String()
}
