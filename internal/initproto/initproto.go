// Package initproto is how the agent commands dea-init: one connection to its socket for each request.
// A dea-init outlives the agent that made it, so every message carries Version.
package initproto

import "time"

// Version changes when an agent and a dea-init of different builds could misunderstand each other.
const Version = 1

// ListenerFD is the listening socket that dea-init inherits.
const ListenerFD = 3

// Log files, in the folder that Setup hands over. At RotateBytes one is renamed with RotatedSuffix.
const (
	StdoutLog     = "stdout.log"
	StderrLog     = "stderr.log"
	RotatedSuffix = ".1"
	RotateBytes   = 16 << 20
)

// Request has exactly one of its operations set.
type Request struct {
	Version int    `json:"version"`
	Setup   *Setup `json:"setup,omitempty"`
	Run     *Run   `json:"run,omitempty"`
	Watch   bool   `json:"watch,omitempty"` // answered as a Run of the app would be, if there was one
	Stop    *Stop  `json:"stop,omitempty"`
	Remark  string `json:"remark,omitempty"` // a line of the platform's, for the error log
	// Signal is for the app's main process. On the connection of a Run, it is for that process's group, and has no reply.
	Signal int `json:"signal,omitempty"`
}

// RemarkLine is how the platform speaks in an app's log.
func RemarkLine(text string) string { return "[dea: " + text + "]\n" }

// Setup comes first, once, with the log folder's descriptor.
type Setup struct {
	Seccomp []byte `json:"seccomp"` // struct sock_filter entries
}

// Run gets two replies: when the process has started, and when it has exited. It comes with three descriptors for
// standard input, output and error, or with none, and then the output goes to the log files.
type Run struct {
	Args      []string `json:"args"`
	Otherwise []string `json:"otherwise,omitempty"` // run instead, if Args cannot be
	Env       []string `json:"env"`                 // if null, the app's, which the agent then need not keep
	Dir       string   `json:"dir"`
	Umask     int      `json:"umask"`
	FDs       int      `json:"fds"`
	Processes int      `json:"processes"`
	// App marks the container's one main process. It survives the connection, its exit status is kept, and its
	// exit ends every other process. Any other process is killed, with its group, if the connection closes first.
	App bool `json:"app,omitempty"`
	// Guest marks a user's command. It is the first to be killed for memory, and its end is that of all that it started.
	Guest    bool `json:"guest,omitempty"`
	Terminal bool `json:"terminal,omitempty"` // its standard input is to be its controlling terminal
}

// Stop sends SIGTERM to every process, SIGKILL after Grace, and is answered when none is left.
type Stop struct {
	Grace time.Duration `json:"grace"`
}

// Reply answers a request.
type Reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	Exit    *Exit  `json:"exit,omitempty"`
}

// Exit is how a process ended.
type Exit struct {
	Status  int  `json:"status"` // 128+n for signal n, as a shell reports it
	Signal  int  `json:"signal,omitempty"`
	WithApp bool `json:"with_app,omitempty"` // it was killed because the app exited
}
