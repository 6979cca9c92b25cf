package router

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"dea/internal/bus"
)

// Config begins as Defaults. Bus, Log and one of HTTP and HTTPS must then be set.
// As JSON, it is how dea up orders a router in another process.
type Config struct {
	Bus *bus.Bus     `json:"-"`
	Log *slog.Logger `json:"-"`

	HTTP  string // addresses to listen on; an empty one is off
	HTTPS string
	// Host is this machine's address in a cluster. Agents tell by it whether a listener on loopback is their own machine's.
	Host netip.Addr

	// CertFiles and KeyFiles are PEM files, in pairs. With none, and without ACME, HTTPS has a self-signed certificate
	// for Domain and the names beneath it.
	CertFiles, KeyFiles []string
	Domain              string

	ACMEEmail     string // turns ACME on, and agrees to the authority's terms
	ACMEDirectory string
	ACMERoots     string   // a PEM file that vouches for the directory's server; empty for the system's roots
	Store         *bus.Bus `json:"-"` // where all routers keep ACME's state, in JetStream; nil for Bus. It need not be ready yet

	Status         string // the address of /health, /routes and /metrics
	StatusUser     string
	StatusPassword string // without one, only /health answers

	AccessLog      string // a file, or "-" for standard error
	TrustedProxies []netip.Prefix
	SessionCookies []string // an app that sets one of these gets sticky sessions

	Timeout       time.Duration // of an exchange in which nothing moves
	ClientTimeout time.Duration // of a client that neither sends what it announced nor reads
	HeaderTimeout time.Duration // of a TLS handshake, and of a request's head
	IdleTimeout   time.Duration // of a client's connection between requests
	DrainWait     time.Duration // after Drain, until the listeners close
	DrainTimeout  time.Duration // from then until requests are cut
	StaleAfter    time.Duration // of a registration that is not repeated
}

// Defaults returns the settings that an operator need not choose.
func Defaults() Config {
	return Config{
		Domain:         "localhost",
		ACMEDirectory:  "https://acme-v02.api.letsencrypt.org/directory",
		StatusUser:     "dea",
		SessionCookies: []string{"JSESSIONID"},
		Timeout:        15 * time.Minute,
		ClientTimeout:  time.Minute,
		HeaderTimeout:  10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		DrainWait:      20 * time.Second,
		DrainTimeout:   15 * time.Minute,
		StaleAfter:     2 * time.Minute,
	}
}

// Validate reports settings that contradict each other or cannot work, by the names of their flags.
func (c *Config) Validate() error {
	switch {
	case c.HTTP == "" && c.HTTPS == "":
		return errors.New("the router has nothing to listen on: give --http or --https")
	case len(c.CertFiles) != len(c.KeyFiles):
		return errors.New("each --tls-cert needs one --tls-key")
	case c.HTTPS == "" && (len(c.CertFiles) > 0 || c.ACMEEmail != ""):
		return errors.New("certificates are of no use without --https: give it an address, such as :443")
	case c.DrainWait < 0 || c.DrainTimeout < 0:
		return errors.New("--drain-wait and --drain-timeout cannot be negative")
	case c.StaleAfter < time.Second:
		return errors.New("--stale-after must be at least 1s")
	}
	for flag, limit := range map[string]time.Duration{
		"--timeout": c.Timeout, "--client-timeout": c.ClientTimeout,
		"--header-timeout": c.HeaderTimeout, "--idle-timeout": c.IdleTimeout,
	} {
		if limit < time.Millisecond {
			return fmt.Errorf("%s must be a positive time, such as 30s", flag)
		}
	}
	return nil
}
