package server

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
)

func newLogger() *slog.Logger { return slog.New(slog.NewTextHandler(os.Stderr, nil)) }

// untilStopped ends when the operator asks a server to stop. Later signals are ignored, so that a second Ctrl-C
// cannot cut the clean-up short, and so is a reader of our output that has gone.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	stops := []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		stops = append(stops, syscall.SIGHUP)
	}
	return signal.NotifyContext(ctx, stops...)
}

// printReady writes the one line that a server prints on standard output, and tells systemd if that is waiting.
func printReady(format string, args ...any) {
	fmt.Printf("ready "+format+"\n", args...)
	if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
		newLogger().Warn("systemd was not told that we are ready", "error", err)
	}
}
