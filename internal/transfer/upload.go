package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"dea/internal/wait"
)

const (
	maxAnswerBytes = 1 << 20
	pollInterval   = time.Second
	maxPolls       = 300
)

// job is a Cloud Controller's answer to an upload that it finishes in the background.
type job struct {
	Metadata struct {
		URL string `json:"url"`
	} `json:"metadata"`
	Entity struct {
		Status string `json:"status"`
	} `json:"entity"`
}

// Upload posts all of a file as the form part that a Cloud Controller expects, under a name such as "droplet.tgz".
// If the answer names a job, it waits for that to finish. The file's position is neither used nor changed.
func (c Client) Upload(ctx context.Context, rawURL string, file *os.File, name string) error {
	target, err := parseURL(rawURL)
	if err != nil {
		return fmt.Errorf("upload: %w", err)
	}
	if !target.Query().Has("async") {
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&async=true", "&")
	}
	var answer []byte
	err = c.retry(ctx, func() (err error) {
		answer, err = c.post(ctx, target, file, name)
		return err
	})
	if err == nil {
		err = c.await(ctx, target, answer)
	}
	if err != nil {
		return fmt.Errorf("upload to %s: %w", target.Host, err)
	}
	return nil
}

func (c Client) post(ctx context.Context, target *url.URL, file *os.File, name string) (answer []byte, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	if _, err := form.CreateFormFile("upload[droplet]", name); err != nil {
		return nil, err
	}
	split := frame.Len()
	if err := form.Close(); err != nil {
		return nil, err
	}

	e := c.begin(ctx)
	defer e.end()
	newBody := func() io.ReadCloser {
		head, tail := bytes.NewReader(frame.Bytes()[:split]), bytes.NewReader(frame.Bytes()[split:])
		return io.NopCloser(sentBody{e, io.MultiReader(head, io.NewSectionReader(file, 0, info.Size()), tail)})
	}
	response, err := e.send(http.MethodPost, target, func(request *http.Request) {
		request.Header.Set("Content-Type", form.FormDataContentType())
		request.ContentLength = int64(frame.Len()) + info.Size()
		request.Body = newBody()
		request.GetBody = func() (io.ReadCloser, error) { return newBody(), nil }
	})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, refusal(response.StatusCode)
	}
	err = e.receive(response.Body, maxAnswerBytes, keep(&answer))
	return answer, err
}

func keep(answer *[]byte) func(io.Reader) error {
	return func(body io.Reader) (err error) {
		*answer, err = io.ReadAll(body)
		return err
	}
}

// sentBody takes each read as a sign that the other side accepted the one before.
type sentBody struct {
	*exchange
	body io.Reader
}

func (s sentBody) Read(p []byte) (int, error) {
	s.timer.Reset(s.stall)
	return s.body.Read(p)
}

var errBadJob = errors.New("the server's description of its job cannot be read")

func (c Client) await(ctx context.Context, uploaded *url.URL, answer []byte) error {
	if !bytes.HasPrefix(bytes.TrimSpace(answer), []byte("{")) {
		return nil
	}
	var started job
	if json.Unmarshal(answer, &started) != nil {
		return errBadJob
	}
	if started.Metadata.URL == "" {
		return nil
	}
	target, err := uploaded.Parse(started.Metadata.URL)
	if err != nil {
		return errBadJob
	}
	if target.User == nil && target.Scheme == uploaded.Scheme && target.Host == uploaded.Host {
		target.User = uploaded.User
	}
	for range maxPolls {
		if err := c.retry(ctx, func() error { return c.get(ctx, target, maxAnswerBytes, keep(&answer)) }); err != nil {
			return fmt.Errorf("poll its job: %w", err)
		}
		var polled job
		switch {
		case json.Unmarshal(answer, &polled) != nil:
			return errBadJob
		case polled.Entity.Status == "finished":
			return nil
		case polled.Entity.Status == "failed":
			return errors.New("the server's job failed: see the controller's log")
		}
		if !wait.Sleep(ctx, pollInterval) {
			return context.Cause(ctx)
		}
	}
	return fmt.Errorf("the server's job has not finished after %s", maxPolls*pollInterval)
}
