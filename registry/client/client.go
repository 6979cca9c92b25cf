// Package client registers an instance with a Eureka-compatible registry, and keeps a local copy of what that lists.
//
//	c, err := client.New(client.Config{URLs: urls, Instance: &eureka.Instance{App: "cart", HostName: host, Port: port}})
//	...
//	go c.Run(ctx)
//	<-c.Fetched()
//	payments := c.Up("payments")
//
// A Client is safe for concurrent use. While no server answers, it keeps its last copy and tries again.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/registry/eureka"
)

const (
	defaultFetchInterval = 30 * time.Second
	firstRetry           = 500 * time.Millisecond
	// longestRetry is a number of intervals.
	longestRetry = 10
)

// Config needs only URLs.
type Config struct {
	URLs []string // service URLs in order of preference, such as http://user:password@host:8761/eureka/
	// Instance is registered, unless it is nil. It needs App, HostName and Port; the rest has defaults.
	Instance *eureka.Instance

	FetchInterval time.Duration // 30 s; if negative, no copy is kept
	Regions       []string      // remote regions to include in the copy
	OnFetch       func()        // called after each update of the copy

	HTTP *http.Client // by default, one that gives a server 5 s to connect and 8 s to answer
	Log  *slog.Logger // slog.Default()
}

// FromEnvironment is the Config of an app that dea runs with DEA_REGISTRY=true, which registers under the name given.
func FromEnvironment(app string) (Config, error) {
	urls := os.Getenv("EUREKA_CLIENT_SERVICEURL_DEFAULTZONE")
	port, err := strconv.ParseUint(os.Getenv("EUREKA_INSTANCE_NONSECUREPORT"), 10, 16)
	if urls == "" || err != nil {
		return Config{}, errors.New("the environment names no registry: set DEA_REGISTRY=true on the app")
	}
	return Config{URLs: strings.Split(urls, ","), Instance: &eureka.Instance{
		App: app, ID: os.Getenv("EUREKA_INSTANCE_INSTANCEID"), HostName: os.Getenv("EUREKA_INSTANCE_HOSTNAME"),
		Port: eureka.Port{Number: uint16(port), Enabled: true},
	}}, nil
}

// Client is made by New, and does nothing until Run.
type Client struct {
	cfg     Config
	servers *servers
	lease   *lease // nil if nothing is registered
	mirror  *mirror
}

// New checks the Config.
func New(cfg Config) (*Client, error) {
	cfg.FetchInterval, cfg.Log = cmp.Or(cfg.FetchInterval, defaultFetchInterval), cmp.Or(cfg.Log, slog.Default())
	c := &Client{cfg: cfg}
	var err error
	if c.servers, err = newServers(cfg.URLs, cfg.HTTP); err != nil {
		return nil, err
	}
	c.mirror = &mirror{servers: c.servers, fetched: make(chan struct{})}
	if len(cfg.Regions) > 0 {
		c.mirror.query = url.Values{"regions": {strings.Join(cfg.Regions, ",")}}
	}
	if cfg.Instance != nil {
		c.lease, err = newLease(c.servers, *cfg.Instance)
	}
	return c, err
}

// Run registers, renews and fetches until the context ends. It then cancels the registration, and returns an error
// only if that fails.
func (c *Client) Run(ctx context.Context) error {
	var loops sync.WaitGroup
	if c.cfg.FetchInterval > 0 {
		loops.Go(func() { c.repeat(ctx, c.cfg.FetchInterval, nil, c.fetch) })
	}
	if c.lease != nil {
		loops.Go(func() { c.repeat(ctx, c.lease.interval, c.lease.changed, c.lease.keep) })
	}
	loops.Wait()
	defer c.servers.close()
	if c.lease == nil {
		return nil
	}
	return c.lease.cancel(context.WithoutCancel(ctx))
}

func (c *Client) fetch(ctx context.Context) error {
	if err := c.mirror.update(ctx); err != nil {
		return fmt.Errorf("fetch: %w", err)
	}
	if c.cfg.OnFetch != nil {
		c.cfg.OnFetch()
	}
	return nil
}

// repeat retries a failure soon, and then ever more rarely. The pauses vary, so that a fleet does not come back at once.
func (c *Client) repeat(ctx context.Context, interval time.Duration, wake <-chan struct{}, work func(context.Context) error) {
	for backOff := time.Duration(0); ; {
		pause := interval
		if err := work(ctx); err == nil {
			backOff = 0
		} else if ctx.Err() == nil {
			backOff = min(max(2*backOff, min(firstRetry, interval)), longestRetry*interval)
			pause = backOff - rand.N(backOff/4+1)
			c.cfg.Log.Warn("the registry call failed", "error", err, "retry_in", pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(pause):
		}
	}
}

// SetStatus has the registry told at once, and again until it has heard. It does nothing without a Config.Instance.
func (c *Client) SetStatus(status eureka.Status) {
	if c.lease != nil {
		c.lease.setStatus(status)
	}
}

// Fetched is closed once there is a copy.
func (c *Client) Fetched() <-chan struct{} { return c.mirror.fetched }

// All is the whole copy, in order of app and id. The instances' maps are shared, and must not be changed.
func (c *Client) All() []eureka.Instance { return c.mirror.all() }

// Up is the instances of an app that want traffic, in order of id.
func (c *Client) Up(app string) []eureka.Instance { return c.mirror.up(strings.ToUpper(app)) }
