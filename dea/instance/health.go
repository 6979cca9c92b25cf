package instance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/protocol"
)

// Probe is how an instance's health is told.
type Probe struct {
	Type     protocol.HealthCheckType `json:"type"`
	Path     string                   `json:"path,omitempty"` // the endpoint, or the state file
	Patience time.Duration            `json:"patience"`       // until it first passes
	Limit    time.Duration            `json:"limit"`          // for one try
	Interval time.Duration            `json:"interval"`       // once it has passed
}

const (
	stateFileCheck    protocol.HealthCheckType = "state_file"
	stateFilePatience                          = 5 * time.Minute
	maxStateFile                               = 1 << 20

	// slowStart is when a start that has not passed its probe is looked into, and how often from then on.
	slowStart = 2 * time.Second

	// A running instance is given up after this many failures in a row, a second apart.
	failuresAllowed = 3
)

func chooseProbe(order protocol.Start, stateFile string, patience time.Duration) Probe {
	check := order.HealthCheck
	probe := Probe{
		Type: check.Type, Path: cmp.Or(check.Endpoint, "/"),
		Limit:    time.Duration(cmp.Or(check.InvocationTimeout, 1)) * time.Second,
		Interval: time.Duration(cmp.Or(check.Interval, 30)) * time.Second,
	}
	switch {
	case probe.Type != "":
	case stateFile != "":
		probe.Type, probe.Path, patience = stateFileCheck, stateFile, stateFilePatience
	case len(order.URIs) > 0:
		probe.Type = protocol.HealthPort
	default:
		probe.Type = protocol.HealthProcess
	}
	probe.Patience = cmp.Or(time.Duration(order.HealthCheckTimeout)*time.Second, patience)
	return probe
}

// untilNext ends on a whole second, so that a full node wakes once for many probes and not for each.
func (p Probe) untilNext() time.Duration {
	now := time.Now()
	return now.Add(p.Interval).Round(time.Second).Sub(now)
}

var errExited = errors.New("the app exited")

// probeError is a failed health check, in words for the app's owner.
type probeError struct {
	summary string
	last    error
}

func (e *probeError) Error() string { return e.summary + ": " + e.last.Error() }
func (e *probeError) Unwrap() error { return e.last }

// awaitHealth pauses for an eighth of the time gone, so that no app waits much longer than it took.
func (in *Instance) awaitHealth(ctx context.Context) error {
	probe := in.Record().Probe
	for began, nextLook := time.Now(), slowStart; ; {
		err := in.try(ctx, probe)
		if err == nil {
			return nil
		}
		gone := time.Since(began)
		if gone >= probe.Patience {
			summary := fmt.Sprintf("failed to accept connections within health check timeout of %.0f s", probe.Patience.Seconds())
			return &probeError{summary, in.advise(err)}
		}
		if gone >= nextLook {
			in.troubles.setUnhealthy(in.diagnose(err).Error())
			nextLook = gone + slowStart
		}
		if err := in.pause(ctx, min(max(gone/8, 50*time.Microsecond), 250*time.Millisecond)); err != nil {
			return err
		}
	}
}

// watch returns when the app exits or stops passing its probe.
func (in *Instance) watch(ctx context.Context) error {
	probe := in.Record().Probe
	if probe.Type == protocol.HealthProcess || probe.Type == stateFileCheck {
		return cmp.Or(in.awaitExit(ctx), errExited)
	}
	for failures, wait := 0, probe.untilNext(); ; {
		if err := in.pause(ctx, wait); err != nil {
			return err
		}
		err := in.try(ctx, probe)
		if err == nil {
			failures, wait = 0, probe.untilNext()
		} else if failures, wait = failures+1, time.Second; failures == failuresAllowed {
			return &probeError{"App instance failed health check", in.diagnose(err)}
		}
	}
}

// finePause is held by the one instance that may sleep in the kernel. Go's timers take a millisecond at least,
// which is as long as a small app takes to start; in a burst, the cores are better left to the apps.
var finePause sync.Mutex

