package controller

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"dea/internal/api"
)

const (
	previewBytes   = 256 << 10
	previewEntries = 2000
)

// servePreview reads a signed URL for a browser, whose policy lets the dashboard fetch from no other host.
func (l *leader) servePreview(a *app, r *http.Request) (api.Preview, error) {
	signed, err := l.serveFileURL(a, r)
	if err != nil {
		return api.Preview{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), readLimit)
	defer cancel()
	response, err := l.files.get(ctx, signed.URL+"&format=json", fmt.Sprintf("bytes=0-%d", previewBytes-1))
	if err != nil {
		return api.Preview{}, explainPreview(err, r.URL.Query().Get("path"))
	}
	defer response.Body.Close()
	preview := api.Preview{URL: signed.URL, Folder: response.Header.Get("Dea-Listing") != "", Entries: []api.PreviewEntry{}}
	if preview.Folder {
		err = previewFolder(&preview, response.Body)
	} else {
		err = previewFile(&preview, response)
	}
	if err != nil {
		return preview, explainPreview(err, r.URL.Query().Get("path"))
	}
	return preview, nil
}

func explainPreview(err error, path string) error {
	switch status, _ := errors.AsType[statusError](err); status {
	case http.StatusNotFound:
		return refusef(http.StatusNotFound, "the instance has no %.200q", path)
	case http.StatusForbidden:
		return refusef(http.StatusForbidden, "%.200q is outside /home/vcap, or is not a regular file", path)
	case http.StatusUnprocessableEntity:
		return refusef(http.StatusUnprocessableEntity, "%.200q has too many entries to list", path)
	}
	return refusef(http.StatusBadGateway, "%.200q cannot be read: %s", path, err)
}

func previewFolder(preview *api.Preview, listing io.Reader) error {
	const entryBytes = 32 << 10 // a name and a link's target, escaped
	entries := json.NewDecoder(io.LimitReader(listing, previewEntries*entryBytes))
	_, err := entries.Token()
	for err == nil && entries.More() && len(preview.Entries) < previewEntries {
		var entry api.PreviewEntry
		err = entries.Decode(&entry)
		preview.Entries = append(preview.Entries, entry)
	}
	preview.Cut = entries.More()
	return err
}

func previewFile(preview *api.Preview, response *http.Response) error {
	content, err := io.ReadAll(io.LimitReader(response.Body, previewBytes))
	_, total, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	size, _ := strconv.ParseInt(total, 10, 64) // an empty file has no range
	preview.Size = cmp.Or(size, int64(len(content)))
	preview.Cut = preview.Size > int64(len(content))
	if preview.Binary = bytes.IndexByte(content, 0) >= 0; !preview.Binary {
		preview.Text = string(content)
	}
	return err
}
