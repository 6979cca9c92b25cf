package router

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	accessLogInterval = 100 * time.Millisecond
	accessLogBacklog  = 16 << 20
	maxLoggedValue    = 8 << 10
)

// accessLog writes gorouter's line for each request. No request waits for the disk: past the backlog, lines are
// dropped and counted.
type accessLog struct {
	path string
	file *os.File
	log  *slog.Logger

	mu      sync.Mutex
	lines   []byte
	dropped int
}

func openAccessLog(path string, log *slog.Logger) (*accessLog, error) {
	l := &accessLog{path: path, file: os.Stderr, log: log}
	if err := l.reopen(); err != nil {
		return nil, fmt.Errorf("%w: choose another file with --access-log", err)
	}
	return l, nil
}

// reopen follows the path to a new file after the old one has been rotated away.
func (l *accessLog) reopen() error {
	if l.path == "-" {
		return nil
	}
	named, _ := os.Stat(l.path) // a file that cannot be seen is not the same one
	open, _ := l.file.Stat()
	if os.SameFile(named, open) {
		return nil
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	l.close()
	l.file = file
	return nil
}

func (l *accessLog) close() {
	if l.file != os.Stderr {
		l.file.Close()
	}
}

func (l *accessLog) run(ctx context.Context) {
	defer l.close()
	tick := time.NewTicker(accessLogInterval)
	defer tick.Stop()
	var batch []byte
	for failing, last := false, false; !last; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			last = true
		}
		l.mu.Lock()
		dropped := l.dropped
		batch, l.lines, l.dropped = l.lines, batch[:0], 0
		l.mu.Unlock()
		if dropped > 0 {
			l.log.Warn("the access log cannot keep up", "lines_dropped", dropped)
		}
		if len(batch) == 0 {
			continue
		}
		reopenErr := l.reopen()
		_, err := l.file.Write(batch)
		if err = cmp.Or(err, reopenErr); err != nil && !failing {
			l.log.Error("cannot write the access log", "error", err)
		}
		failing = err != nil
	}
}

func (l *accessLog) add(req *request, took time.Duration) {
	endpoint := &req.endpoint
	host := quote(nil, "", req.Host)
	line := append(make([]byte, 0, 640), strings.ReplaceAll(string(host[1:len(host)-1]), " ", `\x20`)...)
	line = req.began.UTC().AppendFormat(append(line, " - ["...), "2006-01-02T15:04:05.000000000Z")
	line = quote(line, "] ", req.Method+" "+redact(req.target)+" "+req.Proto)
	line = fmt.Appendf(line, " %d %d %d", req.status, req.exchange.Received(), req.sent+req.exchange.Sent)
	line = quote(line, " ", redact(req.Referer()))
	line = quote(line, " ", req.UserAgent())
	line = quote(line, " ", req.RemoteAddr)
	line = quote(line, " ", endpoint.Addr)
	line = quote(line, " x_forwarded_for:", req.forwardedFor)
	line = quote(line, " x_forwarded_proto:", req.forwardedProto)
	line = quote(line, " vcap_request_id:", req.id)
	line = fmt.Appendf(line, " response_time:%.6f gorouter_time:%.6f", took.Seconds(), (took - req.appTime).Seconds())
	line = quote(line, " app_id:", endpoint.App)
	line = quote(line, " app_index:", endpoint.Index)
	line = quote(line, " instance_id:", endpoint.InstanceID)
	line = quote(line, " x_cf_routererror:", req.routerError)

	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) > accessLogBacklog {
		l.dropped++
		return
	}
	l.lines = append(append(l.lines, line...), '\n')
}

func quote(line []byte, label, value string) []byte {
	if len(value) > maxLoggedValue {
		value = value[:maxLoggedValue] + "..."
	}
	return strconv.AppendQuote(append(line, label...), cmp.Or(value, "-"))
}

var secretParameter = regexp.MustCompile(`(?i)([?&;](?:[^?&;=]*(?:hmac|sig|token|secret|passw|key|auth|credential)[^?&;=]*|code)=)[^&]*`)

// redact hides the values of the query parameters whose names suggest a signature or a secret.
func redact(target string) string {
	at := strings.IndexByte(target, '?')
	if at < 0 {
		return target
	}
	query := target[at:min(len(target), at+maxLoggedValue)]
	return target[:at] + secretParameter.ReplaceAllString(query, "${1}REDACTED")
}
