package api

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"

	"dea/internal/spool"
)

// Upload is how far the sending of an app's changed files has come.
type Upload struct {
	Files       int
	Sent, Total int64 // bytes
}

// Push uploads what the platform lacks, builds it and rolls it out, making the app if there is none. It returns when
// the new release serves. uploading is called once before the first byte and as they go; it and watch may be nil,
// and are never called at the same time.
func (c *Client) Push(ctx context.Context, app string, push Push, uploading func(Upload), watch Watcher) (App, error) {
	if err := checkText(push.Env); err != nil {
		return App{}, err
	}
	if uploading == nil {
		uploading = func(Upload) {}
	}
	if push.Files == nil {
		push.Files = List()
	}
	result, err := c.pushOnce(ctx, app, push, uploading, watch)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusPreconditionFailed {
		// Another push replaced the platform's files between our question and our upload.
		return c.pushOnce(ctx, app, push, uploading, watch)
	}
	return result, err
}

func (c *Client) pushOnce(ctx context.Context, app string, push Push, uploading func(Upload), watch Watcher) (App, error) {
	changed, size, err := c.changed(ctx, app, push.contents())
	if err != nil {
		return App{}, err
	}
	response, err := c.post(ctx, appPath(app, "push"), "application/octet-stream", func(body io.Writer) error {
		uploading(size)
		if err := (PushHeader{push, hashesOf(changed)}).write(body); err != nil {
			return err
		}
		return writeContents(&meter{size, body, uploading}, changed)
	})
	if err != nil {
		return App{}, err
	}
	return readStream(response, watch)
}

// contents lists the files that have content, the local buildpacks' too.
func (p Push) contents() Listing {
	listings := []Listing{p.Files}
	for _, buildpack := range p.Buildpacks {
		listings = append(listings, List(buildpack.Files...))
	}
	return func(yield func(File, error) bool) {
		for _, listing := range listings {
			for file, err := range listing {
				if (err != nil || file.HasContent()) && !yield(file, err) {
					return
				}
			}
		}
	}
}

func hashesOf(files Listing) iter.Seq2[Hash, error] {
	return func(yield func(Hash, error) bool) {
		files(func(file File, err error) bool { return yield(file.Hash, err) })
	}
}

// changed lists one file for each content that the platform lacks.
func (c *Client) changed(ctx context.Context, app string, contents Listing) (_ Listing, size Upload, _ error) {
	response, err := c.post(ctx, appPath(app, "missing"), "application/json", Hashes{hashesOf(contents)}.Write)
	if err != nil {
		return nil, size, err
	}
	defer response.Body.Close()
	var scratch spool.Spool
	defer scratch.Close()
	missing, taken := spool.NewSet[Hash](&scratch), spool.NewSet[Hash](&scratch)
	if err := ReadHashes(response.Body, func(hash Hash) error { missing.Add(hash); return nil }); err != nil {
		return nil, size, fmt.Errorf("read which files the platform lacks: %w", err)
	}
	var chosen []bool
	for file, err := range contents {
		if err != nil {
			return nil, size, err
		}
		send := missing.Has(file.Hash) && !taken.Has(file.Hash)
		if chosen = append(chosen, send); send {
			taken.Add(file.Hash)
			size.Files, size.Total = size.Files+1, size.Total+file.Size
		}
	}
	return func(yield func(File, error) bool) {
		at := -1
		contents(func(file File, err error) bool {
			at++
			return err == nil && !chosen[at] || yield(file, err)
		})
	}, size, scratch.Err()
}

// post sends a body as write writes it. A failure of write's own is the better account of a failed request.
func (c *Client) post(ctx context.Context, path, contentType string, write func(io.Writer) error) (*http.Response, error) {
	body, bodyWriter := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(bodyWriter)
		bodyWriter.CloseWithError(err)
		written <- err
	}()
	response, err := c.send(ctx, http.MethodPost, path, contentType, body)
	if err != nil {
		body.Close()
	}
	if writeErr := <-written; err != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		err = cmp.Or(writeErr, err)
	}
	return response, err
}

func writeContents(to io.Writer, files Listing) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	for file, err := range files {
		if err != nil {
			return err
		}
		if err := copyContent(buffered, file); err != nil {
			return fmt.Errorf("upload %s: %w", file.Path, err)
		}
	}
	return buffered.Flush()
}

func copyContent(to io.Writer, file File) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	if _, err = io.CopyN(to, content, file.Size); errors.Is(err, io.EOF) {
		return errors.New("it changed during the push; push again")
	}
	return err
}

type meter struct {
	Upload
	to     io.Writer
	report func(Upload)
}

func (m *meter) Write(data []byte) (int, error) {
	n, err := m.to.Write(data)
	m.Sent += int64(n)
	m.report(m.Upload)
	return n, err
}
