package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"dea/cmd/dea/client/signed"
	"dea/internal/wait"
)

// fileTail is a place in a file that is being followed.
type fileTail struct {
	file   *signed.File
	out    io.Writer
	say    func(format string, args ...any)
	id     string
	offset int64

	writeErr error
}

var errFileEnded = errors.New("the file has ended")

// tailFile prints a file's last lines and all that is added, across rotations, silences and restarts of the
// platform, until its instance ends.
func (s *session) tailFile(ctx context.Context, file *signed.File) (err error) {
	out, flush := s.fileOutput()
	defer flush()
	t := &fileTail{file: file, out: out, say: func(format string, args ...any) {
		flush()
		s.progress.sayf(format, args...)
	}}
	if t.id, t.offset, err = printEnd(ctx, file, out); err == nil {
		err = t.follow(ctx)
	}
	if err == nil || ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("follow %s: %w", file.Path, err)
}

func (t *fileTail) follow(ctx context.Context) error {
	for lost, renewed := false, false; ctx.Err() == nil; {
		answered, err := t.next(ctx)
		if answered {
			lost, renewed = false, false
		}
		switch status := signed.Status(err); {
		case t.writeErr != nil || ctx.Err() != nil:
			return t.writeErr
		case err == nil:
		case status == http.StatusNotFound || errors.Is(err, errFileEnded):
			t.say("%s is gone, or its instance has ended", t.file.Path)
			return nil
		case !renewed && (status == http.StatusBadRequest || status == http.StatusUnauthorized):
			renewed = true // the URL has expired or is an earlier agent's, and the next is a new one
		case status/100 == http.StatusBadRequest/100:
			return err
		default:
			if !answered && !lost {
				lost = true
				t.say("Lost the instance's node; %s will go on from here when it is back", t.file.Path)
			}
			wait.Sleep(ctx, 250*time.Millisecond)
		}
	}
	return nil
}

// next prints one answer. An original agent's has none of our headers, and is cut when it is idle.
func (t *fileTail) next(ctx context.Context) (answered bool, err error) {
	offset := strconv.FormatInt(t.offset, 10)
	response, err := t.file.Get(ctx, url.Values{"tail": {""}, "tail_file": {t.id}, "tail_offset": {offset}}, nil)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return true, errFileEnded
	}
	from, err := strconv.ParseInt(cmp.Or(response.Header.Get(headerOffset), offset), 10, 64)
	if err != nil {
		return false, err
	}
	if response.Header.Get(headerGap) != "" {
		t.say("%s was truncated or replaced, so something may be missing here", t.file.Path)
	}
	t.id, t.offset = response.Header.Get(headerFileID), from
	_, err = io.Copy(t, response.Body)
	return true, err
}

func (t *fileTail) Write(data []byte) (n int, _ error) {
	n, t.writeErr = t.out.Write(data)
	t.offset += int64(n)
	return n, t.writeErr
}

func printEnd(ctx context.Context, file *signed.File, out io.Writer) (id string, offset int64, err error) {
	const size, lines = 64 << 10, 10
	response, err := openFile(ctx, file, nil, http.Header{"Range": {fmt.Sprintf("bytes=-%d", size)}})
	if err != nil {
		return "", 0, err
	}
	defer response.Body.Close()
	if response.Header.Get(headerListing) != "" {
		return "", 0, errors.New("it is a folder")
	}
	end, err := io.ReadAll(io.LimitReader(response.Body, size))
	if err == nil && response.StatusCode == http.StatusPartialContent {
		_, err = fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-", &offset)
	}
	if err != nil {
		return "", 0, err
	}
	start := len(end) - 1
	for range lines {
		start = bytes.LastIndexByte(end[:max(start, 0)], '\n')
	}
	_, err = out.Write(end[start+1:])
	return response.Header.Get(headerFileID), offset + int64(len(end)), err
}
