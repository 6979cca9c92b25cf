package controller

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dea/internal/api"
	"dea/internal/cluster"
	"dea/internal/wait"
)

const (
	// leaderWait outlasts an election.
	leaderWait, leaderPoll = 20 * time.Second, 25 * time.Millisecond
	forwardDialLimit       = 2 * time.Second
	// keptBodyBytes of a request are held, so that it can be sent again when the leader has changed.
	keptBodyBytes = 64 << 10
	// forwardedHeader keeps a request from going round. On an answer, it says that the controller does not lead.
	forwardedHeader = "Dea-Forwarded"
)

// forwarder passes a standby's requests to the leader.
type forwarder struct {
	transport *http.Transport
	stopped   context.Context
	stop      context.CancelFunc

	mu       sync.Mutex
	leader   *url.URL        // nil while none is known
	lasting  context.Context // ends when that one is no longer followed
	unfollow context.CancelFunc
	last     string // the leader that was last known to answer, and when
	lastSeen time.Time
}

func newForwarder(machine *cluster.Machine) *forwarder {
	f := &forwarder{unfollow: func() {}, transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: forwardDialLimit}).DialContext, TLSHandshakeTimeout: leaderWait,
		DisableCompression: true, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16, ExpectContinueTimeout: time.Second,
	}}
	if machine != nil {
		f.transport.TLSClientConfig = machine.Trust()
	}
	f.stopped, f.stop = context.WithCancel(context.Background())
	return f
}

// follow takes the leader's URL, or "". It ends the requests to the one before, which may never answer.
func (f *forwarder) follow(leader string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if leader != "" {
		f.last, f.lastSeen = leader, time.Now()
	}
	if f.leader != nil && f.leader.String() == leader {
		return
	}
	f.unfollow()
	if f.leader = nil; leader != "" {
		f.leader, _ = url.Parse(leader) // a controller wrote it
		f.lasting, f.unfollow = context.WithCancel(context.Background())
	}
}

// takeLast gives the URL of the leader that was followed last, or "", and how long ago that was.
func (f *forwarder) takeLast() (leader string, ago time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	leader, f.last = f.last, ""
	return leader, time.Since(f.lastSeen)
}

// peerURL is where the other controllers reach this one.
func (c *Controller) peerURL() string {
	if m := c.cfg.Cluster; m != nil {
		return m.APIURL()
	}
	return c.URL()
}

// leaderFor returns nil once it has had another controller answer the request, or has refused it for want of a leader.
func (c *Controller) leaderFor(w http.ResponseWriter, r *http.Request) *leader {
	for deadline := time.Now().Add(leaderWait); ; {
		if l := c.leading.Load(); l != nil && l.ctx.Err() == nil {
			return l
		}
		if r.Header.Get(forwardedHeader) != "" {
			w.Header().Set(forwardedHeader, "true")
			break
		}
		if c.forwarder.forward(w, r, c.log) {
			return nil
		}
		if time.Now().After(deadline) || r.Context().Err() != nil || !wait.Sleep(c.forwarder.stopped, leaderPoll) {
			break
		}
	}
	writeError(w, &api.Error{Status: http.StatusServiceUnavailable, Message: *c.standby.Load()})
	return nil
}

var errNotLeading = errors.New("it no longer leads")

// forward is false if the request has had no effect, and can be sent again.
func (f *forwarder) forward(w http.ResponseWriter, r *http.Request, log *slog.Logger) (answered bool) {
	f.mu.Lock()
	leader, lasting := f.leader, f.lasting
	f.mu.Unlock()
	if leader == nil {
		return false
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(lasting, cancel)()
	// The leader may answer, or refuse, while an upload is still coming.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 needs no telling
	body, kept := &lentBody{body: r.Body}, r.ContentLength > 0 && r.ContentLength <= keptBodyBytes
	if kept {
		data, _ := io.ReadAll(r.Body) // one that was cut is found too short
		r.Body, body.body = io.NopCloser(bytes.NewReader(data)), bytes.NewReader(data)
	}
	r = r.WithContext(ctx)
	r.Body, answered = body, true
	(&httputil.ReverseProxy{
		Transport: f.transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = leader.Scheme, leader.Host
			p.Out.Header.Set(forwardedHeader, "true")
			for name, values := range p.In.Header {
				if strings.HasPrefix(name, "X-Forwarded-") {
					p.Out.Header[name] = values
				}
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if response.Header.Get(forwardedHeader) != "" {
				return errNotLeading
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			failure, _ := errors.AsType[*net.OpError](err)
			unheard := errors.Is(err, errNotLeading) || failure != nil && failure.Op == "dial"
			if answered = !kept && !body.takeBack() || !unheard && r.Method != http.MethodGet; answered {
				writeError(w, &api.Error{Status: http.StatusServiceUnavailable, Message: "the leader was lost during the request; dea app shows how things stand"})
			}
		},
	}).ServeHTTP(w, r)
	return answered
}

// lentBody is a request's body for one try at forwarding it.
type lentBody struct {
	body  io.Reader
	state atomic.Int32
}

const bodyUntouched, bodyRead, bodyTakenBack = 0, 1, 2

func (b *lentBody) Read(p []byte) (int, error) {
	if b.state.CompareAndSwap(bodyUntouched, bodyRead); b.state.Load() != bodyRead {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.body.Read(p)
}

func (*lentBody) Close() error { return nil }

// takeBack is false if reading has begun.
func (b *lentBody) takeBack() bool { return b.state.CompareAndSwap(bodyUntouched, bodyTakenBack) }
