package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"dea/controller/logs"
	"dea/internal/logfile"
)

var (
	errGoneFromNode = errors.New("its node no longer has it")
	errNodeSilent   = errors.New("its node does not answer; see dea nodes")
)

// openOnNode gives up asking for URLs when the second context ends.
func (v appLogs) openOnNode(ctx, asking context.Context, id string, passing *passingLog, query logfile.Query) (body io.ReadCloser, err error) {
	if passing != nil && passing.url != "" {
		if body, err = v.files.openLines(ctx, passing.url, query); errors.Is(err, errUntimed) {
			body, err = logs.OpenUntimed(ctx, query, nodeFile{v.files, passing.url})
		}
	} else {
		body, err = v.openInstanceLogs(ctx, asking, id, query)
	}
	switch refused, _ := errors.AsType[statusError](err); refused {
	case http.StatusServiceUnavailable:
		return nil, logs.ErrNotYet
	case http.StatusNotFound:
		return nil, errGoneFromNode
	}
	return body, err
}

// openInstanceLogs reads the files themselves from an original agent, to which logfile.Path names nothing.
func (v appLogs) openInstanceLogs(ctx, asking context.Context, id string, query logfile.Query) (io.ReadCloser, error) {
	url, err := v.fileURL(asking, v.app, id, logfile.Path)
	if err != nil {
		return nil, errNodeSilent
	}
	body, err := v.files.openLines(ctx, url, query)
	if !errors.Is(err, statusError(http.StatusNotFound)) {
		return body, err
	}
	var files []logs.File
	for _, path := range logPaths {
		if url, err = v.fileURL(asking, v.app, id, path); err != nil {
			return nil, errGoneFromNode
		}
		files = append(files, nodeFile{v.files, url})
	}
	return logs.OpenUntimed(ctx, query, files...)
}

var errUntimed = errors.New("its node serves no lines with times")

func (f *fileClient) openLines(ctx context.Context, url string, query logfile.Query) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &nodeBody{cancel: cancel, patience: readLimit}
	body.silence = time.AfterFunc(readLimit, func() { cancel(errNodeSilent) })
	response, err := f.get(ctx, url+"&"+query.Encode(), "")
	if body.silence.Stop(); err != nil {
		cancel(nil)
		return nil, err
	}
	if body.ReadCloser = response.Body; response.Header.Get("Accept-Ranges") != "" { // it ignored the query, and sends a file
		body.Close()
		return nil, errUntimed
	}
	if query.Follow {
		body.patience += 2 * logfile.KeepAlive
	}
	return body, nil
}

// nodeBody fails when its node goes silent, which a connection through a router would not show.
type nodeBody struct {
	io.ReadCloser
	cancel   context.CancelCauseFunc
	silence  *time.Timer
	patience time.Duration
}

func (b *nodeBody) Read(buffer []byte) (int, error) {
	b.silence.Reset(b.patience)
	defer b.silence.Stop()
	return b.ReadCloser.Read(buffer)
}

func (b *nodeBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// nodeFile is a logs.File behind a signed URL.
type nodeFile struct {
	files *fileClient
	url   string
}

func (f nodeFile) Size(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readLimit, errNodeSilent)
	defer cancel()
	response, err := f.files.get(ctx, f.url, "bytes=0-0")
	if errors.Is(err, statusError(http.StatusRequestedRangeNotSatisfiable)) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 2) // to its end, so that the connection is kept
	if response.ContentLength == 0 {
		return 0, nil
	}
	_, size, _ := strings.Cut(response.Header.Get("Content-Range"), "/")
	number, err := strconv.ParseUint(size, 10, 63)
	if err != nil {
		return 0, errors.New("its node's file server gives no part of a file")
	}
	return int64(number), nil
}

func (f nodeFile) Read(ctx context.Context, from, to int64) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readLimit, errNodeSilent)
	defer cancel()
	body, err := f.files.open(ctx, f.url, fmt.Sprintf("bytes=%d-%d", from, to-1))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, to-from))
}
