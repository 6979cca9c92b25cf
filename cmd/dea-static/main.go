// Command dea-static serves the static site in its working directory on $PORT. It runs inside an app's container.
// With the argument "check" it only reads the site's settings, so that a mistake in them fails the build.
// With "probe" it does nothing, which shows that it runs on the stack.
package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"dea/buildpacks/site"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, " !    ", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) == 2 && os.Args[1] == "probe" {
		return nil
	}
	handler, err := site.New(os.DirFS("."), os.Stdout)
	if err != nil || len(os.Args) == 2 && os.Args[1] == "check" {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	listener, err := net.Listen("tcp", ":"+os.Getenv("PORT"))
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background()) // the agent bounds the wait
	}
}
