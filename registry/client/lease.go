package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"dea/internal/wait"
	"dea/registry/eureka"
)

const cancelLimit = 10 * time.Second

// lease keeps one instance registered.
type lease struct {
	servers  *servers
	path     []string
	interval time.Duration
	changed  chan struct{}

	mu       sync.Mutex
	instance eureka.Instance

	// These belong to keep.
	published  int64 // the stamp that the registry has
	overridden bool  // it may hold an override of ours
}

func newLease(s *servers, in eureka.Instance) (*lease, error) {
	if in.App == "" || in.HostName == "" {
		return nil, errors.New("the instance needs an App and a HostName")
	}
	in.VIP, in.App = cmp.Or(in.VIP, in.App), strings.ToUpper(in.App)
	in.ID = cmp.Or(in.ID, net.JoinHostPort(in.HostName, strconv.Itoa(int(cmp.Or(in.Port.Number, in.SecurePort.Number)))))
	in.IPAddr, in.Status, in.CountryID = cmp.Or(in.IPAddr, in.HostName), cmp.Or(in.Status, eureka.Up), cmp.Or(in.CountryID, 1)
	in.Lease.RenewalSeconds = cmp.Or(max(in.Lease.RenewalSeconds, 0), eureka.DefaultRenewalSeconds)
	in.Lease.DurationSeconds = cmp.Or(in.Lease.DurationSeconds, 3*in.Lease.RenewalSeconds)
	if in.Lease.DurationSeconds <= in.Lease.RenewalSeconds {
		return nil, errors.New("the lease must last longer than the time between renewals")
	}
	in.Metadata, in.Dirty = maps.Clone(in.Metadata), time.Now().UnixMilli()
	return &lease{
		servers: s, path: []string{"apps", in.App, in.ID}, interval: in.Lease.Renewal(), changed: make(chan struct{}, 1), instance: in,
	}, nil
}

func (l *lease) setStatus(status eureka.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.instance.Status == status {
		return
	}
	l.instance.Status, l.instance.Dirty = status, max(l.instance.Dirty+1, time.Now().UnixMilli())
	wait.Nudge(l.changed)
}

// keep renews, or registers if the registry lacks the record as it is now.
func (l *lease) keep(ctx context.Context) error {
	l.mu.Lock()
	in := l.instance
	l.mu.Unlock()
	if l.published == in.Dirty {
		answer, err := l.servers.call(ctx, request{
			method: http.MethodPut, path: l.path, expected: []int{http.StatusNotFound},
			query: url.Values{"status": {string(in.Status)}, "lastDirtyTimestamp": {strconv.FormatInt(in.Dirty, 10)}},
		})
		if err != nil {
			return fmt.Errorf("renew: %w", err)
		}
		if answer.ok() {
			return nil
		}
		l.published = 0
	}
	if err := l.publish(ctx, in); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	l.published = in.Dirty
	return nil
}

// publish works around a rule of Eureka's: registering cannot move an instance between UP and OUT_OF_SERVICE. Only an
// override can, and one is stored only if it changes the status.
func (l *lease) publish(ctx context.Context, in eureka.Instance) error {
	override := request{path: append(l.path[:3:3], "status"), query: url.Values{"value": {string(in.Status)}}}
	outOfService := in.Status == eureka.OutOfService
	if outOfService {
		in.Status = eureka.Starting
	}
	w := eureka.Writer{}
	w.Document(&in)
	if _, err := l.servers.call(ctx, request{method: http.MethodPost, path: l.path[:2], body: w.Bytes}); err != nil {
		return err
	}
	switch {
	case outOfService:
		override.method, l.overridden = http.MethodPut, true
	case l.overridden:
		override.method = http.MethodDelete
	default:
		return nil
	}
	_, err := l.servers.call(ctx, override)
	if err == nil {
		l.overridden = outOfService
	}
	return err
}

// cancel is sent even if no registration was seen to succeed, since only its answer may have been lost.
func (l *lease) cancel(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, cancelLimit)
	defer stop()
	if _, err := l.servers.call(ctx, request{method: http.MethodDelete, path: l.path, expected: []int{http.StatusNotFound}}); err != nil {
		return fmt.Errorf("cancel the registration: %w", err)
	}
	return nil
}
