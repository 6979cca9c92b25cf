package controller

import (
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"dea/internal/api"
	"dea/internal/testbed"
)

// as is a client with another secret.
func (p *platform) as(secret string) *api.Client {
	client := must(api.NewClient(api.Config{API: p.controller.URL(), Token: secret}))(p.t)
	p.t.Cleanup(client.HTTP.CloseIdleConnections)
	return client
}

func (p *platform) newSecret(name string, apps ...string) string {
	return must(p.CreateToken(p.t.Context(), api.NewToken{Name: name, Apps: apps}))(p.t).Secret
}

// ask sends a request such as "GET /v1/apps" with no body.
func (p *platform) ask(request, authorization string) (status int, body string) {
	p.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r := must(http.NewRequestWithContext(p.t.Context(), method, p.controller.URL()+path, nil))(p.t)
	if authorization != "" {
		r.Header.Set("Authorization", authorization)
	}
	response := must(p.HTTP.Do(r))(p.t)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(p.t))
}

func (p *platform) pass(request, secret string) string {
	p.t.Helper()
	status, body := p.ask(request, "Bearer "+secret)
	equal(p.t, status, http.StatusOK)
	var pass api.Pass
	testbed.Must(p.t, json.Unmarshal([]byte(body), &pass))
	return pass.Secret
}

// requestFor puts a name in every part of a pattern that varies.
func requestFor(pattern, name string) string {
	return regexp.MustCompile(`\{.*?\}`).ReplaceAllString(pattern, name)
}

func TestEveryEndpointRefusesTheWrongCredential(t *testing.T) {
	p := newPlatform(t)
	p.push("theirs", procfile("web: serve"))
	limited, revoked := p.newSecret("limited", "mine"), p.newSecret("revoked")
	session, ticket := p.pass(sessionsPattern, testToken), p.pass("POST /v1/tickets", testToken)
	revokedSession, revokedTicket := p.pass(sessionsPattern, revoked), p.pass("POST /v1/tickets", revoked)
	must(p.RevokeToken(t.Context(), "revoked"))(t)
	p.newSecret("revoked") // the same name brings nothing back
	l := p.controller.leading.Load()
	strangers := map[string]string{
		"missing": "", "empty": "Bearer ", "wrong": "Bearer " + testToken + "!", "no scheme": testToken, "another scheme": "Basic " + testToken,
		"revoked": "Bearer " + revoked, "a revoked token's session": "Bearer " + revokedSession, "a revoked token's ticket": "Bearer " + revokedTicket,
		"the stored digest":          "Bearer " + digestOf(limited),
		"an expired session":         "Bearer " + l.session(l.tokens.named(firstTokenName), time.Now().Unix()-1).Secret,
		"a session under a new name": "Bearer " + strings.Replace(p.pass(sessionsPattern, limited), "limited", firstTokenName, 1),
	}
	before := must(p.Events(t.Context(), "theirs"))(t)

	for _, e := range apiEndpoints() {
		request := requestFor(e.pattern, "theirs")
		expect := func(who, authorization string, want int) string {
			status, body := p.ask(request, authorization)
			if status != want {
				t.Errorf("%s with %s: got %d %s, want %d", request, who, status, body, want)
			}
			return body
		}
		for who, authorization := range strangers {
			expect(who, authorization, http.StatusUnauthorized)
		}
		if e.pattern != sessionsPattern {
			expect("a ticket", "Bearer "+ticket, http.StatusUnauthorized)
		}
		reads := strings.HasPrefix(request, "GET ")
		if !reads {
			expect("a session", "Bearer "+session, http.StatusForbidden)
		}
		switch namesApp := strings.Contains(e.pattern, "{app}"); {
		case e.scope == anyToken && namesApp, e.scope == ownApp && !namesApp:
			t.Errorf("the scope of %s does not go with its path", e.pattern)
		case e.scope != anyToken:
			there := expect("another app's token", "Bearer "+limited, http.StatusForbidden)
			_, absent := p.ask(requestFor(e.pattern, "absent"), "Bearer "+limited)
			equal(t, strings.ReplaceAll(there, "theirs", "absent"), absent)
		case reads:
			if body := expect("another app's token", "Bearer "+limited, http.StatusOK); strings.Contains(body, "theirs") {
				t.Errorf("%s shows another app: %s", request, body)
			}
		}
	}
	equal(t, must(p.Events(t.Context(), "theirs"))(t), before)

	p.pass(sessionsPattern, ticket)
	status, _ := p.ask(sessionsPattern, "Bearer "+ticket)
	equal(t, status, http.StatusUnauthorized)
}

