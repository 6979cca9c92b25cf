package instance

import (
	"time"

	"dea/internal/container"
	"dea/internal/protocol"
)

// Record is all that others may know of an instance, and all that is saved of it. It holds no secret: the
// environment stays with the container's dea-init.
type Record struct {
	protocol.Instance
	PrivateID     string                   `json:"private_id"`
	Name          string                   `json:"name"`
	Process       string                   `json:"process,omitempty"` // CF_PROCESS_TYPE
	URIs          []string                 `json:"uris"`
	RouteProtocol protocol.BackendProtocol `json:"route_protocol,omitempty"`
	SHA1          string                   `json:"sha1"`
	Limits        protocol.Limits          `json:"limits"`
	Probe         Probe                    `json:"probe"`
	Egress        []protocol.EgressRule    `json:"egress,omitempty"` // the start message's
	Discovery     Discovery                `json:"discovery,omitzero"`
	LogTicket     string                   `json:"log_ticket,omitempty"`

	State     protocol.State    `json:"state"`
	Since     time.Time         `json:"since"`
	Began     time.Time         `json:"began"`
	Container *container.Handle `json:"container,omitempty"` // from the app's launch
	Port      uint16            `json:"port,omitempty"`      // on the host; it stays here after it is closed
	Healthy   bool              `json:"healthy,omitempty"`   // it has passed its probe
	Ending    *Ending           `json:"ending,omitempty"`
}

// Ending is why an instance has ended or is to.
type Ending struct {
	Reason      protocol.ExitReason `json:"reason"`
	Status      int                 `json:"status"`
	Description string              `json:"description,omitempty"`
}

// notExited is the status of a process that was not seen to exit.
const notExited = -1

// Live says whether the instance runs or is about to, and has not been told to stop.
func (r *Record) Live() bool {
	return r.State == protocol.Starting || r.State == protocol.Running || r.State == protocol.Evacuating
}

// Routed says whether the instance should get requests.
func (r *Record) Routed() bool { return r.Live() && r.Healthy }

// Status is the record as heartbeats give it.
func (r *Record) Status() protocol.InstanceStatus {
	status := protocol.InstanceStatus{Instance: r.Instance, State: r.State, Since: protocol.At(r.Since)}
	if r.State == protocol.Crashed {
		status.ExitStatus, status.ExitDescription = &r.Ending.Status, r.Ending.Description
	}
	return status
}
