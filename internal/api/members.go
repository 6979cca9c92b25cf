package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// JoinPath is where a machine joins a cluster. It is between machines, and no part of the API.
const JoinPath = "/cluster/join"

// NewJoinToken asks for a token with which one machine can join.
type NewJoinToken struct {
	Controller bool `json:"controller,omitempty"`
}

// JoinToken is for dea up --join.
type JoinToken struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// Role is what a machine does in its cluster, besides running instances and a router.
type Role string

// Of the controllers, one leads.
const (
	RoleLeader  Role = "leader"
	RoleStandby Role = "standby"
	RoleWorker  Role = "worker"
)

// Member is a machine that has joined, whether or not it is up.
type Member struct {
	ID      string `json:"id"` // its node's
	Address string `json:"address"`
	Role    Role   `json:"role"`
}

// CreateJoinToken needs a platform that was started with --advertise.
func (c *Client) CreateJoinToken(ctx context.Context, asked NewJoinToken) (JoinToken, error) {
	return call[JoinToken](ctx, c, http.MethodPost, "/v1/join-tokens", asked)
}

// Members lists a cluster's machines in the order in which they joined.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	return call[[]Member](ctx, c, http.MethodGet, "/v1/members", nil)
}

// RevokeMember takes back the credential of a machine, named by its id or address.
func (c *Client) RevokeMember(ctx context.Context, node string) (Member, error) {
	return call[Member](ctx, c, http.MethodDelete, "/v1/members/"+url.PathEscape(node), nil)
}

// Join sends a machine's application. Package cluster has the types.
func Join[Welcome any](ctx context.Context, c *Client, application any) (Welcome, error) {
	return call[Welcome](ctx, c, http.MethodPost, JoinPath, application)
}
