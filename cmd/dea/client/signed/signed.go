// Package signed reads an instance's files through the directory server's signed URLs. No error holds a signature.
// A File is for one goroutine at a time.
package signed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"

	"dea/internal/api"
)

// File is a path, from /home/vcap, of one instance.
type File struct {
	Client        *api.Client
	App, Instance string
	Path          string
	url           string
}

// URL is kept for as long as it works, so that a reader needs the controller only once an hour.
func (f *File) URL(ctx context.Context) (_ string, err error) {
	if f.url == "" {
		f.url, err = f.Client.FileURL(ctx, f.App, f.Instance, f.Path)
	}
	return f.url, err
}

// Get adds the parameters and the header to a request, and returns a response of status 2xx for the caller to close.
// A refusal by the controller or the directory server is an *api.Error.
func (f *File) Get(ctx context.Context, parameters url.Values, header http.Header) (*http.Response, error) {
	address, err := f.URL(ctx)
	if err != nil {
		return nil, err
	}
	if len(parameters) > 0 {
		address += "&" + parameters.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.New("the node gave a file URL that is not valid")
	}
	maps.Copy(request.Header, header)
	response, err := f.Client.HTTP.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the file server at %s: %w; that name must lead to the router",
			request.URL.Host, errors.Unwrap(err))
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusBadRequest || response.StatusCode == http.StatusUnauthorized {
		f.url = ""
	}
	var refusal struct{ Error string }
	if json.NewDecoder(io.LimitReader(response.Body, 4<<10)).Decode(&refusal) != nil || refusal.Error == "" {
		f.url = "" // the node may be back under another name
		return nil, fmt.Errorf("%s answered %s in the file server's place; dea nodes shows whether its node is up",
			request.URL.Host, response.Status)
	}
	return nil, &api.Error{Status: response.StatusCode, Message: refusal.Error}
}

// Status is that of a refusal, and 0 for any other error.
func Status(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Status
	}
	return 0
}
