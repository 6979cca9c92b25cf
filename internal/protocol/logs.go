package protocol

import (
	"errors"
	"strings"
)

// SubjectFinishedLogs is where one node sends FinishedLogs. For every node's, give "*".
func SubjectFinishedLogs(node string) string { return "node." + node + ".logs" }

// SubjectLogsTaken is where one node hears LogsTaken.
func SubjectLogsTaken(node string) string { return "dea." + node + ".logs" }

// NodeOfFinishedLogs is the inverse of SubjectFinishedLogs.
func NodeOfFinishedLogs(subject string) string {
	return strings.TrimSuffix(strings.TrimPrefix(subject, "node."), ".logs")
}

// FinishedLogBytes is how much of the end of each stream a FinishedLog holds.
const FinishedLogBytes = 256 << 10

// FinishedLog is the end of what an instance or a staging wrote. A staging has its task's id, and no version.
type FinishedLog struct {
	App     AppID  `json:"droplet"`
	Version string `json:"version"`
	ID      string `json:"instance"`
	Index   int    `json:"index"`
	Ticket  string `json:"log_ticket"` // as the order had it
	Last    int64  `json:"last"`       // the time of its last line, in Unix nanoseconds; 0 if it has none
	Cut     bool   `json:"cut"`        // earlier lines are left out
	Lines   []byte `json:"lines"`      // as the directory server sends them, in one Zstandard frame
}

// FinishedLogs is repeated until it is answered with LogsTaken.
type FinishedLogs struct {
	Logs []FinishedLog `json:"logs"`
}

// Validate bounds the names, which are stored.
func (f FinishedLogs) Validate() error {
	for _, log := range f.Logs {
		if log.ID == "" || max(len(log.ID), len(log.Version)) > maxNameBytes {
			return errors.New("a log's instance or version is missing or too long")
		}
	}
	return nil
}

// LogsTaken names the logs that need not be sent again.
type LogsTaken struct {
	IDs []string `json:"instances"`
}
