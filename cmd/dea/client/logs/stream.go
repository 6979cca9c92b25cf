package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"dea/cmd/dea/client/signed"
	"dea/internal/api"
	"dea/internal/plain"
)

// The directory server's headers.
const (
	headerFileID = "Dea-File-Id"
	headerOffset = "Dea-File-Offset"
	headerGap    = "Dea-Gap"
)

// stream is one log of one instance, and how far it has been read.
type stream struct {
	name   string
	label  string // of its instance
	file   signed.File
	lines  plain.Lines
	mark   func(text string)
	cursor cursor
	recent excerpt
}

// cursor is a place in a log. A file keeps its id when it is rotated; no id is the start of the oldest one kept.
type cursor struct {
	file   string
	offset int64
}

// excerpt is the end of a log.
type excerpt struct {
	data    []byte
	partial bool // more comes before it
	end     cursor
}

func (r *Reader) newStream(in api.Instance, name string) *stream {
	return &stream{
		name:  name,
		label: label(in),
		file:  signed.File{Client: r.Client, App: r.App, Instance: in.ID, Path: "logs/" + name + ".log"},
		lines: plain.Lines{Emit: func(lines []string) { r.print(in, name, lines...) }},
		mark:  func(text string) { r.print(in, platform, text) },
	}
}

func lineCount(data []byte) int { return bytes.Count(data, []byte("\n")) }

// fetchRecent reads back until it has the last lines, or has read so much that they must be huge.
func (s *stream) fetchRecent(ctx context.Context, lines int) error {
	const leastBudget, bytesPerLine = 8 << 20, 1 << 10
	budget := max(leastBudget, bytesPerLine*min(int64(lines), 1<<20))
	recent, err := readEnd(ctx, &s.file, lines, budget)
	if err != nil {
		return err
	}
	if have := lineCount(recent.data); !recent.partial && have <= lines && recent.end.file != "" {
		rotated := signed.File{Client: s.file.Client, App: s.file.App, Instance: s.file.Instance, Path: s.file.Path + ".1"}
		older, err := readEnd(ctx, &rotated, lines-have, max(1, budget-int64(len(recent.data))))
		if err != nil {
			return err
		}
		if older.end.file != recent.end.file { // else it was rotated between the two reads
			recent.data, recent.partial = append(older.data, recent.data...), older.partial
		}
	}
	for start, kept := len(recent.data), 0; kept <= lines; kept++ {
		if start = bytes.LastIndexByte(recent.data[:start], '\n'); start < 0 {
			break
		}
		if kept == lines {
			recent.data, recent.partial = recent.data[start+1:], false
		}
	}
	s.recent, s.cursor = recent, recent.end
	return nil
}

// readEnd asks for ever more of a file's end, until that holds more than so many line ends.
// A file or an instance that is not there, or not yet, is empty.
func readEnd(ctx context.Context, file *signed.File, lines int, budget int64) (excerpt, error) {
	for size := int64(64 << 10); ; size *= 8 {
		size = min(size, budget)
		response, err := file.Get(ctx, nil, http.Header{"Range": {fmt.Sprintf("bytes=-%d", size)}})
		if status := signed.Status(err); status == http.StatusNotFound || status == http.StatusServiceUnavailable {
			return excerpt{}, nil
		}
		if err != nil {
			return excerpt{}, err
		}
		data, err := io.ReadAll(io.LimitReader(response.Body, size))
		response.Body.Close()
		var start int64
		if err == nil && response.StatusCode == http.StatusPartialContent {
			_, err = fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-", &start)
		}
		if err != nil {
			return excerpt{}, err
		}
		if start == 0 || size == budget || lineCount(data) > lines {
			return excerpt{data, start > 0, cursor{response.Header.Get(headerFileID), start + int64(len(data))}}, nil
		}
	}
}

func (s *stream) printRecent() {
	if s.recent.partial {
		s.mark("earlier " + s.name + " is not shown, since its lines are very long; the next is cut at its start")
	}
	_, _ = s.lines.Write(s.recent.data) // it never fails
	s.recent = excerpt{}
}

var errEnded = errors.New("the instance has ended, and all of its log is read")

// tail reads on from the cursor, and returns nil when the server ends the response at a rotation or a silence.
func (s *stream) tail(ctx context.Context, connected func()) error {
	response, err := s.file.Get(ctx, url.Values{
		"tail": {""}, "tail_file": {s.cursor.file}, "tail_offset": {strconv.FormatInt(s.cursor.offset, 10)},
	}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return errEnded
	}
	offset, err := strconv.ParseInt(response.Header.Get(headerOffset), 10, 64)
	if err != nil {
		return errors.New("the node's file server cannot resume a log; upgrade its agent")
	}
	connected()
	if response.Header.Get(headerGap) != "" {
		s.lines.Flush()
		s.mark("some " + s.name + " may be dropped here: it was rotated away before it could be read")
	}
	n, err := io.Copy(&s.lines, response.Body)
	s.cursor = cursor{response.Header.Get(headerFileID), offset + n}
	return err
}
