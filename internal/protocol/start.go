package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"dea/internal/form"
)

// Start asks one agent to run one instance. App, Version and Index together name it: a repeat is ignored.
type Start struct {
	App                AppID           `json:"droplet"`
	Version            string          `json:"version"`
	Name               string          `json:"name"`
	Index              *int            `json:"index"`
	Partition          string          `json:"cc_partition"`
	URIs               []string        `json:"uris"`
	SHA1               string          `json:"sha1"`
	DropletURL         string          `json:"executableUri"`
	Limits             Limits          `json:"limits"`
	Env                []string        `json:"env"`
	Services           []Service       `json:"services"`
	Prod               bool            `json:"prod,omitempty"`
	Stack              string          `json:"stack,omitempty"`
	Command            string          `json:"start_command,omitempty"`
	HealthCheckTimeout int             `json:"health_check_timeout,omitempty"` // seconds
	VCAPApplication    RawObject       `json:"vcap_application,omitempty"`
	Egress             []EgressRule    `json:"egress_network_rules,omitempty"`
	HealthCheck        HealthCheck     `json:"health_check,omitzero"`    // ours
	RouteProtocol      BackendProtocol `json:"route_protocol,omitempty"` // ours: what the router speaks to the app
	Discovery          Discovery       `json:"discovery,omitzero"`       // ours
	LogTicket          string          `json:"log_ticket,omitempty"`     // ours: at its end, send a FinishedLog with this
}

// RawObject is a JSON object that is passed on with a few keys laid over it.
type RawObject map[string]json.RawMessage

// Limits are an instance's quotas.
type Limits struct {
	MemoryMB int `json:"mem"`
	DiskMB   int `json:"disk"`
	FDs      int `json:"fds"`
}

// Service is a binding. Its fields are the ones that reach VCAP_SERVICES.
type Service struct {
	Name           string          `json:"name"`
	Label          string          `json:"label"`
	Tags           []string        `json:"tags,omitzero"`
	Plan           *string         `json:"plan,omitempty"`
	PlanOption     *string         `json:"plan_option,omitempty"`
	Credentials    json.RawMessage `json:"credentials,omitempty"`
	SyslogDrainURL *string         `json:"syslog_drain_url,omitempty"`
}

// HealthCheckType is how an instance is probed.
type HealthCheckType string

// With no type, an instance that has URIs gets the port check and any other the process check.
const (
	HealthPort    HealthCheckType = "port"
	HealthHTTP    HealthCheckType = "http"
	HealthProcess HealthCheckType = "process"
)

// HealthCheck is the probe that runs until an instance is healthy, and then for its whole life. Zero is the default.
type HealthCheck struct {
	Type              HealthCheckType `json:"type,omitempty"`
	Endpoint          string          `json:"endpoint,omitempty"`           // for http; "/"
	InvocationTimeout int             `json:"invocation_timeout,omitempty"` // seconds; 1
	Interval          int             `json:"interval,omitempty"`           // seconds, once RUNNING; 30
}

// Limits on a message.
const (
	MaxVariableBytes    = 128<<10 - 1 // NAME=value; the kernel's limit counts the closing NUL
	MaxEnvironmentBytes = 256 << 10
	maxNameBytes        = 128 // of those that every heartbeat repeats
	maxSizeMB           = 1 << 30
	maxSeconds          = 1 << 30
)

var sha1Form = form.Of(`^[0-9a-f]{40}$`)

// Validate checks everything that a start needs.
func (s Start) Validate() error {
	if !sha1Form.MatchString(s.SHA1) {
		return errors.New("sha1 must be 40 lower-case hex digits")
	}
	return s.ValidateUnstaged()
}

// ValidateUnstaged checks all but the droplet, which a staging request's start message does not have yet.
func (s Start) ValidateUnstaged() error {
	switch {
	case s.App == "" || s.Version == "" || s.Name == "":
		return errors.New("droplet, version and name are required")
	case max(len(s.App), len(s.Version), len(s.Partition)) > maxNameBytes:
		return fmt.Errorf("droplet, version and cc_partition may have up to %d bytes each", maxNameBytes)
	case s.Index == nil || *s.Index < 0:
		return errors.New("index is required, and counts from 0")
	case s.HealthCheckTimeout < 0 || s.HealthCheckTimeout > maxSeconds:
		return errors.New("health_check_timeout is out of range")
	case strings.ContainsRune(s.Command, 0):
		return errors.New("start_command holds a NUL byte")
	}
	return errors.Join(s.Limits.Validate(), s.HealthCheck.Validate(), ValidateEnv(s.Env), ValidateEgress(s.Egress), s.Discovery.Validate())
}

// Validate wants all three limits.
func (l Limits) Validate() error {
	if min(l.MemoryMB, l.DiskMB, l.FDs) <= 0 || max(l.MemoryMB, l.DiskMB, l.FDs) > maxSizeMB {
		return fmt.Errorf("limits needs mem, disk and fds, each from 1 to %d", maxSizeMB)
	}
	return nil
}

// Validate checks the type, the endpoint and the times.
func (h HealthCheck) Validate() error {
	switch h.Type {
	case "", HealthPort, HealthHTTP, HealthProcess:
	default:
		return fmt.Errorf("health check type %q is not port, http or process", h.Type)
	}
	if h.Endpoint != "" && !strings.HasPrefix(h.Endpoint, "/") {
		return fmt.Errorf("health check endpoint %q must begin with /", h.Endpoint)
	}
	if min(h.InvocationTimeout, h.Interval) < 0 || max(h.InvocationTimeout, h.Interval) > maxSeconds {
		return errors.New("a health check's time is out of range")
	}
	return nil
}

// ValidateEnv checks NAME=value pairs against what a process can be given. Its errors never hold a value.
func ValidateEnv(env []string) error {
	total := 0
	for _, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		switch {
		case name == "":
			return errors.New("an environment variable has no name")
		case strings.ContainsRune(pair, 0):
			return fmt.Errorf("environment variable %.64q holds a NUL byte", name)
		case len(pair) > MaxVariableBytes:
			return fmt.Errorf("environment variable %.64q is over the limit of 128 KB", name)
		}
		total += len(pair)
	}
	if total > MaxEnvironmentBytes {
		return fmt.Errorf("the environment is %d KB, over the limit of 256 KB", total>>10)
	}
	return nil
}
