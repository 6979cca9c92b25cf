package controller

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"dea/internal/api"
)

// A browser never keeps a token. It keeps a session, which stands for one but can only read, and gets it in exchange
// for the token or for a ticket. A ticket is good for nothing else and works once, so it may travel in a link.
const (
	sessionLife = 12 * time.Hour
	ticketLife  = 5 * time.Minute
	keptTickets = 16 // of one token

	sessionKind, ticketKind = "session", "ticket"
	sessionsPattern         = "POST /v1/sessions"
)

type ticket struct {
	digest  string
	expires time.Time
}

func (l *leader) createTicket(_ http.ResponseWriter, r *http.Request) (api.Pass, error) {
	t := callerOf(r).token
	pass := api.Pass{Secret: strings.Join([]string{ticketKind, t.Name, rand.Text()}, "~"), Expires: time.Now().UTC().Add(ticketLife)}
	l.tokens.mu.Lock()
	defer l.tokens.mu.Unlock()
	t.tickets = append(t.tickets[max(0, len(t.tickets)-keptTickets+1):], ticket{digestOf(pass.Secret), pass.Expires})
	return pass, nil
}

func (b *tokenBook) redeem(t *token, secret string) bool {
	digest := digestOf(secret)
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(t.tickets, func(issued ticket) bool { return issued.digest == digest && time.Now().Before(issued.expires) })
	if i >= 0 {
		t.tickets = slices.Delete(t.tickets, i, i+1)
	}
	return i >= 0
}

func (l *leader) createSession(_ http.ResponseWriter, r *http.Request) (api.Pass, error) {
	return l.session(callerOf(r).token, time.Now().Add(sessionLife).Unix()), nil
}

// session is signed, not stored, so it outlasts a change of leader. The token's digest is signed too, so a new token
// of the same name does not bring it back.
func (l *leader) session(t *token, expires int64) api.Pass {
	claim := fmt.Sprintf("%s~%s~%d", sessionKind, t.Name, expires)
	mac := hmac.New(sha256.New, []byte(l.install.BlobKey))
	mac.Write([]byte(claim + "~" + t.Digest))
	return api.Pass{Secret: fmt.Sprintf("%s~%x", claim, mac.Sum(nil)), Expires: time.Unix(expires, 0).UTC()}
}

// identifyPass returns nil unless the secret is a session in force, or a ticket that is being exchanged for one.
func (l *leader) identifyPass(r *http.Request, secret string) *caller {
	kind, rest, _ := strings.Cut(secret, "~")
	name, rest, _ := strings.Cut(rest, "~")
	t := l.tokens.named(name)
	switch {
	case t == nil:
	case kind == ticketKind && r.Pattern == sessionsPattern && l.tokens.redeem(t, secret):
		return t.holder()
	case kind == sessionKind:
		seconds, _, _ := strings.Cut(rest, "~")
		expires, _ := strconv.ParseInt(seconds, 10, 64) // a bad number gives a wrong signature
		if pass := l.session(t, expires); hmac.Equal([]byte(pass.Secret), []byte(secret)) && time.Now().Before(pass.Expires) {
			who := t.holder()
			who.sessionEnd = pass.Expires
			return who
		}
	}
	return nil
}
