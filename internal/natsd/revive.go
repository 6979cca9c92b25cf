package natsd

import (
	"context"
	"log/slog"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/wait"
)

// lastingFailure is how the server says that a stream, a replica or all of JetStream takes no more writes until it is
// restarted, as after a full disk. It has no other way to say so.
var lastingFailure = regexp.MustCompile(`(?i)critical write error|will be DISABLED`)

const (
	roomToRevive = 128 << 20
	revivePause  = time.Second
)

// revive restarts a server whose store has stopped, once its disk has room. Until then it still carries the bus.
func (s *Server) revive(ctx context.Context, cfg Config, wedged <-chan struct{}, log *slog.Logger) {
	for pause := revivePause; ; {
		began := time.Now()
		select {
		case <-wedged:
		case <-ctx.Done():
			return
		}
		log.Error("the store takes no writes; it is restarted once its disk has room", "folder", cfg.Dir, "needs_mb", roomToRevive>>20)
		// A disk that is broken, not full, would otherwise cut the bus every second.
		if pause = min(2*pause, time.Minute); time.Since(began) > time.Minute {
			pause = revivePause
		}
		for wedged = nil; wedged == nil; {
			if !wait.Sleep(ctx, pause) {
				return
			}
			var disk unix.Statfs_t
			if unix.Statfs(cfg.Dir, &disk) != nil || disk.Bavail*uint64(disk.Frsize) < roomToRevive {
				continue
			}
			s.shutDown()
			var err error
			if wedged, err = s.boot(cfg, log); err != nil {
				log.Error("NATS was not restarted", "error", err)
			}
		}
		log.Info("the store was restarted")
	}
}
