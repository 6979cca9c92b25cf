package bus

import (
	"log/slog"

	"github.com/nats-io/nats.go"
)

// Access is what another process on the same machine needs to connect as a part of dea up does.
type Access struct {
	URL   string `json:"url"`             // with credentials
	Inbox string `json:"inbox,omitempty"` // the prefix of its reply subjects, in a cluster
}

// Connect is the package's, with this access.
func (a Access) Connect(name string, log *slog.Logger, options ...nats.Option) (*Bus, error) {
	if a.Inbox != "" {
		options = append(options, nats.CustomInboxPrefix(a.Inbox))
	}
	return Connect([]string{a.URL}, name, log, options...)
}
