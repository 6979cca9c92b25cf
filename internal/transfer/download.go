package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/docker/go-units"
)

// Download gives consume the body at rawURL, of at most limit bytes. If the connection breaks or stalls, consume is
// called again with the body from its beginning. An error that is consume's own is final.
func (c Client) Download(ctx context.Context, rawURL string, limit int64, consume func(body io.Reader) error) error {
	target, err := parseURL(rawURL)
	if err != nil {
		return fmt.Errorf("download: %w", err)
	}
	if err := c.retry(ctx, func() error { return c.get(ctx, target, limit, consume) }); err != nil {
		return fmt.Errorf("download from %s: %w", target.Host, err)
	}
	return nil
}

func (c Client) get(ctx context.Context, target *url.URL, limit int64, consume func(io.Reader) error) error {
	e := c.begin(ctx)
	defer e.end()
	response, err := e.send(http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return refusal(response.StatusCode)
	}
	if response.ContentLength > limit {
		return tooLarge(limit)
	}
	return e.receive(response.Body, limit, consume)
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w of %s", ErrTooLarge, units.BytesSize(float64(limit)))
}

// receive prefers the body's own error to whatever consume made of it.
func (e *exchange) receive(body io.Reader, limit int64, consume func(io.Reader) error) error {
	e.timer.Stop()
	watched := &watchedBody{exchange: e, body: body, limit: limit}
	err := consume(watched)
	if watched.err != nil {
		return watched.err
	}
	return err
}

type watchedBody struct {
	*exchange
	body        io.Reader
	read, limit int64
	err         error
}

func (w *watchedBody) Read(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	// Only the wait for the other side is timed, so a slow disk is no stall.
	w.timer.Reset(w.stall)
	n, err := w.body.Read(p)
	w.timer.Stop()
	switch w.read += int64(n); {
	case w.read > w.limit:
		w.err = tooLarge(w.limit)
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	default:
		w.err = w.explain(fmt.Errorf("the connection broke: %w", err))
	}
	return 0, w.err
}
