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
	"os"
	"path"
	"path/filepath"
	"strconv"
	"time"

	"dea/cmd/dea/client/download"
	"dea/cmd/dea/client/signed"
)

// The directory server's headers, and the end of the path that stands for all of a folder.
const (
	headerListing = "Dea-Listing"
	headerFileID  = "Dea-File-Id"
	headerOffset  = "Dea-File-Offset"
	headerGap     = "Dea-Gap"
	archiveSuffix = "//tar"
)

// downloadFile puts it inside a destination that is a folder, as cp does.
func (s *session) downloadFile(ctx context.Context, file *signed.File, to string, maxBytes int64) error {
	if info, err := os.Stat(to); err == nil && info.IsDir() {
		to = filepath.Join(to, path.Base(cmp.Or(file.Path, file.App)))
	}
	response, err := openFile(ctx, file, nil, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	const mostWarnings = 20
	skipped := 0
	d := download.Download{To: to, MaxBytes: maxBytes, Skipped: func(name, why string) {
		if skipped++; skipped <= mostWarnings {
			s.progress.warn(fmt.Sprintf("left out %.200s: %.200s", name, why))
		}
	}}
	if response.Header.Get(headerListing) == "" {
		err = d.File(s.metered(response.Body), response.ContentLength)
	} else {
		all := signed.File{Client: file.Client, App: file.App, Instance: file.Instance, Path: file.Path + archiveSuffix}
		if response, err = all.Get(ctx, nil, nil); err == nil {
			defer response.Body.Close()
			err = d.Folder(s.metered(response.Body))
		}
	}
	if errors.Is(err, io.ErrUnexpectedEOF) && ctx.Err() == nil {
		err = errors.New("the node broke off, as it does if a file shrinks, the instance ends, or there are too many files; try again, or a part of it")
	}
	if err != nil {
		return fmt.Errorf("download %s: %w", cmp.Or(file.Path, file.App), err)
	}
	if skipped > mostWarnings {
		s.progress.warn(fmt.Sprintf("left out %d more", skipped-mostWarnings))
	}
	s.progress.sayf("Saved %s: %s, %s", to, count(d.Files, "file"), bytesSize(d.Bytes))
	return nil
}

// meter shows on a terminal how much has been read.
type meter struct {
	io.Reader
	progress *progress
	read     int64
	due      time.Time
}

func (s *session) metered(content io.Reader) io.Reader {
	return &meter{Reader: content, progress: s.progress, due: time.Now().Add(time.Second)}
}

func (m *meter) Read(buffer []byte) (int, error) {
	n, err := m.Reader.Read(buffer)
	if m.read += int64(n); m.progress.terminal && time.Now().After(m.due) {
		fmt.Fprintf(m.progress.to, "\rDownloading: %-8s", bytesSize(m.read))
		m.progress.drawn, m.due = time.Now(), time.Now().Add(100*time.Millisecond)
	}
	return n, err
}

// tailFile prints a file's last lines and all that is added, across rotations and silences, until its instance ends.
func (s *session) tailFile(ctx context.Context, file *signed.File) error {
	out, flush := s.fileOutput()
	defer flush()
	id, offset, err := printEnd(ctx, file, out)
	for renewed := false; err == nil; {
		var response *http.Response
		response, err = openFile(ctx, file, url.Values{"tail": {""}, "tail_file": {id}, "tail_offset": {strconv.FormatInt(offset, 10)}}, nil)
		status := signed.Status(err)
		switch {
		case status == http.StatusBadRequest && !renewed: // the URL has expired, and the next is a new one
			err, renewed = nil, true
			continue
		case status == http.StatusNotFound || status == http.StatusServiceUnavailable || err == nil && response.StatusCode == http.StatusNoContent:
			flush()
			s.progress.sayf("%s is gone, or its instance has ended", file.Path)
			return nil
		case err != nil:
			continue
		}
		if renewed = false; response.Header.Get(headerGap) != "" {
			flush()
			s.progress.sayf("%s was truncated or replaced, so something may be missing here", file.Path)
		}
		var n int64
		id = response.Header.Get(headerFileID)
		if offset, err = strconv.ParseInt(response.Header.Get(headerOffset), 10, 64); err == nil {
			n, err = io.Copy(out, response.Body)
		}
		offset += n
		response.Body.Close()
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("follow %s: %w", file.Path, err)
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
