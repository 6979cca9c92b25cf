package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"dea/controller/scheduler"
	"dea/internal/api"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	findLimit    = 5 * time.Second
	readLimit    = 10 * time.Second
	drainLimit   = 2 * time.Second
	lastLogBytes = 8 << 10
	lastLogLines = 25 // of each stream
)

var logPaths = []string{"logs/stdout.log", "logs/stderr.log"}

// find asks the nodes about instances. It returns once it has as many answers as expected, or none come any more.
func (l *leader) find(ctx context.Context, query protocol.FindDroplet, expected int) []protocol.FoundDroplet {
	if expected == 0 {
		return nil
	}
	replies := make(chan *nats.Msg, expected)
	subscription, err := l.bus.ChanSubscribe(l.bus.NewInbox(), replies)
	if err == nil {
		defer func() { _ = subscription.Unsubscribe() }() // fails only on a closed connection
		err = l.bus.Ask(protocol.SubjectFindDroplet, subscription.Subject, query)
	}
	if err != nil {
		l.log.Error("nodes not asked", "error", err)
		return nil
	}
	var found []protocol.FoundDroplet
	for timeout := time.After(findLimit); len(found) < expected; {
		select {
		case msg := <-replies:
			one, err := bus.Decode[protocol.FoundDroplet](msg.Data)
			if err != nil || one.ID == "" {
				return found
			}
			found = append(found, one)
		case <-timeout:
			return found
		case <-ctx.Done():
			return found
		}
	}
	return found
}

func (l *leader) fileURL(ctx context.Context, a *app, instance, path string) (string, error) {
	query := protocol.FindDroplet{Filter: protocol.Filter{App: a.id, Instances: []string{instance}}, Path: &path}
	for _, found := range l.find(ctx, query, 1) {
		return found.FileURIv2, nil
	}
	return "", refusef(http.StatusBadGateway, "the node of instance %.8s does not answer for it; see dea nodes", instance)
}

func errNoInstance(a *app, instance string) error {
	return refusef(http.StatusNotFound, "no node has instance %.64q any more; dea app %s lists those that there are", instance, a.name)
}

// serveFileURL spares the wait for an answer when the instance is known to be gone.
func (l *leader) serveFileURL(a *app, r *http.Request) (api.FileURL, error) {
	id, report := r.PathValue("instance"), l.scheduler.Report(a.id)
	if !slices.ContainsFunc(append(report.Instances, report.Crashes...), func(in scheduler.Instance) bool { return in.ID == id }) {
		if report.Partial {
			return api.FileURL{}, refusef(http.StatusServiceUnavailable, "the controller has not heard from every node yet; try again")
		}
		return api.FileURL{}, errNoInstance(a, id)
	}
	url, err := l.fileURL(r.Context(), a, id, r.URL.Query().Get("path"))
	return api.FileURL{URL: url}, err
}

// lastLines is the end of what an instance wrote, or as much of that as can be had.
func (l *leader) lastLines(ctx context.Context, a *app, instance string) string {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	var all strings.Builder
	for _, path := range logPaths {
		url, err := l.fileURL(ctx, a, instance, path)
		if err != nil {
			break
		}
		body, err := l.files.open(ctx, url, fmt.Sprintf("bytes=-%d", lastLogBytes))
		if err != nil {
			continue
		}
		end, _ := io.ReadAll(io.LimitReader(body, lastLogBytes)) // a part is better than nothing
		body.Close()
		lines := slices.Collect(strings.Lines(string(end)))
		for _, line := range lines[max(0, len(lines)-lastLogLines):] {
			all.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return all.String()
}

// fileClient reads from directory servers.
type fileClient struct {
	http   *http.Client
	router string
}

func newFileClient(router string) *fileClient {
	transport := api.NewTransport()
	transport.Proxy = nil // a signed URL is for no third party
	return &fileClient{router: router, http: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// statusError is a directory server's refusal, or a router's.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprintf("its node's file server answered %d %s", int(s), http.StatusText(int(s)))
}

func (f *fileClient) open(ctx context.Context, url, byteRange string) (io.ReadCloser, error) {
	response, err := f.get(ctx, url, byteRange)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// get's errors hold no URL.
func (f *fileClient) get(ctx context.Context, url, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, errors.New("the node gave a malformed URL")
	}
	if f.router != "" {
		request.URL.Scheme, request.URL.Host = "http", f.router // request.Host still names the directory server
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	response, err := f.http.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, statusError(response.StatusCode)
	}
	return response, nil
}

// relay copies a growing log into a stream. A nil relay has sent nothing.
type relay struct {
	files  *fileClient
	url    string
	out    *stream
	offset atomic.Int64
	done   chan struct{}
	// finish lets the answer that is being read end; cancel does not.
	finish, cancel context.CancelFunc
}

func (f *fileClient) relay(ctx context.Context, url string, out *stream) *relay {
	r := &relay{files: f, url: url, out: out, done: make(chan struct{})}
	ctx, r.cancel = context.WithCancel(ctx)
	var again context.Context
	again, r.finish = context.WithCancel(ctx)
	go func() {
		defer close(r.done)
		// A tail ends when it is idle, and is refused while the log is not there yet.
		for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
			r.copy(ctx, fmt.Sprintf("%s&tail&tail_offset=%d", url, r.sent()), "")
			if !wait.Sleep(again, pause) {
				return
			}
		}
	}()
	return r
}

// copy ignores failure: the next one goes on from the same offset, and a lost log must not fail a push.
func (r *relay) copy(ctx context.Context, url, byteRange string) {
	if body, err := r.files.open(ctx, url, byteRange); err == nil {
		_, _ = io.Copy(r, body)
		body.Close()
	}
}

func (r *relay) Write(data []byte) (int, error) {
	r.out.output(data)
	r.offset.Add(int64(len(data)))
	return len(data), nil
}

func (r *relay) sent() int64 {
	if r == nil {
		return 0
	}
	return r.offset.Load()
}

// drain gives the tail of a finished log a moment to reach its end.
func (r *relay) drain() {
	if r == nil {
		return
	}
	r.finish()
	select {
	case <-r.done:
	case <-time.After(drainLimit):
	}
}

func (r *relay) stop() {
	if r != nil {
		r.cancel()
		<-r.done
	}
}

// readRest completes a log that no longer grows and can still be read.
func (r *relay) readRest(ctx context.Context) {
	r.stop()
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	r.copy(ctx, r.url, fmt.Sprintf("bytes=%d-", r.sent()))
}
