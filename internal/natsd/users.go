package natsd

import (
	"crypto/subtle"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// Grant is what a user may do.
type Grant struct {
	Account Account
	Limits  *Limits // nil for all of the account
}

// Limits holds a user to some subjects. It gets no leave to answer what it receives, since it could then ask itself
// to answer on any subject.
type Limits struct {
	Publish, NeverPublish, Subscribe []string
	// Own are the prefixes, with their last dot, of the subjects that are the user's alone to hear. A Door lets it ask
	// for answers on no others.
	Own []string
}

// Admit says what a user may do, and false for a stranger or a wrong password.
type Admit func(user, password string) (Grant, bool)

type authenticator struct{ *Server }

func (a authenticator) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	grant, ok := a.grant(given.Username, given.Password)
	if !ok {
		return false
	}
	account, err := a.nats.Load().LookupAccount(string(grant.Account))
	if err != nil {
		return false
	}
	user := &server.User{Username: given.Username, Account: account}
	if limits := grant.Limits; limits != nil {
		subscribe := slices.Clone(limits.Subscribe)
		for _, prefix := range limits.Own {
			subscribe = append(subscribe, prefix+">")
		}
		user.Permissions = &server.Permissions{
			Publish:   &server.SubjectPermission{Allow: limits.Publish, Deny: limits.NeverPublish},
			Subscribe: &server.SubjectPermission{Allow: subscribe},
		}
	}
	client.RegisterUser(user)
	return true
}

func (s *Server) grant(user, password string) (Grant, bool) {
	if own, isOwn := s.passwords[Account(user)]; isOwn {
		return Grant{Account: Account(user)}, subtle.ConstantTimeCompare([]byte(password), []byte(own)) == 1
	}
	if s.admit == nil {
		return Grant{}, false
	}
	return s.admit(user, password)
}
