package controller

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// scope says whose tokens may call an endpoint. An operator's always may.
type scope int

const (
	operatorOnly scope = iota
	ownApp             // also a token that has the {app} of the path
	anyToken           // every token: the handler keeps to the apps that callerOf(r) has
)

// caller is whoever holds a token, for one request.
type caller struct {
	name       string
	apps       []string // by name, in order; an operator has none and may do anything
	token      *token
	sessionEnd time.Time // zero unless it is a browser's session
}

func (t *token) holder() *caller { return &caller{name: t.Name, apps: t.Apps, token: t} }

func (c *caller) isOperator() bool { return len(c.apps) == 0 }

func (c *caller) has(app string) bool {
	_, found := slices.BinarySearch(c.apps, app)
	return found || c.isOperator()
}

// check's refusal is the same whether or not there is such an app.
func (c *caller) check(app string) error {
	if c.has(app) {
		return nil
	}
	return refusef(http.StatusForbidden, "the token %s is not for the app %.80q, only for %.200s; ask an operator for one that is", c.name, app, strings.Join(c.apps, ", "))
}

// checkOperator refuses what, such as "add a route to an address", to a token that is limited to some apps.
func (c *caller) checkOperator(what string) error {
	if c.isOperator() {
		return nil
	}
	return refusef(http.StatusForbidden, "the token %s is limited to some apps, and only an operator's may %s", c.name, what)
}

type callerKey struct{}

// callerOf says who makes a request of an endpoint in the table. The request's context ends if their token is revoked.
func callerOf(r *http.Request) *caller { return r.Context().Value(callerKey{}).(*caller) }

var (
	errUnknownToken = refusef(http.StatusUnauthorized, "the platform does not accept this token; it may have been revoked. Get one from an operator, and give it to dea login")
	errRevoked      = refusef(http.StatusUnauthorized, "the token has been revoked")
)

// identify returns nil for a stranger.
func (l *leader) identify(r *http.Request) *caller {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	if t := l.tokens.withSecret(secret); t != nil {
		return t.holder()
	}
	return l.identifyPass(r, secret)
}

func onlyReads(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Header.Get("Upgrade") == ""
}

func (s scope) admit(who *caller, r *http.Request) error {
	if !who.sessionEnd.IsZero() && !onlyReads(r) {
		return refusef(http.StatusForbidden, "a dashboard session can only read; use the token itself")
	}
	switch s {
	case anyToken:
		return nil
	case ownApp:
		return who.check(r.PathValue("app"))
	default:
		return who.checkOperator("call " + r.Pattern)
	}
}

// guarded lets in only those whom the scope admits.
func guarded(s scope, serve serveFunc) serveFunc {
	return func(l *leader, w http.ResponseWriter, r *http.Request) error {
		who := l.identify(r)
		if who == nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			return errUnknownToken
		}
		if err := s.admit(who, r); err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), callerKey{}, who))
		defer cancel(nil)
		defer context.AfterFunc(who.token.revoked, func() { cancel(errRevoked) })()
		if !who.sessionEnd.IsZero() {
			defer time.AfterFunc(time.Until(who.sessionEnd), func() { cancel(errUnknownToken) }).Stop()
		}
		err := serve(l, w, r.WithContext(ctx))
		if err == nil && !onlyReads(r) {
			// Unlike an app's events, this outlasts the app, and covers what belongs to none. A refused path is left
			// out, since it may hold a secret that was typed in a name's place.
			l.log.Info("request served", "token", who.name, "request", fmt.Sprintf("%s %.300s", r.Method, r.URL.RequestURI()))
		}
		return err
	}
}

// findAppFor finds an app that a request names anywhere but in the {app} of its path.
func (l *leader) findAppFor(who *caller, name string) (*app, error) {
	if err := who.check(name); err != nil {
		return nil, err
	}
	return l.findApp(name)
}

// appsOf lists the apps that a caller has, by name.
func (l *leader) appsOf(who *caller) []*app {
	return slices.DeleteFunc(l.allApps(), func(a *app) bool { return !who.has(a.name) })
}
