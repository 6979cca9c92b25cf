// Package backup writes every stream of a live store to one archive, and fills an empty store from it. It keeps no
// state, and needs nothing of the parts that are writing to the store meanwhile.
//
// An archive is a tar in one checksummed zstd frame, which is closed only when the backup is whole:
//
//	backup.json        the Header
//	streams/NAME       a stream's settings, before any of its messages
//	messages/NAME/SEQ  a message, with its subject and headers in PAX records
package backup

import (
	"encoding/json"
	"time"
)

// format changes when an older dea would misread an archive.
const format = 1

const (
	headerEntry  = "backup.json"
	streamsDir   = "streams"
	messagesDir  = "messages"
	subjectField = "DEA.subject"
	headersField = "DEA.headers"

	maxEntry = 64 << 20 // the most that a NATS server can be set to take
)

// Header is what a backup holds besides the store.
type Header struct {
	Format  int             `json:"format"`
	Version string          `json:"version"` // of the dea that wrote it
	Time    time.Time       `json:"time"`
	Secrets json.RawMessage `json:"secrets"`
	Stacks  []Stack         `json:"stacks,omitempty"`
}

// Stack is one that the machine had. Its files are not in the backup.
type Stack struct {
	Name   string `json:"name"`
	Source string `json:"source"`
}
