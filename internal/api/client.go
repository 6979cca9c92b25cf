package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Client calls one platform. A refusal, or an operation that failed, is an *Error.
type Client struct {
	// HTTP adds no token, and dials loopback for *.localhost. Use it for signed URLs and apps' own.
	HTTP  *http.Client
	base  string
	token string
}

// NewClient checks the config; it connects only when called.
func NewClient(cfg Config) (*Client, error) {
	base, err := url.Parse(cfg.API)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New(`"api" must be a URL such as http://127.0.0.1:8070`)
	}
	transport := NewTransport()
	if cfg.CA != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM([]byte(cfg.CA)) {
			return nil, errors.New(`"ca" holds no PEM certificate`)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &Client{
		HTTP:  &http.Client{Transport: withSpares(transport, base, cfg.Controllers), CheckRedirect: followNone},
		base:  strings.TrimSuffix(cfg.API, "/"),
		token: cfg.Token,
	}, nil
}

// followNone keeps a token from going where it was not sent, such as from HTTPS to plain HTTP on the same host.
func followNone(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// NewTransport is the default transport, except that *.localhost is loopback, which not every resolver knows.
func NewTransport() *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	dialer := net.Dialer{Timeout: 30 * time.Second}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if host, port, _ := net.SplitHostPort(address); isLocalhost(host) {
			address = net.JoinHostPort("127.0.0.1", port)
		}
		return dialer.DialContext(ctx, network, address)
	}
	transport.Proxy = func(request *http.Request) (*url.URL, error) {
		if isLocalhost(request.URL.Hostname()) {
			return nil, nil
		}
		return http.ProxyFromEnvironment(request)
	}
	return transport
}

func isLocalhost(host string) bool { return strings.HasSuffix(strings.ToLower(host), ".localhost") }

// Watcher is given each Progress that has a Step or Output. It may be nil.
type Watcher func(Progress)

func appPath(app string, rest ...string) string {
	path := "/v1/apps/" + url.PathEscape(app)
	for _, segment := range rest {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

// send returns a response of status 200, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path, contentType string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	if body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, c.noAnswer(ctx, err)
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	return nil, c.refusal(response)
}

func (c *Client) noAnswer(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("no answer from the platform at %s: %w; check that dea up is running", c.base, err)
}

func (c *Client) refusal(response *http.Response) error {
	defer response.Body.Close()
	refusal := &Error{}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s; check that this is the address of dea's API", c.base, response.Status)
	}
	refusal.Status = response.StatusCode
	return refusal
}

func (c *Client) sendJSON(ctx context.Context, method, path string, request any) (*http.Response, error) {
	if request == nil {
		return c.send(ctx, method, path, "", nil)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return c.send(ctx, method, path, "application/json", bytes.NewReader(body))
}

func call[T any](ctx context.Context, c *Client, method, path string, request any) (T, error) {
	var answer T
	response, err := c.sendJSON(ctx, method, path, request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("read the answer of %s: %w", c.base, err)
	}
	return answer, nil
}

func (c *Client) stream(ctx context.Context, method, path string, request any, watch Watcher) (App, error) {
	response, err := c.sendJSON(ctx, method, path, request)
	if err != nil {
		return App{}, err
	}
	return readStream(response, watch)
}

func readStream(response *http.Response, watch Watcher) (App, error) {
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var progress Progress
		switch err := lines.Decode(&progress); {
		case err != nil:
			return App{}, fmt.Errorf("lost the platform before it finished: %w; dea app shows how things stand", err)
		case progress.Error != nil:
			return App{}, progress.Error
		case progress.App != nil:
			return *progress.App, nil
		case watch != nil && (progress.Step != "" || len(progress.Output) > 0):
			watch(progress)
		}
	}
}
