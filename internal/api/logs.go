package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	// ProcessStaging stands for the process type in a build's lines.
	ProcessStaging = "staging"
	// StreamPlatform is that of the lines which the platform adds. An app cannot write there.
	StreamPlatform = "dea"

	DefaultLogLines = 200
	MaxLogLines     = 100_000
)

// LogLine is one line of an instance or a build.
type LogLine struct {
	Time     time.Time `json:"time"` // by its node's clock; it rises within a stream
	Process  string    `json:"process"`
	Index    int       `json:"index"`
	Instance string    `json:"instance"` // a build has its task's id
	Stream   string    `json:"stream"`   // stdout, stderr or dea
	Text     string    `json:"text"`     // UTF-8, with control characters spelled out
}

// LogEvent is a line of the answer about logs. An empty one only keeps the stream open.
type LogEvent struct {
	*LogLine
	Resume string `json:"resume,omitempty"` // comes first, when following: see LogQuery
	Error  *Error `json:"error,omitempty"`
}

// LogQuery chooses among an app's lines.
type LogQuery struct {
	Lines   int
	Since   time.Duration // how far back to look; 0 is no limit
	Process string        // "" is all
	Follow  bool
	// Resume and After go on from a stream that broke, in place of Lines and Since. After has the last line that
	// came from each stream of each instance.
	Resume string
	After  []LogLine
}

// Logs calls resume first if it follows, then line with each, and caughtUp whenever it is about to wait for more.
func (c *Client) Logs(ctx context.Context, app string, q LogQuery, resume func(string), line func(LogLine), caughtUp func()) error {
	query := url.Values{"lines": {strconv.Itoa(q.Lines)}, "since": {q.Since.String()}, "process": {q.Process}, "follow": {strconv.FormatBool(q.Follow)}}
	if q.Resume != "" {
		query.Set("resume", q.Resume)
	}
	for _, last := range q.After {
		query.Add("after", fmt.Sprintf("%s.%s.%d", last.Instance, last.Stream, last.Time.UnixNano()))
	}
	response, err := c.sendJSON(ctx, http.MethodGet, appPath(app, "logs")+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for events := json.NewDecoder(beforeRead{response.Body, caughtUp}); ; {
		var event LogEvent
		switch err := events.Decode(&event); {
		case errors.Is(err, io.EOF) && !q.Follow:
			return nil
		case err != nil:
			return fmt.Errorf("lost the platform while reading the logs: %w", err)
		case event.Error != nil:
			return event.Error
		case event.Resume != "":
			resume(event.Resume)
		case event.LogLine != nil:
			line(*event.LogLine)
		}
	}
}

type beforeRead struct {
	io.Reader
	call func()
}

func (r beforeRead) Read(buffer []byte) (int, error) {
	r.call()
	return r.Reader.Read(buffer)
}
