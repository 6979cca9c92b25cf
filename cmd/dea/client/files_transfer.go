package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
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
