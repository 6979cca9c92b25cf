package cluster

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/uuid"
)

const (
	// Seats is how many controllers a cluster can have. The store is replicated once all are taken.
	Seats = 3
	// TokenLife is how long a join token waits for its one use.
	TokenLife = 24 * time.Hour
	// routePortOffset gives NATS's usual 6222 for its usual 4222.
	routePortOffset = 2000
)

// Roster is who belongs to a cluster. It holds no secret. Its methods return changed copies.
type Roster struct {
	Pin     string   `json:"pin"`     // the SHA-256 of the authority's certificate, which names the cluster
	Version int64    `json:"version"` // grows with each change
	Ports   Ports    `json:"ports"`
	Site    Site     `json:"site"`
	Members []Member `json:"members"`
	Invites []Invite `json:"invites,omitempty"`
}

// Ports are the same on every machine, so that a URL on loopback means the same everywhere.
type Ports struct {
	API      uint16 `json:"api"`
	NATS     uint16 `json:"nats"`
	Registry uint16 `json:"registry"`
}

// Routes is where the controllers' NATS servers reach each other.
func (p Ports) Routes() uint16 { return p.NATS + routePortOffset }

// Site is where users reach apps. The first machine's settings choose it.
type Site struct {
	Domain string `json:"domain"`
	Scheme string `json:"scheme"`
	Port   int    `json:"port"`
}

// Member is one machine.
type Member struct {
	ID      string     `json:"id"` // its agent's
	Address netip.Addr `json:"address"`
	Seat    int        `json:"seat,omitempty"` // from 1 for a controller; its replicas go by this number
	Digest  string     `json:"secret_sha256"`
}

// Invite is a join token that has not been used.
type Invite struct {
	Digest     string    `json:"secret_sha256"`
	Controller bool      `json:"controller,omitempty"`
	Expires    time.Time `json:"expires"`
}

// RefusedError says to a user why the roster was not changed.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

func refusef(format string, args ...any) error { return RefusedError(fmt.Sprintf(format, args...)) }

// digest needs no salt or stretching, since every secret is random.
func digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Member finds one by its id.
func (r Roster) Member(id string) (Member, bool) {
	i := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id })
	if i < 0 {
		return Member{}, false
	}
	return r.Members[i], true
}

// Recognize finds a member by its credential.
func (r Roster) Recognize(id, secret string) (Member, bool) {
	member, known := r.Member(id)
	return member, known && subtle.ConstantTimeCompare([]byte(member.Digest), []byte(digest(secret))) == 1
}

// Addresses is every member's.
func (r Roster) Addresses() (addrs []netip.Addr) {
	for _, member := range r.Members {
		addrs = append(addrs, member.Address)
	}
	return addrs
}

// Controllers is a port on each controller, as host:port.
func (r Roster) Controllers(port uint16) (addrs []string) {
	for _, member := range r.Members {
		if member.Seat != 0 {
			addrs = append(addrs, netip.AddrPortFrom(member.Address, port).String())
		}
	}
	return addrs
}

// next is a copy to change. Its version follows the clock, so that it also overtakes those that a restored backup forgot.
func (r Roster) next() Roster {
	r.Version = max(r.Version+1, time.Now().UnixMicro())
	r.Members = slices.Clone(r.Members)
	r.Invites = slices.DeleteFunc(slices.Clone(r.Invites), func(i Invite) bool { return time.Now().After(i.Expires) })
	return r
}

func (r Roster) freeSeat() (int, error) {
	for seat := 1; seat <= Seats; seat++ {
		if !slices.ContainsFunc(r.Members, func(m Member) bool { return m.Seat == seat }) {
			return seat, nil
		}
	}
	return 0, refusef("the cluster has its %d controllers: join as a worker, or first revoke a controller that is gone", Seats)
}

// Invite makes a join token.
func (r Roster) Invite(controller bool) (Roster, Token, error) {
	if _, err := r.freeSeat(); controller && err != nil {
		return r, Token{}, err
	}
	token := Token{Controllers: r.Controllers(r.Ports.API), Pin: r.Pin, Secret: rand.Text(), Controller: controller}
	r = r.next()
	r.Invites = append(r.Invites, Invite{Digest: digest(token.Secret), Controller: controller, Expires: time.Now().Add(TokenLife)})
	return r, token, nil
}

// Application is a machine's request to join, or with no token to hear who belongs now. The machine chooses its own
// secret and saves it first, so it can ask again when an answer is lost, though the token is then used up.
type Application struct {
	Token   string     `json:"token,omitempty"` // a join token's secret
	ID      string     `json:"id"`
	Secret  string     `json:"secret"`
	Address netip.Addr `json:"address"`
}

// ErrRevoked is a machine that has no place in the cluster, and no token.
const ErrRevoked RefusedError = "this machine was revoked: make a token with dea token create --join, and give it to dea up --join"

// Admit uses up a token. For a machine that is a member already, it changes nothing.
func (r Roster) Admit(a Application) (Roster, error) {
	if _, known := r.Recognize(a.ID, a.Secret); known {
		return r, nil
	}
	if a.Token == "" {
		return r, ErrRevoked
	}
	next := r.next()
	used := slices.IndexFunc(next.Invites, func(i Invite) bool { return i.Digest == digest(a.Token) })
	if used < 0 {
		return r, refusef("the join token has been used or has expired: make another with dea token create --join")
	}
	// The id becomes part of the subjects that the machine may use.
	if id, err := uuid.Parse(a.ID); err != nil || id.String() != a.ID || a.Secret == "" || checkAddress(a.Address) != nil {
		return r, refusef("a machine needs a UUID, a secret and an IPv4 address to join")
	}
	for _, other := range r.Members {
		if other.ID == a.ID || other.Address == a.Address {
			return r, refusef("node %s at %s has the same id or address; if it is gone, run dea revoke %[1]s, and join again", other.ID, other.Address)
		}
	}
	member := Member{ID: a.ID, Address: a.Address, Digest: digest(a.Secret)}
	if next.Invites[used].Controller {
		var err error
		if member.Seat, err = r.freeSeat(); err != nil {
			return r, err
		}
	}
	next.Members, next.Invites = append(next.Members, member), slices.Delete(next.Invites, used, used+1)
	return next, nil
}

// Without takes a member's credential back.
func (r Roster) Without(id string) Roster {
	r = r.next()
	r.Members = slices.DeleteFunc(r.Members, func(m Member) bool { return m.ID == id })
	return r
}