func TestALimitedTokenKeepsToItsApps(t *testing.T) {
	p := newPlatform(t)
	ctx := t.Context()
	theirs := procfile("web: serve")
	theirs.Routes = []string{"theirs", "*.theirs.example.com", "www.shared.example.com/theirs"}
	p.push("theirs", theirs)
	must(p.AddRoute(ctx, api.Route{Route: "outside", Address: "127.0.0.1:3000"}))(t)
	mine := p.as(p.newSecret("ci", "mine", "also"))
	for _, name := range []string{"mine", "also"} {
		must(mine.Push(ctx, name, procfile("web: serve"), nil, nil))(t)
	}
	equal(t, len(must(mine.Apps(ctx))(t)), 2)
	equal(t, len(must(mine.Routes(ctx))(t)), 2)

	for _, route := range []string{"theirs", "theirs/login", "a.b.theirs.example.com", "*.example.com", "*.x.theirs.example.com", "www.shared.example.com", "outside/x"} {
		refused(t, errOf(mine.AddRoute(ctx, api.Route{Route: route, App: "mine"})), http.StatusConflict, "shares a host")
		push := procfile("web: serve")
		push.Routes = []string{route}
		refused(t, errOf(mine.Push(ctx, "mine", push, nil, nil)), http.StatusConflict, "shares a host")
	}
	must(mine.AddRoute(ctx, api.Route{Route: "also/mine", App: "mine"}))(t)
	must(mine.RemoveRoute(ctx, "also/mine"))(t)
	refused(t, errOf(mine.AddRoute(ctx, api.Route{Route: "new", App: "theirs"})), http.StatusForbidden)
	refused(t, errOf(mine.AddRoute(ctx, api.Route{Route: "new", Address: "127.0.0.1:3000"})), http.StatusForbidden)
	for _, route := range []string{"theirs", "outside"} {
		refused(t, errOf(mine.RemoveRoute(ctx, route)), http.StatusNotFound)
	}

	// What an operator gave the app stays through its own pushes.
	must(p.AddRoute(ctx, api.Route{Route: "theirs/mine", App: "mine"}))(t)
	listed := api.EnvChange{Set: map[string]string{registryNameVariable: "theirs"}}
	refused(t, errOf(mine.ChangeEnv(ctx, "mine", listed, nil)), http.StatusForbidden, registryNameVariable)
	must(p.ChangeEnv(ctx, "mine", listed, nil))(t)
	push := procfile("web: serve")
	push.Routes, push.Env = []string{"theirs/mine"}, listed.Set
	must(mine.Push(ctx, "mine", push, nil, nil))(t)
	refused(t, errOf(mine.Push(ctx, "also", api.Push{Files: push.Files, Env: listed.Set}, nil, nil)), http.StatusForbidden, registryNameVariable)
	must(p.ChangeEnv(ctx, "mine", api.EnvChange{Unset: []string{registryNameVariable}}, nil))(t)
	refused(t, errOf(mine.Rollback(ctx, "mine", api.Rollback{}, nil)), http.StatusForbidden, registryNameVariable)

	refused(t, mine.AllowEgress(ctx, api.Egress{From: "mine", App: "theirs"}), http.StatusForbidden)
	testbed.Must(t, mine.AllowEgress(ctx, api.Egress{From: "mine", App: "also"}))
	testbed.Must(t, p.AllowEgress(ctx, api.Egress{From: "theirs", App: "mine"}))
	equal(t, must(mine.Egress(ctx))(t), []api.Egress{{From: "mine", App: "also"}})

	refused(t, errOf(mine.FileURL(ctx, "mine", must(p.App(ctx, "theirs"))(t).Instances[0].ID, "")), http.StatusNotFound)

	var done []string
	for _, event := range must(mine.Events(ctx, "mine"))(t) {
		done = append(done, event.Actor+" "+event.Type)
	}
	equal(t, done, []string{"ci created", "ci release", "ci route", "ci route", "admin route", "admin release", "ci release", "admin release", "ci egress"})
}

func TestTokensLastUntilRevoked(t *testing.T) {
	p := newPlatform(t)
	ctx := t.Context()
	p.push("shop", procfile("web: serve"))
	secret := p.newSecret("dev@example.com", "shop", "cart", "shop")
	session := p.pass(sessionsPattern, secret)
	for _, bad := range []api.NewToken{{}, {Name: "a~b"}, {Name: "ok", Apps: []string{""}}} {
		refused(t, errOf(p.CreateToken(ctx, bad)), http.StatusBadRequest)
	}
	refused(t, errOf(p.CreateToken(ctx, api.NewToken{Name: firstTokenName})), http.StatusConflict)
	refused(t, errOf(p.RevokeToken(ctx, firstTokenName)), http.StatusConflict, "secrets.json")

	p.stop()
	p.startController()
	tokens := must(p.Tokens(ctx))(t)
	equal(t, tokens[1], api.Token{Name: "dev@example.com", Apps: []string{"cart", "shop"}, Created: tokens[1].Created, CreatedBy: firstTokenName})
	var stored []byte
	testbed.Must(t, filepath.WalkDir(p.storeDir, func(path string, entry fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a folder has none
		stored = slices.Concat(stored, content)
		return err
	}))
	equal(t, []bool{strings.Contains(string(stored), digestOf(secret)), strings.Contains(string(stored), secret)}, []bool{true, false})

	watching, ended := make(chan api.App, 100), make(chan error)
	for _, credential := range []string{secret, session} {
		go func() { ended <- p.watch(credential, "shop", watching) }()
		<-watching
	}
	must(p.RevokeToken(ctx, "dev@example.com"))(t)
	refused(t, <-ended, http.StatusUnauthorized)
	refused(t, <-ended, http.StatusUnauthorized)

	p.stop()
	p.startController()
	refused(t, errOf(p.as(secret).Apps(ctx)), http.StatusUnauthorized)
}
