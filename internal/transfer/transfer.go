// Package transfer downloads and uploads packages, droplets and caches over HTTP, with retries and limits.
//
// A URL's credentials are sent as basic auth. An error names only the URL's host, because its password, path and query
// may all be secrets, and never quotes the server's answer, which may repeat them. A Client is safe for concurrent use.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"dea/internal/wait"
)

// Client makes transfers. Its zero value is ready to use.
type Client struct {
	Transport http.RoundTripper // http.DefaultTransport
	Stall     time.Duration     // how long the other side may be silent; 30 s
	Pause     time.Duration     // before the first retry, and doubled for each later one; 250 ms
}

const (
	attempts     = 5
	maxRedirects = 10
)

var (
	// ErrTooLarge marks a download that passes its limit.
	ErrTooLarge = errors.New("over the limit")
	// ErrStalled marks a transfer that the other side stopped serving.
	ErrStalled = errors.New("stalled")
)

// StatusError is an answer that is not a success.
type StatusError int

func (s StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s))))
}

// passing marks a failure that another attempt may not meet.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

func isPassing(err error) bool {
	_, ok := errors.AsType[passing](err)
	return ok
}

func refusal(status int) error {
	if status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests {
		return passing{StatusError(status)}
	}
	return StatusError(status)
}

func parseURL(raw string) (*url.URL, error) {
	target, err := url.Parse(raw)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, errors.New("the address is not an http or https URL")
	}
	return target, nil
}

func (c Client) pause() time.Duration { return cmp.Or(c.Pause, 250*time.Millisecond) }

func (c Client) retry(ctx context.Context, attempt func() error) error {
	for tried, pause := 1, c.pause(); ; tried, pause = tried+1, 2*pause {
		err := attempt()
		switch {
		case !isPassing(err):
			return err
		case tried == attempts:
			return fmt.Errorf("%w (tried %d times)", err, attempts)
		}
		if !wait.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// exchange is one request and its answer, which is cancelled if the other side stays silent.
type exchange struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	client http.Client
	stall  time.Duration
	timer  *time.Timer
}

func (c Client) begin(ctx context.Context) *exchange {
	e := &exchange{
		client: http.Client{Transport: c.Transport, CheckRedirect: checkRedirect},
		stall:  cmp.Or(c.Stall, 30*time.Second),
	}
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	e.timer = time.AfterFunc(e.stall, func() { e.cancel(fmt.Errorf("%w for %s", ErrStalled, e.stall)) })
	return e
}

func (e *exchange) end() {
	e.timer.Stop()
	e.cancel(nil)
}

func (e *exchange) send(method string, target *url.URL, prepare func(*http.Request)) (*http.Response, error) {
	// Without this header the transport would unzip a droplet that is served as gzip-encoded, and change its sha1.
	request := &http.Request{Method: method, URL: target, Header: http.Header{"Accept-Encoding": {"identity"}}}
	request = request.WithContext(e.ctx)
	if prepare != nil {
		prepare(request)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return nil, e.explain(err)
	}
	return response, nil
}

// explain takes the URL out of a connection's error.
func (e *exchange) explain(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	switch {
	case e.ctx.Err() != nil:
		err = context.Cause(e.ctx)
	case strings.Contains(err.Error(), "Location header"): // net/http quotes it, and has no type for this error
		return errors.New("the server redirected to a malformed URL")
	}
	return passing{err}
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	// An upload that is turned into a GET would seem to succeed.
	if next.Method != via[0].Method || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Referer") // it would show the next host this one's signature
	return nil
}
