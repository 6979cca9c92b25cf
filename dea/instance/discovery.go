package instance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"dea/internal/appenv"
	"dea/internal/protocol"
)

// Discovery is how an instance is found, and whom it may call.
type Discovery struct {
	Name           string                `json:"name,omitempty"`
	Address        netip.AddrPort        `json:"address,omitzero"`
	PasswordDigest string                `json:"password_sha256,omitempty"`
	Registries     []netip.AddrPort      `json:"registries,omitempty"`
	Peers          protocol.Peers        `json:"peers,omitempty"`
	Egress         []protocol.EgressRule `json:"egress,omitempty"` // those that can change
}

// Endpoint is false until the instance has an address, and once it has ended. One that is stopping keeps its
// password, so that it can say goodbye to the registry.
func (r *Record) Endpoint() (protocol.Endpoint, bool) {
	d := r.Discovery
	return protocol.Endpoint{
		ID: r.ID, App: r.App, Name: fmt.Sprintf("%.128s", cmp.Or(d.Name, r.Name)), Index: r.Index, Address: d.Address,
		Web: r.Process == "web" || r.Process == "" && len(r.URIs) > 0, Routed: r.Routed(), Ending: !r.Live(),
		Calls: len(d.Peers)+len(d.Egress) > 0, PasswordDigest: d.PasswordDigest,
	}, d.Address.IsValid() && (r.Live() || r.State == protocol.Stopping)
}

var errUnchanged = errors.New("nothing changes")

// SetPeers replaces the addresses of other apps that the instance may call, and the egress rules that can change.
func (in *Instance) SetPeers(peers protocol.Peers, egress []protocol.EgressRule) {
	err := in.edit(func(r *Record) error {
		same := maps.EqualFunc(peers, r.Discovery.Peers, slices.Equal) && slices.Equal(egress, r.Discovery.Egress)
		if r.State == protocol.Crashed || r.State == protocol.Stopped || same {
			return errUnchanged
		}
		var revoked []netip.AddrPort
		for app, addresses := range r.Discovery.Peers {
			if _, kept := peers[app]; !kept {
				revoked = append(revoked, addresses...)
			}
		}
		if len(peers) != len(r.Discovery.Peers) || !slices.Equal(egress, r.Discovery.Egress) {
			defer in.troubles.forgetRefusals()
		}
		r.Discovery.Peers, r.Discovery.Egress = peers, egress
		return in.openPeers(r, revoked)
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		in.log.Error("peers not changed", "error", err)
	}
}

// openPeers is part of an edit. Before there is a container it has nothing to do: join comes later.
func (in *Instance) openPeers(r *Record, revoked []netip.AddrPort) error {
	box := in.files.Load()
	if box == nil {
		return nil
	}
	peers := slices.Clone(r.Discovery.Registries)
	for _, addresses := range r.Discovery.Peers {
		peers = append(peers, addresses...)
	}
	err := errors.Join(box.SetPeers(peers, revoked), box.SetEgress(slices.Concat(r.Egress, r.Discovery.Egress)))
	if r.Container != nil {
		r.Container = new(box.Handle())
	}
	return err
}

// join gives the instance its address and opens its ways out, before the app runs. It returns the variables of an app
// that asked for the registry.
func (in *Instance) join(ctx context.Context) (env []string, err error) {
	var urls []string
	var registries []netip.AddrPort
	var digest string
	address, id := in.box.ListedAddress(), in.Record().ID
	if given := in.order.Discovery.Registries; len(given) > 0 {
		password := rand.Text()
		if urls, registries, err = locate(ctx, given, url.UserPassword(protocol.RegistryUserPrefix+id, password)); err != nil {
			return nil, err
		}
		digest, env = protocol.PasswordDigest(password), registryVariables(strings.Join(urls, ","), id, address)
	}
	return env, in.edit(func(r *Record) error {
		r.Discovery.Address, r.Discovery.Registries, r.Discovery.PasswordDigest = address, registries, digest
		return in.openPeers(r, nil)
	})
}

// locate gives the registries' URLs as an app must use them, and the addresses behind them. It fails only if no name
// resolves, since one of several may be down.
func locate(ctx context.Context, registries []string, user *url.Userinfo) (urls []string, addresses []netip.AddrPort, err error) {
	for _, registry := range registries {
		u, _ := url.Parse(registry) // the message was validated
		port, portErr := net.LookupPort("tcp", cmp.Or(u.Port(), u.Scheme))
		ips, lookupErr := net.DefaultResolver.LookupNetIP(ctx, "ip4", u.Hostname())
		if failure := cmp.Or(portErr, lookupErr); failure != nil {
			err = fmt.Errorf("find the registry: %w", failure)
			continue
		}
		for _, ip := range ips {
			addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
			if ip.IsLoopback() {
				u.Host = net.JoinHostPort(protocol.HostName, strconv.Itoa(port))
			}
		}
		u.User = user
		urls = append(urls, u.String())
	}
	if len(urls) > 0 {
		err = nil
	}
	return urls, addresses, err
}

// registryVariables are Spring's, with one underscore between words, and Steeltoe's, with two.
func registryVariables(urls, id string, address netip.AddrPort) []string {
	ip, port := address.Addr().String(), strconv.Itoa(int(address.Port()))
	return []string{
		"EUREKA_CLIENT_SERVICEURL_DEFAULTZONE=" + urls,
		// Spring reads a variable's name in lower case, and defaultZone is a map's key, whose case counts.
		"SPRING_APPLICATION_JSON=" + appenv.JSON(map[string]string{"eureka.client.serviceUrl.defaultZone": urls}),
		"EUREKA_INSTANCE_INSTANCEID=" + id,
		"EUREKA_INSTANCE_HOSTNAME=" + ip,
		"EUREKA_INSTANCE_IPADDRESS=" + ip,
		"EUREKA_INSTANCE_NONSECUREPORT=" + port,

		"EUREKA__CLIENT__SERVICEURL=" + urls,
		"EUREKA__INSTANCE__REGISTRATIONMETHOD=hostname", // or it takes us for Cloud Foundry, and registers its route
		"EUREKA__INSTANCE__INSTANCEID=" + id,
		"EUREKA__INSTANCE__HOSTNAME=" + ip,
		"EUREKA__INSTANCE__IPADDRESS=" + ip,
		"EUREKA__INSTANCE__PORT=" + port,
	}
}
