package api

import (
	"context"
	"net/http"

	"dea/internal/protocol"
)

// Signal is for the main process of each of an app's instances, or of some.
type Signal struct {
	Signal   protocol.Signal `json:"signal"`
	Process  string          `json:"process,omitempty"`
	Instance string          `json:"instance,omitempty"` // an id
}

// Signal returns the instances that got it, and fails if any did not.
func (c *Client) Signal(ctx context.Context, app string, signal Signal) ([]Instance, error) {
	return call[[]Instance](ctx, c, http.MethodPost, appPath(app, "signal"), signal)
}
