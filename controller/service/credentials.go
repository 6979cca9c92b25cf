// Package service reads the credentials that a user supplies for a service: which addresses they name, and how an app
// must spell them. It keeps no state. No error of its holds any part of the credentials, since all may be secret.
package service

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"dea/internal/appenv"
	"dea/internal/protocol"
)

// Limits on one service.
const (
	MaxBytes     = 32 << 10
	maxAddresses = 32
)

// Credentials are a service's, as apps get them.
type Credentials struct {
	JSON      json.RawMessage `json:"json"` // with the node's loopback under the name that it has in a container
	Addresses []Address       `json:"addresses"`
}

// Address is a TCP server's.
type Address struct {
	Host string `json:"host"` // a name or an IPv4 address
	Port uint16 `json:"port"`
}

func (a Address) String() string { return fmt.Sprintf("%s:%d", a.Host, a.Port) }

// URL is the credentials' uri, if they have one.
func (c Credentials) URL() string {
	var fields struct {
		URI string `json:"uri"`
	}
	_ = json.Unmarshal(c.JSON, &fields) // a uri that is no text is none
	return fields.URI
}

// Parse takes a JSON object. Its addresses are those of the values that are URLs, and of host or hostname with port.
func Parse(raw json.RawMessage) (Credentials, error) {
	var fields protocol.RawObject
	if len(raw) > MaxBytes {
		return Credentials{}, fmt.Errorf("the credentials are over the limit of %d KB", MaxBytes>>10)
	}
	if json.Unmarshal(raw, &fields) != nil || len(fields) == 0 {
		return Credentials{}, errors.New(`the credentials must be a JSON object with at least one key, such as {"uri": "postgres://..."}`)
	}
	var all []Address
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		var text string
		if json.Unmarshal(fields[key], &text) != nil {
			continue
		}
		var found []Address
		var err error
		if key == "host" || key == "hostname" {
			text, found, err = readHost(text, strings.Trim(string(fields["port"]), `"`))
		} else if text, found, err = readURL(text); key != "uri" && err != nil {
			continue // any other key may hold any text
		}
		if err != nil {
			return Credentials{}, err
		}
		fields[key] = json.RawMessage(appenv.JSON(text))
		for _, address := range found {
			if !slices.Contains(all, address) {
				all = append(all, address)
			}
		}
	}
	if len(all) > maxAddresses {
		return Credentials{}, fmt.Errorf("the credentials are over the limit of %d addresses", maxAddresses)
	}
	return Credentials{JSON: json.RawMessage(appenv.JSON(fields)), Addresses: all}, nil
}

// Package url takes neither a list of hosts nor JDBC's forms, and would not give the rest back byte for byte.
var (
	urlForm      = regexp.MustCompile(`^((?:jdbc:)?([A-Za-z][A-Za-z0-9]*)[\w+.-]*://(?:[^/?#]*@)?)([^/?#;]*)([^?;]*)(.*)$`)
	hostPortForm = regexp.MustCompile(`^(\[.*\]|[^:]*)(?::(.*))?$`)
	hostForm     = regexp.MustCompile(`^[\w.-]{1,253}$`)
)

var defaultPorts = map[string]string{
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "mysql2": "3306", "mariadb": "3306", "sqlserver": "1433",
	"mongodb": "27017", "redis": "6379", "rediss": "6379", "valkey": "6379", "memcached": "11211",
	"amqp": "5672", "amqps": "5671", "mqtt": "1883", "mqtts": "8883", "nats": "4222", "kafka": "9092",
	"http": "80", "https": "443", "ws": "80", "wss": "443", "smtp": "25", "smtps": "465", "ldap": "389", "ldaps": "636",
}

const encodeHint = "in a user name or a password, write / ? # @ as %2F %3F %23 %40"

func readURL(text string) (forApps string, addresses []Address, err error) {
	parts := urlForm.FindStringSubmatch(text)
	if parts == nil {
		return "", nil, errors.New("the URL must be one line such as postgres://user:password@host:5432/database")
	}
	front, scheme, hosts, path, query := parts[1], strings.ToLower(parts[2]), strings.Split(parts[3], ","), parts[4], parts[5]
	// What is taken for the host is shown and looked up, so it must not be a piece of a password.
	beforeValues, _, _ := strings.Cut(query, "=")
	hostName, _, _ := strings.Cut(parts[3], ":")
	hasRealHost := strings.HasSuffix(front, "@") && (strings.ContainsAny(hostName, ".[") || protocol.IsHostLoopback(hostName))
	if strings.Contains(path+beforeValues, "@") && !hasRealHost {
		return "", nil, errors.New("the URL has an @ after its host; " + encodeHint)
	}
	for i, hostPort := range hosts {
		split := hostPortForm.FindStringSubmatch(hostPort)
		if split == nil || split[1] == "" {
			return "", nil, errors.New("the URL names no host, and apps cannot reach a Unix socket; for this machine, write localhost")
		}
		port := cmp.Or(split[2], defaultPorts[scheme])
		if port == "" {
			return "", nil, errors.New("the URL needs a port, since its scheme has no usual one")
		}
		host, found, err := readHost(split[1], port)
		if err != nil {
			return "", nil, fmt.Errorf("%w; %s", err, encodeHint)
		}
		hosts[i], addresses = host+strings.TrimPrefix(hostPort, split[1]), append(addresses, found...)
	}
	return front + strings.Join(hosts, ",") + path + query, addresses, nil
}

// readHost gives no address without a port, or for what is no host at all, such as a socket's path.
func readHost(host, port string) (forApps string, addresses []Address, err error) {
	forApps = host
	if protocol.IsHostLoopback(host) {
		host, forApps = "127.0.0.1", protocol.HostName
	}
	if port == "" {
		return forApps, nil, nil
	}
	number, err := strconv.ParseUint(port, 10, 16)
	ip, notIP := netip.ParseAddr(strings.Trim(host, "[]"))
	switch {
	case err != nil || number == 0:
		return "", nil, errors.New("the port is not a number from 1 to 65535")
	case notIP == nil && !ip.Is4():
		return "", nil, errors.New("apps have no IPv6, so the host must be a name or an IPv4 address")
	case !hostForm.MatchString(host):
		return "", nil, errors.New("the host is not a name or an IPv4 address")
	}
	return forApps, []Address{{strings.ToLower(host), uint16(number)}}, nil
}
