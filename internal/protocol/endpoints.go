package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
)

// Subjects by which apps find and call each other. All are ours.
const (
	SubjectEndpoints       = "dea.endpoints"
	SubjectEndpointsLocate = "dea.endpoints.locate" // each agent sends its whole list, and then an empty reply
	SubjectPeers           = "dea.peers"
)

// Endpoints is news of an agent's instances: a change as it happens, and the whole list with each periodic heartbeat.
type Endpoints struct {
	Agent     string     `json:"dea"`
	Whole     bool       `json:"whole,omitempty"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	Gone      []string   `json:"gone,omitempty"` // instance ids
	// StaleSeconds is how long all of the agent's endpoints hold without another message.
	StaleSeconds float64 `json:"stale_seconds"`
}

// Validate wants every endpoint named and addressed.
func (e Endpoints) Validate() error {
	if e.Agent == "" || e.StaleSeconds <= 0 || e.StaleSeconds > maxSeconds {
		return errors.New("dea and stale_seconds are required")
	}
	for _, endpoint := range e.Endpoints {
		if endpoint.ID == "" || endpoint.App == "" || endpoint.Name == "" || !endpoint.Address.Addr().Is4() {
			return errors.New("an endpoint needs instance, droplet, name and an IPv4 address")
		}
	}
	return nil
}

// Endpoint is an instance that has a container.
type Endpoint struct {
	ID      string         `json:"instance"`
	App     AppID          `json:"droplet"`
	Name    string         `json:"name"` // under which it is listed
	Index   int            `json:"index"`
	Address netip.AddrPort `json:"address"` // where the host, and the apps that may call it, reach it
	Web     bool           `json:"web,omitempty"`
	Routed  bool           `json:"routed,omitempty"`
	Ending  bool           `json:"ending,omitempty"`
	Calls   bool           `json:"calls,omitempty"` // it has been given Peers, or Egress beside them
	// PasswordDigest is set if it was given a password for the registry. Its user name is RegistryUserPrefix and ID.
	PasswordDigest string `json:"password_sha256,omitempty"`
}

// RegistryUserPrefix begins the user name of every instance.
const RegistryUserPrefix = "instance-"

// PasswordDigest is all that leaves the node of an instance's password, which is random.
func PasswordDigest(password string) string {
	sum := sha256.Sum256([]byte(password))
	return hex.EncodeToString(sum[:])
}

// Discovery is the part of a Start that lets the instance find and call others.
type Discovery struct {
	Name       string       `json:"name,omitempty"`       // to list it under, in place of the app's
	Registries []string     `json:"registries,omitempty"` // URLs without credentials, if it is to use the registry
	Peers      Peers        `json:"peers,omitempty"`
	Egress     []EgressRule `json:"egress,omitempty"` // beside the Start's own, which stay for the instance's life
}

// Validate checks the URLs and addresses.
func (d Discovery) Validate() error {
	if len(d.Name) > maxNameBytes {
		return fmt.Errorf("the name in the registry may have up to %d bytes", maxNameBytes)
	}
	for _, registry := range d.Registries {
		if u, err := url.Parse(registry); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
			return errors.New("a registry's URL must be like http://10.0.0.5:8761/eureka/, with no credentials")
		}
	}
	return errors.Join(d.Peers.Validate(), ValidateEgress(d.Egress))
}

// Peers is the addresses that an instance may call, by the app that they belong to.
type Peers map[AppID][]netip.AddrPort

// Validate wants IPv4.
func (p Peers) Validate() error {
	for _, addresses := range p {
		for _, address := range addresses {
			if !address.Addr().Is4() {
				return errors.New("a peer must be an IPv4 address and a port")
			}
		}
	}
	return nil
}

// SetPeers replaces the peers of all of an app's instances. Open connections to an address that is left out go on,
// so that it can drain, unless its whole app is left out.
type SetPeers struct {
	App    AppID        `json:"droplet"`
	Peers  Peers        `json:"peers"`
	Egress []EgressRule `json:"egress,omitempty"` // replaces Discovery's; connections that lose their rule are ended
}

// Validate wants an app.
func (s SetPeers) Validate() error {
	return errors.Join(Filter{App: s.App}.Validate(), s.Peers.Validate(), ValidateEgress(s.Egress))
}
