package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"

	"github.com/coder/websocket"

	"dea/internal/attach"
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

// Exec starts a command inside an instance. Closing the socket kills it.
func (c *Client) Exec(ctx context.Context, app, instance string, command protocol.Command) (attach.Socket, error) {
	return c.attach(ctx, appPath(app, "instances", instance, "exec"), command)
}

// Run starts a command in a container of its own, which has the web process's sizes unless others are given.
func (c *Client) Run(ctx context.Context, app string, memoryMB, diskMB *int, command protocol.Command) (attach.Socket, error) {
	query := url.Values{}
	for name, size := range map[string]*int{"memory_mb": memoryMB, "disk_mb": diskMB} {
		if size != nil {
			query.Set(name, strconv.Itoa(*size))
		}
	}
	return c.attach(ctx, appPath(app, "run")+"?"+query.Encode(), command)
}

func (c *Client) attach(ctx context.Context, path string, command protocol.Command) (attach.Socket, error) {
	if err := command.Validate(); err != nil {
		return attach.Socket{}, err
	}
	conn, response, err := websocket.Dial(ctx, c.base+path, &websocket.DialOptions{
		HTTPClient: c.HTTP, HTTPHeader: http.Header{"Authorization": {"Bearer " + c.token}},
	})
	if err != nil && response != nil && response.Body != nil {
		return attach.Socket{}, c.refusal(response)
	} else if err != nil {
		return attach.Socket{}, c.noAnswer(ctx, err)
	}
	socket := attach.NewSocket(conn)
	first, _ := json.Marshal(command) // plain data cannot fail
	if err := socket.Send(ctx, first); err != nil {
		socket.CloseNow() //nolint:errcheck // it has failed already
		return attach.Socket{}, c.noAnswer(ctx, err)
	}
	return socket, nil
}
