package protocol

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"dea/internal/form"
)

// SubjectExec is where one agent takes Exec messages. It is ours, as are the three below.
func SubjectExec(agent string) string { return "dea." + agent + ".exec" }

// SubjectSignal is where one agent takes SendSignal messages.
func SubjectSignal(agent string) string { return "dea." + agent + ".signal" }

// SubjectSessionIn carries a session's frames to the agent.
func SubjectSessionIn(agent, session string) string { return "dea." + agent + ".session." + session }

// SubjectSessionOut carries a session's frames from the agent.
func SubjectSessionOut(agent, session string) string { return "node." + agent + ".session." + session }

// Exec runs a command for as long as its session lasts: inside an instance, or in one that is started for it alone.
type Exec struct {
	Session  string  `json:"session"`
	Command  Command `json:"command"`
	Instance string  `json:"instance,omitempty"`
	Start    *Start  `json:"start_message,omitempty"`
}

var sessionForm = form.Of(`^[A-Za-z0-9]{1,64}$`)

// Validate wants a session that can be part of a subject, and one place to run.
func (e Exec) Validate() error {
	switch {
	case !sessionForm.MatchString(e.Session):
		return errors.New("session must be up to 64 letters and digits")
	case (e.Instance == "") == (e.Start == nil):
		return errors.New("one of instance and start_message is required")
	case e.Start != nil:
		return errors.Join(e.Command.Validate(), e.Start.Validate())
	}
	return e.Command.Validate()
}

// Command is a program and its arguments, which no shell reads.
type Command struct {
	Args     []string  `json:"args"`
	Terminal *Terminal `json:"terminal,omitempty"` // without one, the three streams are pipes
}

// Terminal is the user's.
type Terminal struct {
	Type string `json:"type,omitempty"` // for TERM
	Size
}

// Size is a terminal's, in characters.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// MaxCommandBytes bounds a command's arguments together.
const MaxCommandBytes = 64 << 10

// Validate's errors hold no argument, since one may be a secret.
func (c Command) Validate() error {
	if len(c.Args) == 0 || c.Args[0] == "" {
		return errors.New("the command is empty")
	}
	total := 0
	for i, arg := range c.Args {
		if !utf8.ValidString(arg) || strings.ContainsRune(arg, 0) {
			return fmt.Errorf("word %d of the command is not UTF-8 text; send such bytes on standard input", i+1)
		}
		total += len(arg) + 1
	}
	if total > MaxCommandBytes {
		return fmt.Errorf("the command is over the limit of %d KB; send its data on standard input", MaxCommandBytes>>10)
	}
	if c.Terminal != nil && (len(c.Terminal.Type) > maxNameBytes || strings.ContainsRune(c.Terminal.Type, 0)) {
		return errors.New("TERM does not name a terminal")
	}
	return nil
}

// SendSignal signals the main process of each live instance that matches. It is answered with Signalled.
type SendSignal struct {
	Filter
	Signal Signal `json:"signal"`
}

// Validate wants an app and a known signal.
func (s SendSignal) Validate() error {
	_, err := s.Signal.Number()
	return cmp.Or(s.Filter.Validate(), err)
}

// Signalled lists the instances that got the signal.
type Signalled struct {
	Instances []string `json:"instances"`
}

// Signal is a name such as HUP or SIGHUP, in any letter case, or Linux's number for one.
type Signal string

// signalNames are in Linux's order, from 1. A client's own system may number them otherwise.
var signalNames = strings.Fields(`HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
	STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS`)

// Number is Linux's.
func (s Signal) Number() (int, error) {
	const lastRealTime = 64
	if i := slices.Index(signalNames, strings.TrimPrefix(strings.ToUpper(string(s)), "SIG")); i >= 0 {
		return i + 1, nil
	}
	if number, err := strconv.Atoi(string(s)); err == nil && number >= 1 && number <= lastRealTime {
		return number, nil
	}
	return 0, fmt.Errorf("%.32q is not a signal; use a name such as HUP, USR1 or QUIT", s)
}
