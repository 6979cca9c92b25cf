// Package doctor examines a machine for what the platform needs. It changes nothing there, though the kernel may load
// a module that it is asked about, and it can run beside a live platform.
package doctor

import (
	"fmt"
	"strings"

	"dea/internal/install"
)

// Status is how a check came out.
type Status string

// A failure keeps the platform from working. A warning may matter to some uses.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Finding is one thing that a check found.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Listener is a port that the platform will open.
type Listener struct{ Flag, Addr string }

// Config describes the platform that is to run.
type Config struct {
	Install   *install.Install // found, not opened
	ToolsDir  string
	Listeners []Listener
}

// Examine gives each check's problems, or one finding that says what is well. It needs root.
func Examine(cfg Config) []Finding {
	var findings []Finding
	for _, c := range []struct {
		name string
		run  func(*exam) string
	}{
		{"kernel", checkKernel}, {"cgroups", checkCgroups}, {"loop", checkLoops}, {"nftables", checkNftables}, {"tools", checkTools},
		{"subnet", checkSubnet}, {"firewalls", checkFirewalls}, {"disk", checkDisk}, {"ports", checkPorts},
	} {
		e := &exam{Config: cfg, check: c.name}
		if well := c.run(e); len(e.problems) == 0 {
			findings = append(findings, Finding{Check: c.name, Status: OK, Detail: well})
		}
		findings = append(findings, e.problems...)
	}
	return findings
}

// exam is one check under way.
type exam struct {
	Config
	check    string
	problems []Finding
}

func (e *exam) note(status Status, fix, format string, args ...any) {
	e.problems = append(e.problems, Finding{e.check, status, fmt.Sprintf(format, args...), fix})
}

// noteError takes an error of the platform's own, which ends with the next step, or nil.
func (e *exam) noteError(status Status, err error) {
	if err == nil {
		return
	}
	detail, fix := err.Error(), ""
	if last := strings.LastIndex(detail, ": "); last >= 0 {
		detail, fix = detail[:last], detail[last+2:]
	}
	e.note(status, fix, "%s", strings.ReplaceAll(detail, "\n", "; "))
}
