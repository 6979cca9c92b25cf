package config

import (
	"log/slog"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

func logTwoLines(t *testing.T, l Logging) (stderr string) {
	var output strings.Builder
	logger, closeLog, err := l.Open(&output)
	testbed.Must(t, err)
	logger.Info("quiet")
	logger.Warn("loud")
	testbed.Must(t, closeLog())
	return output.String()
}

func TestLogGoesToStandardErrorOrAFile(t *testing.T) {
	if got := logTwoLines(t, Logging{Level: slog.LevelWarn}); !strings.Contains(got, "loud") || strings.Contains(got, "quiet") {
		t.Errorf("standard error has %q", got)
	}
	toFile := Logging{File: filepath.Join(t.TempDir(), "new", "dea.log")}
	if got := logTwoLines(t, toFile) + logTwoLines(t, toFile); got != "" {
		t.Errorf("standard error has %q", got)
	}
	if got := readText(t, toFile.File); strings.Count(got, "quiet") != 2 {
		t.Errorf("after two runs the file has %q", got)
	}
}

func TestLogGoesToSyslog(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		testbed.Must(t, unix.Mount("dev", "/dev", "tmpfs", 0, ""))
		l := Logging{Level: slog.LevelWarn, Syslog: "vcap.dea"}
		if _, _, err := l.Open(nil); err == nil || !strings.Contains(err.Error(), "start a syslog daemon") {
			t.Errorf("with no daemon: %v", err)
		}
		daemon, err := net.ListenPacket("unixgram", "/dev/log")
		testbed.Must(t, err)
		defer daemon.Close()
		logTwoLines(t, l)
		testbed.Must(t, daemon.SetDeadline(time.Now().Add(testbed.Patience)))
		line := make([]byte, 1000)
		n, _, err := daemon.ReadFrom(line)
		// 28 is the daemon facility with the priority of a warning.
		if !regexp.MustCompile(`^<28>.* vcap\.dea\[\d+\]: level=WARN msg=loud\n$`).Match(line[:n]) {
			t.Errorf("got %q, %v", line[:n], err)
		}
	})
}
