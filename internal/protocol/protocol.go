// Package protocol holds the NATS subjects and messages: Cloud Foundry's, of both eras, and our additions.
// A message with a Validate method is checked once, on arrival, by package bus. docs/protocol.md is the reference.
package protocol

import (
	"encoding/json"
	"errors"
	"time"
)

// Subjects that the agent serves or sends.
const (
	SubjectStop              = "dea.stop"
	SubjectUpdate            = "dea.update"
	SubjectFindDroplet       = "dea.find.droplet"
	SubjectStatus            = "dea.status"
	SubjectDropletStatus     = "droplet.status"
	SubjectDiscover          = "dea.discover"
	SubjectLocate            = "dea.locate"
	SubjectHealthManager     = "healthmanager.start"
	SubjectHello             = "dea.start"
	SubjectAdvertise         = "dea.advertise"
	SubjectHeartbeat         = "dea.heartbeat"
	SubjectExited            = "droplet.exited"
	SubjectShutdown          = "dea.shutdown"
	SubjectComponentDiscover = "vcap.component.discover"
	SubjectComponentAnnounce = "vcap.component.announce"
)

// SubjectStart is where one agent takes Start messages.
func SubjectStart(agent string) string { return "dea." + agent + ".start" }

// MB is the unit of every limit and capacity.
const MB = 1 << 20

// DefaultStack is the stack of a message that names none.
const DefaultStack = "host"

// AppID is an app's guid, which the messages call "droplet". Old controllers send it as a number.
type AppID string

// UnmarshalJSON takes a string or a number.
func (id *AppID) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(id)) == nil {
		return nil
	}
	if json.Unmarshal(data, (*json.Number)(id)) == nil {
		return nil
	}
	return errors.New("an app's id must be a string or a number")
}

// Timestamp is Unix time in seconds, with a fraction.
type Timestamp float64

// At converts a time.
func At(t time.Time) Timestamp { return Timestamp(t.UnixMicro()) / 1e6 }

// Time converts back.
func (t Timestamp) Time() time.Time { return time.UnixMicro(int64(t * 1e6)) }

// TimeLayout is how the protocol writes a time as text.
const TimeLayout = "2006-01-02 15:04:05 -0700"

// Empty is the body of a message that carries nothing.
type Empty struct{}
