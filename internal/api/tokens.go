package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Token is a named credential. One with no apps is an operator's.
type Token struct {
	Name      string    `json:"name"`
	Apps      []string  `json:"apps"`
	Created   time.Time `json:"created,omitzero"` // zero for the platform's first token
	CreatedBy string    `json:"created_by,omitempty"`
	Secret    string    `json:"secret,omitempty"` // only in the answer that makes it
}

// NewToken asks for a token. The apps need not exist yet; without any, it is an operator's.
type NewToken struct {
	Name string   `json:"name"`
	Apps []string `json:"apps,omitempty"`
}

// Pass is a short-lived stand-in for a token, for a browser.
type Pass struct {
	Secret  string    `json:"secret"`
	Expires time.Time `json:"expires"`
}

// Caller describes the client's own token.
func (c *Client) Caller(ctx context.Context) (Token, error) {
	return call[Token](ctx, c, http.MethodGet, "/v1/caller", nil)
}

// Tokens lists the tokens by name, without their secrets.
func (c *Client) Tokens(ctx context.Context) ([]Token, error) {
	return call[[]Token](ctx, c, http.MethodGet, "/v1/tokens", nil)
}

// CreateToken's answer is the only place where the secret is ever shown.
func (c *Client) CreateToken(ctx context.Context, token NewToken) (Token, error) {
	return call[Token](ctx, c, http.MethodPost, "/v1/tokens", token)
}

// RevokeToken also ends the streams and the browser sessions of its holder.
func (c *Client) RevokeToken(ctx context.Context, name string) (Token, error) {
	return call[Token](ctx, c, http.MethodDelete, "/v1/tokens/"+url.PathEscape(name), nil)
}

// DashboardLink signs one browser in, once, within a few minutes.
func (c *Client) DashboardLink(ctx context.Context) (string, error) {
	ticket, err := call[Pass](ctx, c, http.MethodPost, "/v1/tickets", nil)
	// A browser sends the fragment to no server, so it reaches no log.
	return c.base + "/#ticket=" + ticket.Secret, err
}
