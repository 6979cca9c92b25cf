package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"dea/internal/bus"
	"dea/internal/install"
	"dea/router"
)

// Under dea up --separate-router, dea router --data connects to a socket of the install's, reads a routerOrder and
// sends a routerAnswer. It serves on when dea up goes, and asks the next one. The two may be of different versions.
type routerOrder struct {
	Config router.Config `json:"config"` // without its connections and its log
	Bus    bus.Access    `json:"bus"`
	Store  *bus.Access   `json:"store,omitempty"`
}

type routerAnswer struct {
	HTTP   *net.TCPAddr `json:"http,omitempty"`
	HTTPS  *net.TCPAddr `json:"https,omitempty"`
	Status *net.TCPAddr `json:"status,omitempty"`
	Error  string       `json:"error,omitempty"`
}

func routerSocket(in *install.Install) string { return filepath.Join(in.RunDir, "router", "socket") }

// frontRouter is dea up's router, in this process or in another.
type frontRouter interface {
	HTTPAddr() *net.TCPAddr
	HTTPSAddr() *net.TCPAddr
	StatusAddr() *net.TCPAddr
	Run(ctx context.Context, ready func()) error
}

// openRouter returns once the router has its ports. Only a separate one needs the ways to reach NATS.
func openRouter(ctx context.Context, separate bool, in *install.Install, cfg router.Config, busAccess bus.Access, storeAccess *bus.Access) (frontRouter, error) {
	if !separate {
		router.PaceCollector()
		return router.New(cfg)
	}
	r := &separateRouter{log: cfg.Log}
	if err := makePathsAbsolute(&cfg); err != nil {
		return nil, err
	}
	r.order = routerOrder{cfg, busAccess, storeAccess}

	socket := routerSocket(in)
	// The folder keeps others out: the order holds NATS's credentials.
	err := errors.Join(os.RemoveAll(filepath.Dir(socket)), os.Mkdir(filepath.Dir(socket), 0o700))
	if err == nil {
		r.listener, err = net.Listen("unix", socket)
	}
	if err != nil {
		return nil, fmt.Errorf("make the router's socket: %w", err)
	}
	defer context.AfterFunc(ctx, func() { r.listener.Close() })()
	notice := time.AfterFunc(2*time.Second, func() { r.log.Info("waiting for the router", "start_it_with", "dea router --data "+in.Dir) })
	defer notice.Stop()
	if r.serving, r.answer, err = r.accept(); err != nil {
		return nil, errors.New("stopped before the router came")
	}
	if r.answer.Error != "" {
		r.close()
		return nil, fmt.Errorf("the router: %s", r.answer.Error)
	}
	return r, nil
}

// makePathsAbsolute lets the router have another working directory.
func makePathsAbsolute(cfg *router.Config) (err error) {
	cfg.CertFiles, cfg.KeyFiles = slices.Clone(cfg.CertFiles), slices.Clone(cfg.KeyFiles)
	paths := []*string{&cfg.ACMERoots, &cfg.AccessLog}
	for i := range cfg.CertFiles {
		paths = append(paths, &cfg.CertFiles[i], &cfg.KeyFiles[i])
	}
	for _, path := range paths {
		if *path != "" && *path != "-" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

// separateRouter is dea up's side of the socket.
type separateRouter struct {
	order    routerOrder
	log      *slog.Logger
	listener net.Listener
	serving  net.Conn // kept open, since a router asks again when its connection ends
	answer   routerAnswer
}

func (r *separateRouter) HTTPAddr() *net.TCPAddr   { return r.answer.HTTP }
func (r *separateRouter) HTTPSAddr() *net.TCPAddr  { return r.answer.HTTPS }
func (r *separateRouter) StatusAddr() *net.TCPAddr { return r.answer.Status }

// accept gives the order to routers until one answers. It fails only when the listener is closed.
func (r *separateRouter) accept() (net.Conn, routerAnswer, error) {
	const answerLimit = 30 * time.Second // it may have to finish requests under its old settings
	for {
		var answer routerAnswer
		conn, err := r.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil, answer, err
		}
		if err == nil {
			if err = errors.Join(conn.SetDeadline(time.Now().Add(answerLimit)), json.NewEncoder(conn).Encode(r.order)); err == nil {
				err = json.NewDecoder(conn).Decode(&answer)
			}
			if err == nil {
				return conn, answer, nil
			}
			conn.Close()
		}
		r.log.Warn("a router did not take its settings", "error", err)
		time.Sleep(routerRetry)
	}
}

// Run serves routers that start again.
func (r *separateRouter) Run(ctx context.Context, ready func()) error {
	defer r.close()
	defer context.AfterFunc(ctx, func() { r.listener.Close() })()
	ready()
	for {
		conn, answer, err := r.accept()
		switch {
		case err != nil:
			return nil
		case answer.Error != "":
			r.log.Error("a router could not start", "error", answer.Error)
			conn.Close()
		default:
			r.serving.Close()
			r.serving = conn
		}
	}
}

func (r *separateRouter) close() {
	r.listener.Close()
	r.serving.Close()
}
