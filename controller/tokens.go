package controller

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/form"
)

const (
	// firstTokenName is the name of Config.Token.
	firstTokenName = "admin"
	// secretPrefix lets people and scanners tell what a leaked secret is for.
	secretPrefix = "dea_"
	maxTokens    = 10_000
	maxTokenApps = 1000
)

var tokenNameForm = form.Of(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,62}$`)

// tokenRecord is stored. A secret is 130 random bits, so a fast hash keeps it as well as a slow one would.
type tokenRecord struct {
	api.Token
	Digest string `json:"sha256"`
}

func (r tokenRecord) key() string { return "token." + r.Digest }

func digestOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// token is a record in force.
type token struct {
	tokenRecord
	revoked context.Context
	revoke  context.CancelFunc
	tickets []ticket // guarded by tokenBook.mu
}

// tokenBook is every token in force. Its lock is taken last.
type tokenBook struct {
	mu       sync.Mutex
	byName   map[string]*token
	byDigest map[string]*token // the time of a look-up can tell of a digest, which is no use in finding a secret
}

func (l *leader) loadTokens() error {
	l.tokens.byName, l.tokens.byDigest = map[string]*token{}, map[string]*token{}
	l.tokens.add(tokenRecord{api.Token{Name: firstTokenName, Apps: []string{}}, digestOf(l.cfg.Token)})
	return store.Load(l.ctx, l.term.Store, "token.*", func(_ string, record tokenRecord) { l.tokens.add(record) })
}

func (b *tokenBook) add(record tokenRecord) {
	t := &token{tokenRecord: record}
	t.revoked, t.revoke = context.WithCancel(context.Background())
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byName[t.Name], b.byDigest[t.Digest] = t, t
}

func (b *tokenBook) remove(t *token) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byName, t.Name)
	delete(b.byDigest, t.Digest)
	t.revoke()
}

func (b *tokenBook) named(name string) *token {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byName[name]
}

func (b *tokenBook) withSecret(secret string) *token {
	digest := digestOf(secret)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byDigest[digest]
}

func (b *tokenBook) list() (all []api.Token) {
	b.mu.Lock()
	for _, t := range b.byName {
		all = append(all, t.Token)
	}
	b.mu.Unlock()
	slices.SortFunc(all, func(a, b api.Token) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (l *leader) serveTokens(http.ResponseWriter, *http.Request) ([]api.Token, error) {
	return l.tokens.list(), nil
}

func (l *leader) serveCaller(_ http.ResponseWriter, r *http.Request) (api.Token, error) {
	return callerOf(r).token.Token, nil
}

func checkNewToken(asked api.NewToken) error {
	switch {
	case !tokenNameForm.MatchString(asked.Name):
		return invalidf("%.80q cannot name a token: use up to 63 letters, digits and the marks . _ @ + -, beginning with a letter or a digit", asked.Name)
	case asked.Apps != nil && len(asked.Apps) == 0:
		return invalidf("the list of apps is empty; name an app, or leave the list out for an operator's token")
	case len(asked.Apps) > maxTokenApps:
		return invalidf("the token is over the limit of %d apps", maxTokenApps)
	}
	for _, app := range asked.Apps {
		if err := checkName(app); err != nil {
			return err
		}
	}
	return nil
}

func (l *leader) createToken(r *http.Request, asked api.NewToken) (api.Token, error) {
	if err := checkNewToken(asked); err != nil {
		return api.Token{}, err
	}
	slices.Sort(asked.Apps)
	made := api.Token{Name: asked.Name, Apps: append([]string{}, slices.Compact(asked.Apps)...), Created: time.Now().UTC(), CreatedBy: callerOf(r).name}
	secret := secretPrefix + rand.Text()
	record := tokenRecord{made, digestOf(secret)}

	l.writing.Lock()
	defer l.writing.Unlock()
	if l.tokens.named(made.Name) != nil {
		return made, refusef(http.StatusConflict, "there is a token named %s already; choose another name", made.Name)
	}
	if len(l.tokens.byName) >= maxTokens { // changed only under l.writing
		return made, invalidf("the platform is at its limit of %d tokens; revoke some", maxTokens)
	}
	if err := l.term.Put(record.key(), record); err != nil {
		return made, err
	}
	l.tokens.add(record)
	l.log.Info("token made", "name", made.Name, "apps", made.Apps, "by", made.CreatedBy)
	made.Secret = secret
	return made, nil
}

func (l *leader) revokeToken(_ http.ResponseWriter, r *http.Request) (api.Token, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	t := l.tokens.named(r.PathValue("name"))
	switch {
	case t == nil: // not repeated: it may be the secret, given in the name's place
		return api.Token{}, refusef(http.StatusNotFound, "there is no token of that name; dea token list shows the names")
	case t.Name == firstTokenName:
		return api.Token{}, refusef(http.StatusConflict, "%s is the token that the platform was started with; on one machine, delete secrets.json in the data folder and restart dea up to change it", t.Name)
	}
	if err := l.term.Delete(t.key()); err != nil {
		return api.Token{}, err
	}
	l.tokens.remove(t)
	return t.Token, nil
}