// pause ends early, with an error, if the app exits or the context ends.
func (in *Instance) pause(ctx context.Context, duration time.Duration) error {
	if duration < time.Millisecond && finePause.TryLock() {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(duration))), nil) // a signal only shortens it
		finePause.Unlock()
		duration = 0
	}
	var elapsed <-chan time.Time = alreadyElapsed
	if duration > 0 {
		elapsed = time.After(duration)
	}
	select {
	case <-in.app.Done():
		return errExited
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-elapsed:
		return nil
	}
}

var alreadyElapsed = func() chan time.Time {
	elapsed := make(chan time.Time)
	close(elapsed)
	return elapsed
}()

func (in *Instance) try(ctx context.Context, probe Probe) error {
	ctx, cancel := context.WithTimeout(ctx, probe.Limit)
	defer cancel()
	switch probe.Type {
	case protocol.HealthPort:
		dialer := net.Dialer{KeepAlive: -1}
		conn, err := dialer.DialContext(ctx, "tcp4", in.box.Address().String())
		if err == nil {
			conn.Close()
		}
		return err
	case protocol.HealthHTTP:
		return in.tryHTTP(ctx, probe.Path)
	case stateFileCheck:
		return tryStateFile(in.box.Home(), probe.Path)
	}
	return nil
}

var probeTransport = &http.Transport{DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10}

func (in *Instance) tryHTTP(ctx context.Context, endpoint string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+in.box.Address().String()+endpoint, nil)
	if err != nil {
		return err
	}
	// Frameworks refuse hosts that they do not know, and redirect requests that did not come over TLS.
	if uris := in.Record().URIs; len(uris) > 0 && !strings.HasPrefix(uris[0], "*") {
		request.Host, _, _ = strings.Cut(uris[0], "/")
	}
	request.Header = http.Header{"User-Agent": {"dea-healthcheck"}, "X-Forwarded-Proto": {"https"}}
	response, err := probeTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK {
		if to, err := response.Location(); err == nil {
			return answerError(fmt.Sprintf("GET %s answered %d, not 200: it leads to %.80q", endpoint, response.StatusCode, to.Path))
		}
		return answerError(fmt.Sprintf("GET %s answered %d, not 200", endpoint, response.StatusCode))
	}
	return nil
}

// answerError is an answer that is not the healthy one.
type answerError string

func (e answerError) Error() string { return string(e) }

func tryStateFile(home *os.Root, path string) error {
	file, err := home.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("the state file %s cannot be opened", path)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("the state file %s is not a regular file", path)
	}
	var content struct {
		State string `json:"state"`
	}
	if json.NewDecoder(io.LimitReader(file, maxStateFile)).Decode(&content) != nil || content.State != "RUNNING" {
		return fmt.Errorf(`the state file %s does not say "state":"RUNNING"`, path)
	}
	return nil
}

// advise adds the next step to a first probe's last failure, where that does not say it already.
func (in *Instance) advise(err error) error {
	err = in.diagnose(err)
	if _, answered := errors.AsType[answerError](err); answered {
		return fmt.Errorf("%w; mend that page, or name another with --endpoint", err)
	}
	if errors.Is(err, errNotListening) {
		return fmt.Errorf("%w; give a slow start more time with -t, or push a worker with -u process", err)
	}
	return err
}

var errNotListening = errors.New("nothing listens on $PORT")

// diagnose looks at where the app does listen.
func (in *Instance) diagnose(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return fmt.Errorf("no answer within %s; health-check-invocation-timeout in the manifest allows more", in.Record().Probe.Limit)
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return err
	}
	port := in.box.Address().Port()
	if sockets, _ := in.box.Sockets(); len(sockets.Listening) > 0 {
		// Of several, one that has the right port is the server's.
		nearest := max(0, slices.IndexFunc(sockets.Listening, func(at netip.AddrPort) bool { return at.Port() == port }))
		return fmt.Errorf("the app listens on %s, and must listen on 0.0.0.0:$PORT (%d)", sockets.Listening[nearest], port)
	}
	return fmt.Errorf("%w (%d)", errNotListening, port)
}
