package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	connectLimit = 5 * time.Second
	answerLimit  = 8 * time.Second
	callLimit    = 2 * time.Minute
	// maxAnswerBytes is about a million instances.
	maxAnswerBytes = 1 << 30
)

// servers stays with one for as long as it answers.
type servers struct {
	bases   []*url.URL
	current atomic.Int32
	http    *http.Client
	close   func()
}

func newServers(urls []string, client *http.Client) (*servers, error) {
	s := &servers{http: client, close: func() {}}
	if client == nil {
		s.http = &http.Client{Timeout: callLimit, Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: connectLimit}).DialContext,
			TLSHandshakeTimeout: connectLimit, ResponseHeaderTimeout: answerLimit,
		}}
		s.close = s.http.CloseIdleConnections
	}
	for i, text := range urls {
		base, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
		if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.RawQuery != "" {
			// The URL is not quoted, since it may hold a password.
			return nil, fmt.Errorf("service URL %d is not like http://user:password@host:8761/eureka/", i+1)
		}
		s.bases = append(s.bases, base)
	}
	if len(urls) == 0 {
		return nil, errors.New("a service URL is needed")
	}
	return s, nil
}

type request struct {
	method string
	path   []string
	query  url.Values
	body   []byte
	// expected is the failures that are an answer, and no reason to try another server.
	expected []int
}

type response struct {
	status int
	body   []byte
	server int
}

func (r response) ok() bool { return r.status/100 == 2 }

// call tries each server once, beginning with the one that answered last.
func (s *servers) call(ctx context.Context, r request) (response, error) {
	var failures []error
	for tried, first := 0, int(s.current.Load()); tried < len(s.bases) && ctx.Err() == nil; tried++ {
		server := (first + tried) % len(s.bases)
		answer, err := s.callOne(ctx, server, r)
		if err == nil {
			s.current.Store(int32(server))
			return answer, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", s.bases[server].Host, err))
	}
	return response{}, errors.Join(append(failures, ctx.Err())...)
}

func (s *servers) callOne(ctx context.Context, server int, r request) (response, error) {
	target := s.bases[server].String()
	for _, segment := range r.path {
		target += "/" + strings.ReplaceAll(url.PathEscape(segment), "+", "%2B")
	}
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, target, bytes.NewReader(r.body))
	if err != nil {
		return response{}, err
	}
	outgoing.Header.Set("Accept", "application/json")
	outgoing.Header.Set("Content-Type", "application/json")
	incoming, err := s.http.Do(outgoing) // its errors leave the password out
	if err != nil {
		return response{}, err
	}
	defer incoming.Body.Close()
	answer := response{status: incoming.StatusCode, server: server}
	answer.body, err = io.ReadAll(http.MaxBytesReader(nil, incoming.Body, maxAnswerBytes))
	if err == nil && !answer.ok() && !slices.Contains(r.expected, answer.status) {
		err = fmt.Errorf("%s %.200q", incoming.Status, answer.body)
	}
	return answer, err
}
