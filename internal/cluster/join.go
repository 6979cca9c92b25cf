package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"dea/internal/api"
	"dea/internal/failover"
)

// applyLimit outlasts an election.
const applyLimit = 40 * time.Second

// Welcome answers an Application. The keys are for a controller that is joining.
type Welcome struct {
	Roster       Roster `json:"roster"`
	AuthorityKey []byte `json:"authority_key,omitempty"`
	APIToken     string `json:"api_token,omitempty"`
}

// settle founds a cluster, joins one, or checks that the machine is still what it joined as.
func settle(ctx context.Context, cfg Config, s state) (state, error) {
	switch token := cfg.Token; {
	case token != nil && s.belongs() && token.Pin != s.Roster.Pin:
		return s, fmt.Errorf("%s belongs to another cluster than the token does: join with an empty data folder", cfg.Dir)
	case token != nil && (!s.Founder || s.Grown) && digest(token.Secret) != s.Used:
		return join(ctx, cfg, s)
	case s.Secret != "" && !s.belongs():
		return s, fmt.Errorf("this machine has not finished joining: give dea up its --advertise and --join again, or delete %s", filepath.Join(cfg.Dir, stateFile))
	case !s.belongs():
		return found(cfg)
	case !slices.ContainsFunc(s.Roster.Members, func(m Member) bool { return m.ID == s.ID }):
		return s, ErrRevoked
	case s.ID != cfg.ID:
		return s, fmt.Errorf("this machine joined as node %s, and its agent is now %s: revoke the former, and join again", s.ID, cfg.ID)
	case !s.Founder || len(s.Roster.Members) > 1:
		return s, checkUnmoved(cfg, s)
	}
	// With nobody to tell, the founder is free to move.
	before := s.Roster
	s.Roster, s.Address = before.next(), cmp.Or(cfg.Advertise, s.Address)
	s.Roster.Members[0].Address, s.Roster.Ports = s.Address, cfg.Ports.or(before.Ports)
	if s.Roster.Members[0] == before.Members[0] && s.Roster.Ports == before.Ports {
		s.Roster = before // a new version would overrule the store's, which a kill may have left ahead of ours
	}
	return s, nil
}

func checkUnmoved(cfg Config, s state) error {
	if cfg.Advertise.IsValid() && cfg.Advertise != s.Address {
		return fmt.Errorf("the cluster knows this machine at %s: give --advertise that address, or revoke the machine and join again", s.Address)
	}
	if ports := s.Roster.Ports; cfg.Ports.or(ports) != ports {
		return fmt.Errorf("every machine of this cluster has the API on port %d, NATS on %d and the registry on %d: leave out --api, --nats and --registry", ports.API, ports.NATS, ports.Registry)
	}
	return nil
}

func found(cfg Config) (s state, err error) {
	s = state{ID: cfg.ID, Secret: rand.Text(), Address: cfg.Advertise, Founder: true}
	if s.Authority, err = newAuthority(); err != nil {
		return s, fmt.Errorf("make the cluster's authority: %w", err)
	}
	s.Roster = Roster{
		Pin: s.Authority.pin(), Version: 1, Ports: cfg.Ports.or(usualPorts),
		Members: []Member{{ID: s.ID, Address: s.Address, Seat: 1, Digest: digest(s.Secret)}},
	}
	return s, nil
}

func join(ctx context.Context, cfg Config, s state) (_ state, err error) {
	token := *cfg.Token
	if _, err := os.Stat(filepath.Join(cfg.Dir, SingleDir)); err == nil {
		return s, fmt.Errorf("%s holds a platform of its own, whose apps would be lost: join with another folder in --data", cfg.Dir)
	}
	if s.Authority.Certificate, err = findAuthority(ctx, token); err != nil {
		return s, err
	}
	if s.Secret == "" {
		s.Secret = rand.Text()
		if err := s.save(cfg.Dir); err != nil {
			return s, err
		}
	}
	application := Application{Token: token.Secret, ID: cfg.ID, Secret: s.Secret, Address: cfg.Advertise}
	welcome, err := apply(ctx, &failover.Dialer{TLS: s.Authority.trust()}, token.Controllers, application)
	if err != nil {
		return s, fmt.Errorf("join the cluster: %w", err)
	}
	self, _ := welcome.Roster.Member(cfg.ID)
	if token.Controller != (self.Seat != 0) {
		return s, fmt.Errorf("this machine is a member already, in another role: run dea revoke %s, and join again", cfg.ID)
	}
	if before, _ := s.Roster.Member(cfg.ID); before.Seat != self.Seat { // what it holds is another seat's
		if err := os.RemoveAll(filepath.Join(cfg.Dir, replicaDir)); err != nil {
			return s, err
		}
		s.Grown = false
	}
	s.ID, s.Address, s.Used, s.Founder = cfg.ID, self.Address, digest(token.Secret), false
	s.Roster, s.Authority.Key, s.APIToken = welcome.Roster, welcome.AuthorityKey, welcome.APIToken
	if err := s.save(cfg.Dir); err != nil {
		return s, err
	}
	return s, checkUnmoved(cfg, s)
}

// findAuthority gets the certificate that a token pins. It sends nothing; what follows is verified against the result.
func findAuthority(ctx context.Context, token Token) ([]byte, error) {
	pinned := func(connection tls.ConnectionState) []byte {
		for _, certificate := range connection.PeerCertificates {
			if digest(string(certificate.Raw)) == token.Pin {
				return certificate.Raw
			}
		}
		return nil
	}
	dialer := failover.Dialer{TLS: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(connection tls.ConnectionState) error {
		if pinned(connection) == nil {
			return errors.New("what answers is not the cluster that made the token")
		}
		return nil
	}}}
	conn, err := dialer.Dial(ctx, token.Controllers)
	if err != nil {
		return nil, fmt.Errorf("reach the cluster at %v: %w; check that it runs, and that no firewall is in the way", token.Controllers, err)
	}
	defer conn.Close()
	return pinned(conn.ConnectionState()), nil
}

// apply asks the leader, through any controller. A refusal is a RefusedError.
func apply(ctx context.Context, dialer *failover.Dialer, controllers []string, application Application) (Welcome, error) {
	ctx, cancel := context.WithTimeout(ctx, applyLimit)
	defer cancel()
	client, err := api.NewClient(api.Config{API: "https://" + controllers[0]})
	if err != nil {
		return Welcome{}, err
	}
	client.HTTP = &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialTLSContext:    func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.Dial(ctx, controllers) },
	}}
	welcome, err := api.Join[Welcome](ctx, client, application)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusConflict {
		err = RefusedError(refusal.Message)
	}
	return welcome, err
}
