package cluster

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

func founded() Roster {
	return Roster{Pin: "pin", Ports: usualPorts, Members: []Member{{ID: uuid.NewString(), Address: netip.MustParseAddr("10.0.0.1"), Seat: 1}}}
}

func TestATokenAdmitsOneMachine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roster, tokens, usedBy := founded(), []Token{{Secret: "never made"}}, map[string]string{}
		ids := []string{uuid.NewString(), uuid.NewString(), uuid.NewString(), uuid.NewString()}
		t.Repeat(map[string]func(*rapid.T){
			"invite": func(t *rapid.T) {
				if next, token, err := roster.Invite(rapid.Bool().Draw(t, "controller")); err == nil {
					roster, tokens = next, append(tokens, token)
				}
			},
			"join": func(t *rapid.T) {
				token, id := rapid.SampledFrom(tokens).Draw(t, "token"), rapid.SampledFrom(ids).Draw(t, "id")
				address := netip.AddrFrom4([4]byte{10, 0, 0, rapid.ByteRange(1, 6).Draw(t, "address")})
				_, was := roster.Member(id)
				next, err := roster.Admit(Application{Token: token.Secret, ID: id, Secret: id, Address: address})
				member, is := next.Recognize(id, id)
				switch {
				case is != (err == nil), was && next.Version != roster.Version:
					t.Fatalf("a member before: %v, after: %v, with %v", was, is, err)
				case is && !was:
					if usedBy[token.Secret] != "" || token.Pin == "" || token.Controller != (member.Seat != 0) || next.Version <= roster.Version {
						t.Fatalf("%+v admitted %+v", token, member)
					}
					usedBy[token.Secret] = id
				}
				roster = next
			},
			"revoke": func(t *rapid.T) { roster = roster.Without(rapid.SampledFrom(ids).Draw(t, "id")) },
			"": func(t *rapid.T) {
				for i, m := range roster.Members {
					if m.Seat > Seats || slices.ContainsFunc(roster.Members[:i], func(o Member) bool {
						return o.ID == m.ID || o.Address == m.Address || o.Seat == m.Seat && m.Seat != 0
					}) {
						t.Fatalf("members clash: %+v", roster.Members)
					}
				}
			},
		})
	})
}

func TestWhatDoesNotAdmit(t *testing.T) {
	for name, spoil := range map[string]func(*Roster, *Application){
		"an expired token":   func(r *Roster, _ *Application) { r.Invites[0].Expires = time.Now().Add(-time.Second) },
		"a wildcard for id":  func(_ *Roster, a *Application) { a.ID = "*" },
		"another's id":       func(r *Roster, a *Application) { a.ID = r.Members[0].ID },
		"that id, in braces": func(r *Roster, a *Application) { a.ID = "{" + r.Members[0].ID + "}" },
		"no secret":          func(_ *Roster, a *Application) { a.Secret = "" },
		"loopback":           func(_ *Roster, a *Application) { a.Address = netip.MustParseAddr("127.0.0.1") },
		"no token":           func(_ *Roster, a *Application) { a.Token = "" },
	} {
		roster, token, _ := founded().Invite(false)
		application := Application{Token: token.Secret, ID: uuid.NewString(), Secret: "secret", Address: netip.MustParseAddr("10.0.0.2")}
		if _, err := roster.Admit(application); err != nil {
			t.Fatal(err)
		}
		spoil(&roster, &application)
		if _, err := roster.Admit(application); err == nil {
			t.Errorf("%s was admitted", name)
		}
	}
}

func TestATokenSurvivesATerminal(t *testing.T) {
	_, token, _ := founded().Invite(true)
	text := token.Text()
	parsed, err := ParseToken(" " + text[:50] + "\r\n  " + text[50:] + "\n")
	if err != nil || parsed.Text() != text {
		t.Errorf("got %+v, %v", parsed, err)
	}
	for _, bad := range []string{"", tokenPrefix, text[:len(text)-3], strings.TrimPrefix(text, tokenPrefix)} {
		if _, err := ParseToken(bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}
