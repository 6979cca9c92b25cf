package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"reflect"
	"sync"
	"time"

	"dea/internal/install"
	"dea/router"
)

const routerRetry = 20 * time.Millisecond

// follower is dea router --data: it runs the router that the data folder's dea up orders.
type follower struct {
	dataDir string
	log     *slog.Logger
	end     context.CancelFunc // ends the process, when the router has drained or failed

	order routerOrder
	rt    *router.Router
	stop  func() error // nil while no router runs
}

func followUp(ctx context.Context, dataDir string) error {
	if os.Geteuid() != 0 {
		return errors.New("only root can take the settings of dea up: run this command with sudo")
	}
	ctx, stop := untilStopped(ctx)
	defer stop()
	router.PaceCollector()
	f := &follower{dataDir: dataDir, log: newLogger(), end: stop}
	f.log.Info("taking the settings of dea up --separate-router, once it runs", "data", dataDir)
	announce := sync.OnceFunc(func() { announceRouter(f.rt) })
	var err error
	for retry := time.Tick(routerRetry); ctx.Err() == nil && err == nil; {
		select {
		case <-retry:
			err = f.ask(ctx, announce)
		case <-ctx.Done():
		}
	}
	return errors.Join(err, f.stopRouter())
}

// ask returns when dea up has gone, or was not there. Its error is that of a router which cannot start.
func (f *follower) ask(ctx context.Context, serving func()) error {
	in, err := install.Find(f.dataDir)
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", routerSocket(in))
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var order routerOrder
	if err := json.NewDecoder(conn).Decode(&order); err != nil {
		if _, unreadable := errors.AsType[*json.UnmarshalTypeError](err); unreadable {
			return errors.New("dea up is of another version: start this router again")
		}
		return nil
	}
	// If the answer is lost, the next dea up is told again.
	if err := f.obey(ctx, order); err != nil {
		_ = json.NewEncoder(conn).Encode(routerAnswer{Error: err.Error()})
		return err
	}
	_ = json.NewEncoder(conn).Encode(routerAnswer{HTTP: f.rt.HTTPAddr(), HTTPS: f.rt.HTTPSAddr(), Status: f.rt.StatusAddr()})
	serving()
	_, _ = io.Copy(io.Discard, conn)
	return nil
}

// obey leaves a router alone whose settings still hold.
func (f *follower) obey(ctx context.Context, order routerOrder) error {
	if f.stop != nil {
		if reflect.DeepEqual(order, f.order) {
			return nil
		}
		f.log.Info("the settings have changed, so the router starts again")
	}
	if err := f.stopRouter(); err != nil {
		return err
	}
	running, cancel := context.WithCancel(ctx)
	started, result := make(chan *router.Router, 1), make(chan error, 1)
	go func() { result <- f.run(running, order, started) }()
	select {
	case err := <-result:
		cancel()
		return cmp.Or(err, errors.New("it was stopped"))
	case f.rt = <-started:
	}
	ended := make(chan error, 1)
	go func() {
		ended <- <-result
		if running.Err() == nil {
			f.end()
		}
	}()
	f.order, f.stop = order, func() error {
		cancel()
		return <-ended
	}
	return nil
}

func (f *follower) run(ctx context.Context, order routerOrder, started chan<- *router.Router) (err error) {
	cfg := order.Config
	cfg.Log = f.log
	if cfg.Bus, err = order.Bus.Connect("router", f.log); err != nil {
		return err
	}
	defer cfg.Bus.Close()
	if order.Store != nil {
		if cfg.Store, err = order.Store.Connect("router certificates", f.log); err != nil {
			return err
		}
		defer cfg.Store.Close()
	}
	return serveRouter(ctx, cfg, func(rt *router.Router) { started <- rt })
}

func (f *follower) stopRouter() error {
	if f.stop == nil {
		return nil
	}
	defer func() { f.stop = nil }()
	return f.stop()
}
