// Package directory serves the files of instances and staging tasks: by signed URL (v2), with listings, ranges and
// tails, and behind basic auth (v1).
//
// An app controls every name in its tree, and may change them during a request. So symlinks are resolved here, one
// name at a time, and the kernel is only ever asked to open a path that has none. A Server is safe for concurrent use
// and stores nothing: its signed URLs outlive it if the next one has the same key.
package directory

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/listen"
)

// The errors of a Lookup.
var (
	ErrUnknown     = errors.New("unknown")
	ErrUnavailable = errors.New("unavailable")
)

// Tree is the files of one instance or task. The roots stay the caller's, who may close them at any time.
type Tree struct {
	Root *os.Root        // /home/vcap, or nil
	Logs *os.Root        // its files appear in logs/, over Root's; or nil
	Done <-chan struct{} // closed once nothing more is written: tails then end when they are drained
}

// Lookup finds a tree by its id.
type Lookup func(id string) (Tree, error)

// Config is a Server's.
type Config struct {
	V1Addr, V2Addr string // host:port; port 0 takes a free one
	// BaseURL is the scheme://host[:port] at which clients reach v2. Empty means its own address.
	BaseURL        string
	Key            string // signs URLs
	RetiredKeys    []RetiredKey
	IdleTimeout    time.Duration // ends a tail with no new output; 60 s
	Instance, Task Lookup
	Log            *slog.Logger
}

// Server is both directory servers.
type Server struct {
	config         Config
	keys           atomic.Pointer[keyring]
	v1, v2         net.Listener
	user, password string
	watcher        *watcher
	answered       func(refusal int)
	tails          chan struct{} // a token for each open tail
	longListings   chan struct{}
	sendTimeout    time.Duration // for each sendChunk
}

const (
	maxTails        = 1000
	maxLongListings = 4
)

// New opens both ports. Run closes them.
func New(config Config) (_ *Server, err error) {
	if config.Key == "" {
		return nil, errors.New("the directory server needs a key to sign URLs with")
	}
	config.IdleTimeout = cmp.Or(config.IdleTimeout, time.Minute)
	s := &Server{
		config: config, user: rand.Text(), password: rand.Text(), sendTimeout: 2 * time.Minute,
		tails: make(chan struct{}, maxTails), longListings: make(chan struct{}, maxLongListings),
	}
	s.keys.Store(&keyring{config.Key, config.RetiredKeys})
	if s.v1, err = listen.TCP(config.V1Addr, "directory_server.v1_port"); err != nil {
		return nil, err
	}
	if s.v2, err = listen.TCP(config.V2Addr, "directory_server.v2_port"); err != nil {
		s.v1.Close()
		return nil, err
	}
	if s.watcher, err = newWatcher(); err != nil {
		s.v1.Close()
		s.v2.Close()
		return nil, err
	}
	s.answered = s.newMetrics()
	s.config.BaseURL = cmp.Or(config.BaseURL, "http://"+s.v2.Addr().String())
	return s, nil
}

// V1Port is where v1 listens.
func (s *Server) V1Port() uint16 { return s.v1.Addr().(*net.TCPAddr).AddrPort().Port() }

// V2Port is where v2 listens: the port to register with the router.
func (s *Server) V2Port() uint16 { return s.v2.Addr().(*net.TCPAddr).AddrPort().Port() }

// FileURI is v1's address, to which a client adds /<instance id>/<path>.
func (s *Server) FileURI() string { return "http://" + s.v1.Addr().String() + v1Prefix }

// Credentials are v1's user and password, which are new for each Server.
func (s *Server) Credentials() []string { return []string{s.user, s.password} }

// Run serves until ctx ends. Open responses are then cut, so that a client can tell them from finished ones.
func (s *Server) Run(ctx context.Context, ready func()) error {
	group, ctx := errgroup.WithContext(ctx)
	var connections sync.WaitGroup
	defer connections.Wait()
	for listener, handler := range map[net.Listener]http.HandlerFunc{s.v1: s.serveV1, s.v2: s.v2Routes().ServeHTTP} {
		server := &http.Server{
			Handler: s.guarded(handler), ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
			ErrorLog: slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
			ConnState: func(_ net.Conn, state http.ConnState) {
				switch state {
				case http.StateNew:
					connections.Add(1)
				case http.StateClosed:
					connections.Done()
				}
			},
		}
		context.AfterFunc(ctx, func() { server.Close() })
		group.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		})
	}
	group.Go(func() error { return s.watcher.run(ctx) })
	ready()
	return group.Wait()
}
