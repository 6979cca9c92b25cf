package config

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"log/syslog"
	"os"
	"path/filepath"
	"strings"
)

// Logging says what is logged and where. With neither File nor Syslog, lines go to standard error.
type Logging struct {
	Level  slog.Level
	File   string
	Syslog string // the tag
}

// levels are the original's.
var levels = map[string]slog.Level{
	"all": slog.LevelDebug, "debug2": slog.LevelDebug, "debug1": slog.LevelDebug, "debug": slog.LevelDebug,
	"info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "fatal": slog.LevelError, "off": slog.LevelError + 1,
}

// Open gives the logger, and a function that closes its file and its connection to syslog.
func (l Logging) Open(stderr io.Writer) (logger *slog.Logger, closeLog func() error, err error) {
	var (
		options  = &slog.HandlerOptions{Level: l.Level}
		handlers []slog.Handler
		outputs  []io.Closer
	)
	closeLog = func() (err error) {
		for _, output := range outputs {
			err = errors.Join(err, output.Close())
		}
		return err
	}
	if l.File != "" {
		file, err := openLogFile(l.File)
		if err != nil {
			return nil, nil, fmt.Errorf("logging.file: %w", err)
		}
		handlers, outputs = append(handlers, slog.NewTextHandler(file, options)), append(outputs, file)
	}
	if l.Syslog != "" {
		daemon, err := syslog.New(syslog.LOG_DAEMON|syslog.LOG_INFO, l.Syslog)
		if err != nil {
			return nil, nil, errors.Join(fmt.Errorf("logging.syslog: %w: start a syslog daemon, or remove the key", err), closeLog())
		}
		handlers, outputs = append(handlers, slog.NewTextHandler(syslogWriter{daemon}, options)), append(outputs, daemon)
	}
	if len(handlers) == 0 {
		return slog.New(slog.NewTextHandler(stderr, options)), closeLog, nil
	}
	return slog.New(slog.NewMultiHandler(handlers...)), closeLog, nil
}

// openLogFile appends, so that logrotate's copytruncate works.
func openLogFile(name string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
}

// syslogWriter gives each line of a text handler ("time=T level=L ...") the priority of its level.
type syslogWriter struct{ daemon *syslog.Writer }

func (w syslogWriter) Write(line []byte) (int, error) {
	_, message, _ := strings.Cut(string(line), " ") // syslog adds the time itself
	send := w.daemon.Info
	switch {
	case strings.HasPrefix(message, "level=ERROR"):
		send = w.daemon.Err
	case strings.HasPrefix(message, "level=WARN"):
		send = w.daemon.Warning
	case strings.HasPrefix(message, "level=DEBUG"):
		send = w.daemon.Debug
	}
	return len(line), send(message)
}
